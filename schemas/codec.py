"""Events to bytes and back, in Avro's single-object encoding and in Confluent's wire format.

`avro/TOPIC.vN.avsc` is version N of a topic's schema. The highest is written; all are read.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from trainwire.schemas.events import Event, WriterSchema
from trainwire.schemas.topics import find_topic

if TYPE_CHECKING:
    from trainwire.schemas.registry import SchemaRegistry

SCHEMA_FOLDER = Path(__file__).with_name("avro")
SINGLE_OBJECT = b"\xc3\x01"  # then an 8-byte fingerprint
CONFLUENT = b"\x00"  # then a 4-byte schema id


class UnreadableEvent(ValueError):
    """These bytes will never decode; the message says why."""


@dataclass(frozen=True)
class Schema:
    """An Avro schema, with its single-object header."""

    text: str
    parsed: Any
    header: bytes

    @classmethod
    def parse(cls, text: str) -> Schema:
        parsed = fastavro.parse_schema(json.loads(text))
        digest = fingerprint(to_parsing_canonical_form(parsed), "CRC-64-AVRO")
        return cls(text, parsed, SINGLE_OBJECT + bytes.fromhex(digest))

    def announcement(self) -> WriterSchema:
        return WriterSchema(fingerprint=self.header[2:].hex(), schema=self.text)


@cache
def versions(topic: str) -> list[Schema]:
    """Every version of a topic's schema, oldest first."""
    files = sorted(SCHEMA_FOLDER.glob(f"{topic}.v*.avsc"), key=lambda file: int(file.suffixes[0][2:]))
    return [Schema.parse(file.read_text(encoding="utf-8")) for file in files]


def encode(event: Event) -> bytes:
    """The single-object encoding, which needs no server."""
    schema = versions(event.topic)[-1]
    buffer = io.BytesIO()
    buffer.write(schema.header)
    fastavro.schemaless_writer(buffer, schema.parsed, event.to_record())
    return buffer.getvalue()


def leading_run_id(topic: str, data: bytes | None) -> bytes | None:
    """An event's run, read without the rest of it. None unless its schema is one of ours, and begins with that."""
    schema = next((each for each in versions(topic) if data and data.startswith(each.header)), None)
    if data and schema and schema.parsed["fields"][0]["name"] == "run_id":
        body = io.BytesIO(data)
        body.seek(len(schema.header))
        with suppress(EOFError, IndexError, MemoryError, OverflowError, ValueError):
            return cast(bytes, fastavro.schemaless_reader(body, "bytes", None))
    return None


class Codec:
    """Reads both formats, and writes Confluent's when it has a registry.

    `find_schema` gives the text of a schema from its fingerprint in hex, for writers newer than we are.
    """

    def __init__(
        self, registry: SchemaRegistry | None = None, find_schema: Callable[[str], str | None] | None = None
    ) -> None:
        self._registry = registry
        self._find_schema = find_schema
        self._writers: dict[tuple[str, bytes], Schema] = {}
        self._registered: dict[bytes, bytes] = {}

    def encode(self, event: Event) -> bytes:
        return self.to_wire_format(event.topic, encode(event))

    def to_wire_format(self, topic: str, data: bytes) -> bytes:
        """Give single-object bytes Confluent's header if there is a registry. The body is the same."""
        if self._registry is None:
            return data
        header = data[:10]
        if header not in self._registered:
            subject = f"{find_topic(topic).kafka_name}-value"
            schema_id = self._registry.register(subject, self._writer(topic, header).text)
            self._registered[header] = CONFLUENT + schema_id.to_bytes(4, "big")
        return self._registered[header] + data[10:]

    def decode(self, topic: str, data: bytes | None) -> Event:
        """Raises UnreadableEvent for bad bytes, and ConnectionError if the schema cannot be looked up."""
        event_type = find_topic(topic).event
        if not data:
            raise UnreadableEvent("the message is empty")
        header = data[:10] if data.startswith(SINGLE_OBJECT) else data[:5]
        writer, reader = self._writer(event_type.topic, header), versions(event_type.topic)[-1]
        body = io.BytesIO(data)
        body.seek(len(header))
        try:
            resolve_to = None if writer.header == reader.header else reader.parsed
            record: Any = fastavro.schemaless_reader(body, writer.parsed, resolve_to)
            event = event_type.from_record(record)
        except Exception as error:  # fastavro has no error type of its own for a damaged body
            reason = f"{type(error).__name__}: {error}"[:300]
            raise UnreadableEvent(f"the body is not a {event_type.topic} event ({reason})") from error
        if body.tell() != len(data):
            raise UnreadableEvent(f"{len(data) - body.tell()} stray bytes follow the event")
        return event

    def _writer(self, topic: str, header: bytes) -> Schema:
        if (topic, header) not in self._writers:
            ours = next((schema for schema in versions(topic) if schema.header == header), None)
            self._writers[topic, header] = ours or self._look_up(topic, header)
        return self._writers[topic, header]

    def _look_up(self, topic: str, header: bytes) -> Schema:
        if header.startswith(SINGLE_OBJECT):
            name = f"schema with fingerprint {header[2:].hex()}"
            text = self._find_schema(header[2:].hex()) if self._find_schema else None
        elif header.startswith(CONFLUENT):
            if self._registry is None:
                raise UnreadableEvent("it is in Confluent's format, and TRAINWIRE_SCHEMA_REGISTRY is not set")
            schema_id = int.from_bytes(header[1:], "big")
            name, text = f"schema {schema_id} in the registry", self._registry.schema(schema_id)
        else:
            raise UnreadableEvent(f"it starts with {header!r}, which is neither of the Avro wire formats")
        if text is None:
            raise UnreadableEvent(f"there is no {name} for the topic {topic}")
        try:
            return Schema.parse(text)
        except Exception as error:  # as above
            raise UnreadableEvent(f"the {name} is not valid Avro ({error})") from error
