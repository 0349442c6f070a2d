"""The request models and the error responses that several routes share."""

from __future__ import annotations

import time
from datetime import datetime, timezone
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from trainwire.knowledge.queries import GraphFilter
from trainwire.sdk.values import encodable
from trainwire.web.intake import MAX_NAME, LogRecord


def _encodable(value: object) -> object:
    return encodable(value) if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_encodable)]
Name = Annotated[str, Field(max_length=MAX_NAME), BeforeValidator(_encodable)]
NameQuery = Annotated[str | None, Query(max_length=MAX_NAME)]
RunId = Annotated[str, Query(min_length=1, max_length=2000)]


class RequestBody(BaseModel):
    """Rejects unknown keys, so that a misspelt key is not taken for an omitted one."""

    model_config = ConfigDict(extra="forbid")


class UnifiedEvent(RequestBody):
    """One record of a job's log."""

    run_id: Annotated[Name, Field(min_length=1, examples=["ppo-7"])]
    ts: Annotated[datetime | None, Field(description="Seconds since the epoch, or ISO 8601. Default: now.")] = None
    level: Annotated[Name | None, Field(examples=["ERROR"])] = None
    source: Annotated[Name, Field(description="The framework or the program.", examples=["rllib"])] = ""
    host: Name = ""
    message: Annotated[Text, Field(examples=["CUDA out of memory. Tried to allocate 2.00 GiB"])]
    fields: Annotated[dict[str, Any], Field(description="Anything. A `stack` is read after the message.")] = {}

    def to_log_record(self) -> LogRecord:
        fields, text = dict(self.fields), self.message
        if isinstance(fields.get("stack"), str):
            text = f"{text.rstrip()}\n{encodable(fields.pop('stack'))}"
        ts = self.ts.replace(tzinfo=self.ts.tzinfo or timezone.utc).timestamp() if self.ts else time.time()
        return LogRecord(
            run_id=self.run_id, ts=ts, text=text, source=self.source, host=self.host, level=self.level, fields=fields
        )


async def _filter(
    framework: NameQuery = None,
    algorithm: NameQuery = None,
    version: Annotated[
        str | None, Query(max_length=MAX_NAME, description="A package's version, or the start of a run's commit.")
    ] = None,
) -> GraphFilter:
    return GraphFilter(framework, algorithm, version)


FilterDep = Annotated[GraphFilter, Depends(_filter)]


class Problem(BaseModel):
    """The body of every error response: what is wrong, and what to do."""

    detail: str


def documented(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    return {status: {"model": Problem, "description": text} for status, text in descriptions.items()}


NOT_FOUND = documented({404: "Not found."})
ERROR_RESPONSES = documented(
    {
        400: "The body cannot be decoded.",
        401: "No token, or an unknown one.",
        403: "The token lacks the role.",
        413: "The body is too large.",
        422: "The request is not valid.",
        429: "Too many requests from this token. See `Retry-After`.",
        503: "Kafka or Neo4j is unavailable. Retry.",
    }
)
