"""The connection to Neo4j, and the graph's constraints and indexes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar
from urllib.parse import unquote

from neo4j import GraphDatabase, Record, RoutingControl
from neo4j.exceptions import AuthError, ConfigurationError, DatabaseError, DriverError, TransientError

from trainwire.errors import TrainwireError
from trainwire.settings import Settings

FORMAT = 1  # version of the stored layout; kept on the GraphInfo node

# The driver warns of each retry, and with no handler Python would print those above our own message.
logging.getLogger("neo4j").addHandler(logging.NullHandler())

_SCALARS = frozenset({str, int, float, bool, type(None)})

T = TypeVar("T")
Row = dict[str, Any]
Batch = Sequence[tuple[str, Sequence[Row]]]  # statements, each with the rows that it unwinds
Execute = Callable[..., list[Row]]  # runs a query, with keywords as its parameters, inside a transaction

# The key properties of each label.
KEYS: Mapping[str, tuple[str, ...]] = {
    "Framework": ("name",),
    "Algorithm": ("name", "framework"),
    "Component": ("id",),
    "Parameter": ("name", "scope"),
    "TrainingRun": ("run_id",),
    "Environment": ("name",),
    "Host": ("name",),
    "PackageVersion": ("name", "version"),
    "Setting": ("name", "value"),
    "Metric": ("name",),
    "LogEvent": ("event_id",),
    "Exception": ("stack_hash",),
    "Symptom": ("name",),
    "Fault": ("id",),
    "RootCause": ("name",),
    "Action": ("id",),
    "Check": ("name",),
    "Resource": ("type", "id"),
    "VersionedDoc": ("url",),
    "Diagnosis": ("incident_id",),
    "Feedback": ("id",),
    "Function": ("id",),
    "RaiseSite": ("id",),
    "Deprecation": ("id",),
    "Term": ("name",),
    "Source": ("id",),
    "SourceFile": ("id",),
    "GraphInfo": ("name",),
}
INDEXES = (
    ("Fault", "name"),
    ("Action", "name"),
    ("Parameter", "name"),
    ("Component", "name"),
    ("TrainingRun", "start_ts"),
    ("TrainingRun", "failed_ts"),
    ("TrainingRun", "status"),
    ("TrainingRun", "script"),
    ("Diagnosis", "signature"),
    ("Feedback", "fault"),
    ("Feedback", "run_id"),
)


class GraphUnavailable(TrainwireError, ConnectionError):
    """Neo4j is unavailable. The request may be valid, so retry it."""


class Graph:
    """A Neo4j client that raises GraphUnavailable for errors that are worth a retry."""

    def __init__(self, settings: Settings) -> None:
        if not settings.neo4j_uri:
            raise TrainwireError("no Neo4j server is known: run `trainwire up`, or set TRAINWIRE_NEO4J_URI")
        self._uri = settings.neo4j_uri
        try:
            self._driver = GraphDatabase.driver(
                self._uri,
                auth=(settings.neo4j_user, settings.neo4j_password),
                connection_timeout=5,
                max_transaction_retry_time=1,  # enough for a deadlock; callers retry through an outage
                initial_retry_delay=0.05,
                notifications_min_severity="OFF",
            )
        except (ConfigurationError, ValueError) as error:
            raise TrainwireError(f"TRAINWIRE_NEO4J_URI is {self._uri!r}: {error}") from error

    def close(self) -> None:
        self._driver.close()

    def read(self, query: str, **parameters: Any) -> list[Row]:
        with self._translate_errors():
            result = self._driver.execute_query(query, parameters, routing_=RoutingControl.READ)
        return [dict(zip(result.keys, map(_plain, record), strict=True)) for record in result.records]

    def run(self, query: str, **parameters: Any) -> None:
        with self._translate_errors():
            self._driver.execute_query(query, parameters)

    def write(self, batch: Batch) -> None:
        """Runs the whole batch in one transaction."""
        if any(rows for _, rows in batch):
            self.transact(lambda execute: [unwind(execute, statement, rows) for statement, rows in batch])

    def transact(self, work: Callable[[Execute], T]) -> T:
        """For writes that depend on what they read. `work` may be called again after a deadlock."""
        bookmarks = self._driver.execute_query_bookmark_manager  # so that `read` sees the write on a cluster too
        with self._translate_errors(), self._driver.session(bookmark_manager=bookmarks) as session:
            return session.execute_write(lambda tx: work(lambda query, **parameters: tx.run(query, parameters).data()))

    @contextmanager
    def streaming(self) -> Iterator[Callable[[str], Iterable[Any]]]:
        """For results too large to hold in memory. The queries share a transaction, which is rolled back."""
        with (
            self._translate_errors(),
            self._driver.session() as session,
            closing(session.begin_transaction()) as transaction,
        ):
            yield transaction.run

    def info(self) -> Row:
        rows = self.read("MATCH (info:GraphInfo {name: 'trainwire'}) RETURN info")
        info: Row = rows[0]["info"] if rows else {}
        if info.get("format", FORMAT) > FORMAT:
            raise TrainwireError(f"a newer Trainwire wrote the graph at {self._uri}: upgrade this one")
        return info

    def set_info(self, **properties: object) -> None:
        defaults = {"format": FORMAT, "source": "code", "provenance": "trainwire", "confidence": 1.0}
        self.run("MERGE (info:GraphInfo {name: 'trainwire'}) SET info += $properties", properties=defaults | properties)

    def ensure_schema(self) -> None:
        for definition in self.missing_schema():
            self.run(f"CREATE {definition}")

    def missing_schema(self) -> list[str]:
        """The constraints and indexes still to be made. A constraint's own index is listed before it is complete."""
        wanted = {
            f"unique_{label}": f"CONSTRAINT unique_{label} IF NOT EXISTS FOR (n:{label}) "
            f"REQUIRE ({', '.join(f'n.{key}' for key in keys)}) IS UNIQUE"
            for label, keys in KEYS.items()
        } | {
            f"by_{label}_{key}": f"INDEX by_{label}_{key} IF NOT EXISTS FOR (n:{label}) ON (n.{key})"
            for label, key in INDEXES
        }
        existing = {row["name"] for row in self.read("SHOW CONSTRAINTS YIELD name")}
        existing |= {row["name"] for row in self.read("SHOW INDEXES YIELD name") if row["name"].startswith("by_")}
        return [definition for name, definition in wanted.items() if name not in existing]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except AuthError as error:
            advice = "check TRAINWIRE_NEO4J_USER and TRAINWIRE_NEO4J_PASSWORD"
            raise GraphUnavailable(f"Neo4j at {self._uri} refused the login: {advice}") from error
        except (DriverError, TransientError, DatabaseError) as error:
            if getattr(error, "code", None) == "Neo.DatabaseError.Statement.ExecutionFailed":
                raise  # caused by the data, such as a key too long to index, so a retry cannot help
            cause = str(error).partition("\n")[0].partition(" (resolved to")[0]
            message = f"Neo4j at {self._uri} is unavailable ({cause}): see `trainwire status`"
            raise GraphUnavailable(message) from error


def _plain(value: Any) -> Any:
    """As `Record.data`, which costs as much as the rest of a query, because it tries each value for many types."""
    if type(value) in _SCALARS:
        return value
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is dict:
        return {key: _plain(each) for key, each in value.items()}
    return Record({"": value}).data()[""]  # type: ignore[no-untyped-call]


def unwind(execute: Execute, statement: str, rows: Sequence[Row]) -> list[Row]:
    """Runs the statement once for each of the rows, which it refers to as `row`."""
    return execute(f"UNWIND $rows AS row {statement}", rows=rows) if rows else []


def key_pattern(label: str, source: str) -> str:
    """Cypher for a label and its key properties, which are read from the map `source`."""
    return f"{label} {{{', '.join(f'{key}: {source}.{key}' for key in KEYS[label])}}}"


def node_id(label: str, *keys: str) -> str:
    escaped = keys if len(keys) == 1 else (key.replace("%", "%25").replace("|", "%7C") for key in keys)
    return f"{label}:{'|'.join(escaped)}"


def parse_id(identity: str) -> tuple[str, Row] | None:
    """The label, validated so that it is safe in a query, and the node's key properties."""
    label, _, key = identity.partition(":")
    names = KEYS.get(label, ())
    values = [key] if len(names) == 1 else [unquote(part) for part in key.split("|")]
    if label == "GraphInfo" or len(values) != len(names):
        return None
    return label, dict(zip(names, values, strict=True))
