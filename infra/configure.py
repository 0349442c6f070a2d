"""Decides what `up` runs and on which ports, from its options and the home's stored configuration."""

from __future__ import annotations

import os
import secrets
import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from trainwire.common.atomic import write_private
from trainwire.common.locks import lock_file
from trainwire.errors import TrainwireError
from trainwire.infra import ports, tls
from trainwire.infra.backends import compose
from trainwire.infra.progress import print_status
from trainwire.infra.services import SERVICES, Service
from trainwire.infra.stack_config import ANY_ADDRESS, LOOPBACK, StackConfig, cache_dir
from trainwire.invitation import VARIABLE as INVITATION
from trainwire.settings import KAFKA_PREFIX, Settings, connection_variables, env_lines, parse_assignment

BACKENDS = ("jvm", "docker")


def configure_stack(
    settings: Settings,
    backend: str | None,
    wanted_ports: Mapping[str, int],
    running: Collection[str],
    new_token: bool = False,
    listen: str | None = None,
) -> StackConfig:
    """Compute and store the new configuration. A port of 0 is any free one. `running` services hold their ports."""
    home = settings.home
    if settings.invitation:
        raise TrainwireError(
            f"{INVITATION} is set, and an invitation cannot run or change a stack: "
            f"remove it from the environment, or from {home / 'env'}, to run this home's own"
        )
    before = StackConfig.read(home) or StackConfig(
        home=home, id=secrets.token_hex(4), password=_first_password(settings)
    )
    given = connection_variables(settings)
    local = [service for service in SERVICES.values() if _is_local(service, given, before)]
    names = [service.name for service in local]
    if "neo4j" in names and settings.neo4j_password not in ("", before.password):
        raise TrainwireError(
            f"TRAINWIRE_NEO4J_PASSWORD is not the password of the Neo4j in {home}: unset it, "
            "or set TRAINWIRE_NEO4J_URI as well to use a server of your own"
        )
    if "kafka" in names and settings.kafka.get("sasl.password", "") not in ("", before.kafka_password):
        raise TrainwireError(
            f"TRAINWIRE_KAFKA_SASL_PASSWORD is not the password of the Kafka in {home}: remove it from the "
            f"environment and from {home / 'env'}, or set TRAINWIRE_BROKERS as well to use a cluster of your own"
        )
    for name in wanted_ports.keys() & SERVICES.keys() - names:
        variable = SERVICES[name].variable
        raise TrainwireError(f"--{name}-port has no effect while {variable} is {given[variable]}: drop one")
    if any(service.on_jvm for service in local):
        backend = _choose_backend(backend or ("jvm" if listen and not before.backend else None), before)
    # Never taken from the environment, where it may be a token that was given fewer roles.
    token = before.token if before.token and not new_token else f"tw_{secrets.token_urlsafe(32)}"
    kafka_password = before.kafka_password or secrets.token_hex(24)
    config = replace(before, backend=backend or before.backend, local=names, token=token, kafka_password=kafka_password)
    config = replace(config, listen=_choose_host(before.listen if listen is None else listen, config))
    for name in () if config.listen else wanted_ports.keys() - SERVICES.keys():
        raise TrainwireError(f"--{name}-port has no effect without --listen HOST")
    if config.listen:
        tls.ensure_certificate(config)

    # Under one lock for all homes, so that two which start together choose different ports.
    with lock_file(cache_dir() / "ports.lock"):
        chosen = dict(before.ports)
        if closed := chosen.pop("forward", None):
            print_status(
                f"Log shippers must now send to unix://{config.forward_socket}, which only you can open. To keep their "
                f"port open to every user of this machine, set TRAINWIRE_FORWARD_TCP={LOOPBACK}:{closed}."
            )
        for service in local:
            _choose_ports(service, before, wanted_ports, chosen, running)
        for service in local:
            if tls_name := service.tls_name(config):
                is_held = service.name in running and bool(before.listen)
                chosen[tls_name] = _choose_tls_port(service, tls_name, before, wanted_ports, chosen, is_held)
        config = replace(config, ports=chosen)
        own = {name: value for service in local for name, value in service.own_variables(config).items()}
        config = replace(config, env=_other_variables() | given | own)
        config.write()
        for port in chosen.values():
            ports.claim(port, home)
    _write_env(home / "env", own)
    return config


def _write_env(path: Path, own: Mapping[str, str]) -> None:
    """Lines of the user's own stay as they are."""
    theirs = [line for line in env_lines(path) if not (found := parse_assignment(line)) or found[0] not in own]
    ours = [f"{name}={shlex.quote(value)}" for name, value in own.items()]
    write_private(path, "".join(f"{line}\n" for line in [*ours, *theirs]))


def _first_password(settings: Settings) -> str:
    if settings.neo4j_uri or not settings.neo4j_password:
        return secrets.token_hex(24)
    if len(settings.neo4j_password) < 8 or not settings.neo4j_password.isprintable():
        raise TrainwireError(
            "TRAINWIRE_NEO4J_PASSWORD needs 8 or more printable characters: unset it to have one generated"
        )
    return settings.neo4j_password


def _is_local(service: Service, given: Mapping[str, str], before: StackConfig) -> bool:
    address = given.get(service.variable)
    if address is None or service.on_jvm is None:
        return True
    # However it is spelled: taking our own server for the user's would stop it.
    place = address.rpartition("://")[2].rstrip("/").replace("localhost", LOOPBACK)
    return place == f"{LOOPBACK}:{before.ports.get(service.name)}"


def _choose_backend(asked: str | None, before: StackConfig) -> str:
    backend = asked or before.backend
    if backend is None:
        return "jvm" if compose.unavailable() else "docker"
    if backend not in BACKENDS:
        raise TrainwireError(f"there is no backend {backend!r}: choose from {', '.join(BACKENDS)}")
    if backend == "docker" and (reason := compose.unavailable()):
        raise TrainwireError(
            f"cannot use Docker: {reason}. Start it, or run `trainwire up --backend jvm`, "
            "which keeps its own events and graph"
        )
    return backend


def _choose_host(asked: str, config: StackConfig) -> str:
    if not asked:
        return ""
    if "kafka" not in config.local:
        raise TrainwireError(
            "--listen serves the stack's own Kafka, and TRAINWIRE_BROKERS names yours: use --no-listen, "
            "and give other machines a login to your cluster, as docs/operations.md describes"
        )
    if config.backend != "jvm":
        raise TrainwireError(
            "--listen needs the JVM backend: add `--backend jvm`, which keeps its own events and graph, "
            "or use --no-listen"
        )
    if (host := tls.checked_host(asked)) != config.listen:
        tls.refuse_unknown_name(host)
    return host


def _choose_tls_port(
    service: Service, name: str, before: StackConfig, wanted: Mapping[str, int], chosen: dict[str, int], is_held: bool
) -> int:
    """Invitations hold it, so it changes only when asked to."""
    port = wanted.get(name) or before.ports.get(name)
    others = {number for key, number in {**chosen, **wanted}.items() if key != name}
    if port is None:
        return ports.choose(None if name in wanted else service.tls_port, others, ANY_ADDRESS)
    if port in others:
        raise TrainwireError(f"port {port} is meant for another of this stack's services: choose another")
    if not (is_held and port == before.ports.get(name)) and (refusal := ports.bind_error(port, ANY_ADDRESS)):
        raise _port_error(name, port, refusal, before)
    return port


def _choose_ports(
    service: Service,
    before: StackConfig,
    wanted: Mapping[str, int],
    chosen: dict[str, int],
    running: Collection[str],
) -> None:
    for name, default in service.ports.items():
        port = wanted.get(name) or before.ports.get(name)
        others = {number for key, number in {**chosen, **wanted}.items() if key != name}
        if port is None:
            port = ports.choose(None if service.name in wanted else default, others)
        elif service.name in running and port == before.ports.get(name):
            pass
        elif name != service.name or wanted.get(name) == 0:
            # The service works without this very port, so choose another.
            if port in others or ports.bind_error(port):
                port = ports.choose(None, others)
        elif port in others:
            raise TrainwireError(f"port {port} is meant for another of this stack's services: choose another")
        elif refusal := ports.bind_error(port):
            raise _port_error(name, port, refusal, before)
        chosen[name] = port


def _port_error(name: str, port: int, refusal: str, config: StackConfig) -> TrainwireError:
    holder, home = ports.listener(port), ports.claimant(port)
    who = f"is held by {holder}" if holder else f"is not free ({refusal}; `sudo lsof -i :{port}` shows why)"
    if home and home != config.home:
        who += f", and the stack in {home} uses it"
    return TrainwireError(
        f"port {port}, for {name}, {who}. Free it, or choose another with `trainwire up --{name}-port PORT`"
    )


def _other_variables() -> dict[str, str]:
    """The processors' own options. `Settings` stands for the rest, and may differ from the environment."""
    covered = ("TRAINWIRE_HOME", "TRAINWIRE_BROKERS", "TRAINWIRE_NEO4J_", "TRAINWIRE_SCHEMA_", KAFKA_PREFIX, INVITATION)
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("TRAINWIRE_") and not name.startswith(covered)
    }
