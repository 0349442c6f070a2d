"""Creates the FastAPI application. To add routes, add their module to _MODULES."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic_core import to_json

from trainwire.errors import TrainwireError
from trainwire.redact import redact, redact_fields
from trainwire.sdk.values import encodable
from trainwire.settings import Settings
from trainwire.web.backend import Backend
from trainwire.web.middleware import AuthMiddleware, RequestLimits, TimingMiddleware
from trainwire.web.models import ERROR_RESPONSES
from trainwire.web.monitoring.instruments import ApiMetrics
from trainwire.web.monitoring.links import PageLinks
from trainwire.web.routes import (
    blobs,
    diagnose,
    diagnoses,
    graph,
    investigate,
    logs,
    monitoring,
    reports,
    runs,
    service,
)
from trainwire.web.tokens import TokenStore

MAX_ERRORS_SHOWN = 5

Lifespan = Callable[[FastAPI], AbstractAsyncContextManager[object]]

_MODULES = (diagnose, reports, runs, logs, investigate, diagnoses, graph, service, monitoring, blobs)
ROUTERS = [module.router for module in _MODULES]


class RedactedResponse(JSONResponse):
    """Redacts every JSON response, which may quote the request or events that another producer stored."""

    def render(self, content: object) -> bytes:
        return to_json(redact_fields(content), inf_nan_mode="null")


def create_app(
    settings: Settings,
    limits: RequestLimits | None = None,
    optional: Sequence[Lifespan] = (),
    links: PageLinks | None = None,
) -> FastAPI:
    """`optional` are the components that depend on settings: the TLS and Forward listeners, and the Slack webhook."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            app.state.backend = Backend(settings)
            stack.push_async_callback(asyncio.to_thread, app.state.backend.close)
            monitoring.set_up(app)
            for component in optional:  # none may wait for Kafka or Neo4j, which start later
                await stack.enter_async_context(component(app))
            yield

    app = FastAPI(
        title="Trainwire",
        summary="Says why a training run broke, with evidence.",
        version=version("trainwire"),
        lifespan=lifespan,
        default_response_class=RedactedResponse,
        docs_url=None,  # FastAPI's own pages load from a CDN
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(
        AuthMiddleware, tokens=TokenStore(settings.home, settings.token), limits=limits or RequestLimits()
    )
    app.state.instruments, app.state.links = ApiMetrics(), links or PageLinks(settings.api or "")
    app.add_middleware(TimingMiddleware, requests=app.state.instruments.requests)
    _add_error_handlers(app)
    for router in ROUTERS:
        app.include_router(router, responses=ERROR_RESPONSES)
    app.mount("/static", StaticFiles(directory=service.STATIC))
    return app


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):  # left unparsed, as happens with curl's default type
            return JSONResponse({"detail": "the body must be JSON, sent with `Content-Type: application/json`"}, 422)
        # FastAPI's own answer quotes the input, which may be megabytes long, a secret, or not JSON at all.
        places = [
            f"{'.'.join(map(str, each['loc']))[:200]}: {each['msg'][:200]}"
            for each in error.errors()[:MAX_ERRORS_SHOWN]
        ]
        return JSONResponse({"detail": encodable("; ".join(places))}, 422)

    @app.exception_handler(TrainwireError)
    async def unavailable(_: Request, error: TrainwireError) -> JSONResponse:
        """Requests are validated before they reach Kafka or Neo4j, so this error is the stack's."""
        return JSONResponse({"detail": redact(str(error))}, 503, {"Retry-After": "2"})
