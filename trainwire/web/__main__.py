"""`python -m trainwire.web` serves the API and the page at TRAINWIRE_API, or at TRAINWIRE_API_LISTEN."""

import logging
import math
import os
import sys
from functools import partial

import uvicorn

from trainwire.errors import TrainwireError
from trainwire.infra.maintenance import background
from trainwire.settings import Settings, read_env_file
from trainwire.web import tls
from trainwire.web.app import Lifespan, create_app
from trainwire.web.forward import server as forward
from trainwire.web.middleware import RequestLimits
from trainwire.web.monitoring.links import public_links
from trainwire.web.monitoring.slack import SlackWebhook

MIN_TOKEN_LENGTH = 16


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("neo4j").setLevel(logging.ERROR)
    settings = Settings.load()
    if len(settings.token or "") < MIN_TOKEN_LENGTH:
        raise TrainwireError(f"set TRAINWIRE_TOKEN to {MIN_TOKEN_LENGTH} or more characters, or use `trainwire up`")
    listen = os.environ.get("TRAINWIRE_API_LISTEN") or settings.api or ""
    host, port = forward.parse_address("TRAINWIRE_API_LISTEN", listen)
    # The home's own Forward socket belongs to the API that `up` starts, which has it in its environment.
    variables = read_env_file(settings.home / "env") | {"TRAINWIRE_FORWARD": ""} | dict(os.environ)
    optional: list[Lifespan] = []
    if addresses := forward.forward_addresses(variables):
        optional.append(partial(forward.serve, addresses))
    if address := os.environ.get("TRAINWIRE_API_TLS"):  # `up --listen` sets these two
        place = forward.parse_address("TRAINWIRE_API_TLS", address)
        optional.append(partial(tls.serve, place, os.environ["TRAINWIRE_API_TLS_KEY_FILE"]))
    if url := variables.get("TRAINWIRE_SLACK_WEBHOOK"):
        optional.append(SlackWebhook(url).serve)
    public = variables.get("TRAINWIRE_PUBLIC_URL")
    app = create_app(settings, _limits(), optional, public_links(public) if public else None)
    background.log.setLevel(logging.INFO)
    background.start(settings)
    sys.setswitchinterval(0.001)  # a request waits this long after each read of a socket, while another computes
    uvicorn.run(
        app,
        host=host,
        port=port,
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=8,
    )


def _limits() -> RequestLimits:
    text = os.environ.get("TRAINWIRE_API_RATE") or str(RequestLimits.rate)
    try:
        if 0 < float(text) < math.inf:
            return RequestLimits(rate=float(text))
    except ValueError:
        pass
    raise TrainwireError(f"TRAINWIRE_API_RATE is {text!r}: give a number of requests a second, above 0")


if __name__ == "__main__":
    try:
        main()
    except TrainwireError as error:
        sys.exit(f"trainwire: {error}")
