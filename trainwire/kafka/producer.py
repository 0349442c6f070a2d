"""Writing to Kafka.

`EventWriter` raises if an event is not delivered, and serves training data and actions. `RetryingProducer`
retries until it is stopped, and serves a job's logs and metrics from the thread of `publisher`.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from trainwire.errors import TrainwireError
from trainwire.invitation import WRITES
from trainwire.kafka.admin import ensure_topic
from trainwire.kafka.blobs import BlobStore, pack
from trainwire.kafka.config import (
    INVITATION_REFUSED,
    TIMEOUT,
    BrokerUnavailable,
    broker_errors,
    connect,
    explain_auth_error,
    find_auth_error,
    producer_config,
)
from trainwire.kafka.consumer import open_codec
from trainwire.kafka.redact_events import redact_event
from trainwire.schemas import Event
from trainwire.schemas.codec import UnreadableEvent, encode, versions
from trainwire.schemas.registry import RegistryError, RegistryRefused
from trainwire.schemas.topics import MAX_EVENT_BYTES, PREFIX, TOPICS
from trainwire.settings import Settings

Packet = tuple[str, bytes, bytes]  # the topic's short name, the key, and the event in single-object encoding
Record = tuple[str, bytes, bytes]  # the topic's name in Kafka, the key, and the value
OnLoss = Callable[[int, str], None]  # how many events, and why

RECORD_OVERHEAD = 100  # bytes. More than Kafka's, which also keeps a batch under the client's 10,000 records
# Kafka refuses a whole batch for its size, or for one bad record. In smaller batches the other events get through.
BATCH_ERRORS = {
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
}
# A retry would fail the same way, and block every later event.
PERMANENT_ERRORS = BATCH_ERRORS | {KafkaError.TOPIC_AUTHORIZATION_FAILED}


def _ignore_report(error: object, message: object) -> None:
    """For a schema's announcement. That only helps older readers, so a writer without permission continues."""


class BlockingProducer:
    """Waits while its queue is full, and raises a failed delivery, with `advice`, at the next call."""

    def __init__(self, settings: Settings, config: Mapping[str, Any], timeout: float, advice: str) -> None:
        self._settings, self._timeout, self._advice = settings, timeout, advice
        self._failures: list[KafkaError] = []
        config = {"message.timeout.ms": int(timeout * 1000), **config}
        self.client = connect(Producer, producer_config(settings, config))

    def send(self, topic: str, **message: Any) -> None:
        """`message` holds the arguments of `Producer.produce`."""
        message.setdefault("on_delivery", self._on_delivery)
        try:
            while True:
                try:
                    self.client.produce(PREFIX + topic, **message)
                    break
                except BufferError:  # the loop ends, because what is queued is delivered or times out
                    self.client.poll(0.05)
            self.client.poll(0)
        except KafkaException as error:
            self._failures.append(error.args[0])
        self._raise_failures()

    def flush(self) -> None:
        deadline = time.monotonic() + self._timeout + TIMEOUT
        try:
            while waiting := self.client.flush(0.2):  # in short calls, so that Ctrl-C can interrupt
                if time.monotonic() > deadline:
                    raise BrokerUnavailable(self._settings, f"{waiting} events are unconfirmed")
        except KafkaException as error:
            self._failures.append(error.args[0])
        self._raise_failures()

    def _on_delivery(self, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            self._failures.append(error)

    def _raise_failures(self) -> None:
        if self._failures:
            failures, self._failures = self._failures, []
            raise TrainwireError(
                f"Kafka at {self._settings.brokers} did not take {len(failures)} of the events sent "
                f"({failures[0].str()}): {self._advice}"
            )


class EventWriter:
    """Sends events reliably: once `flush` returns, the broker has them all. A failure is raised by the next call.

    An unavailable broker is retried for `timeout` seconds. Create a writer in the process that uses it.
    With `batching`, an event waits a moment for others of its partition, or for `flush`, to share one request.
    """

    def __init__(self, settings: Settings | None = None, *, timeout: float = 60.0, batching: bool = False) -> None:
        self._settings = settings or Settings.load()
        self._codec = open_codec(self._settings)
        self._blobs = BlobStore(settings=self._settings)
        self._announced: set[str] = set()
        self._pid = os.getpid()
        config = {
            "linger.ms": 0,
            "queue.buffering.max.kbytes": 65_536,
            "socket.nagle.disable": True,
            "allow.auto.create.topics": False,  # the broker would give them the wrong number of partitions
        } | ({"linger.ms": 20, "batch.size": MAX_EVENT_BYTES // 2} if batching else {})
        self._producer = BlockingProducer(self._settings, config, timeout, "see `trainwire status`")
        with broker_errors(self._settings):
            self._topics = set(self._producer.client.list_topics(timeout=TIMEOUT).topics)

    def send(self, event: Event, *, key: str | None = None) -> None:
        """Waits only while 64 MiB are unconfirmed. Large parts go to the blob store first.

        `key` chooses the partition, in place of the event's own key.
        """
        if event.topic not in self._announced:
            self._announce_schema(event.topic)
        try:
            data = self._codec.to_wire_format(event.topic, pack(redact_event(event), self._blobs))
        except (TypeError, ValueError, RecursionError, RegistryError) as error:
            raise TrainwireError(f"the {type(event).__name__} {event.key!r} cannot be sent: {error}") from error
        self.send_encoded(event, data, key)

    def send_encoded(self, event: Event, data: bytes, key: str | None = None) -> None:
        """`data` is the event as some writer encoded it, perhaps with fields that this release does not know."""
        if os.getpid() != self._pid:
            raise TrainwireError("this writer was made before a fork, and would deliver nothing: make another")
        self._ensure_topic(event.topic)
        report = {"on_delivery": _ignore_report} if event.topic == "schemas" else {}
        self._producer.send(event.topic, value=data, key=(key or event.key).encode(), **report)

    def flush(self) -> None:
        self._producer.flush()

    def __enter__(self) -> EventWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.flush()
        else:
            self._producer.client.flush(1)

    def _announce_schema(self, topic: str) -> None:
        self._announced.add(topic)
        try:
            self._ensure_topic("schemas")
        except BrokerUnavailable:
            self._announced.discard(topic)
            raise
        except TrainwireError:  # no permission: see `_ignore_report`
            return
        self.send(versions(topic)[-1].announcement())

    def _ensure_topic(self, topic: str) -> None:
        if PREFIX + topic not in self._topics:
            ensure_topic(self._settings, topic)
            self._topics.add(PREFIX + topic)


class RetryingProducer:
    """Delivers batches in order. One thread uses it; others may read its two status fields and set `stop`."""

    def __init__(self, settings: Settings, on_loss: OnLoss) -> None:
        self.stop = threading.Event()
        self.last_error: str | None = None  # since the last delivery
        self.is_disconnected = False  # no broker is reachable, or the login is refused
        self._settings = settings
        self._on_loss = on_loss
        self._codec = open_codec(settings)
        self._producer: Producer | None = None
        self._failures: list[tuple[Record, KafkaError]] = []
        self._batch_bytes = MAX_EVENT_BYTES
        self._exists: dict[str, bool] = {}
        self._announced: set[str] = set()

    def deliver(self, batch: Sequence[Packet]) -> bool:
        """True once the broker has taken or refused every packet; False if `stop` came first."""
        while not self.stop.is_set():
            try:
                if self._attempt(batch):
                    self.last_error, self.is_disconnected = None, False
                    return True
            except (KafkaException, ConnectionError, BufferError) as error:
                self.last_error = error.args[0].str() if isinstance(error, KafkaException) else str(error)
                self.is_disconnected = True
                self.disconnect()
                self.stop.wait(1)
        return False

    def disconnect(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
            self._producer = None
        self._announced.clear()

    def _attempt(self, batch: Sequence[Packet]) -> bool:
        producer = self._producer if self._producer is not None else self._connect()
        if self.stop.is_set():
            return False
        for topic in {packet[0] for packet in batch} - self._announced:
            self._ensure_topic(topic)  # if this fails, the send reports the cause
            if self._ensure_topic("schemas"):
                announcement = versions(topic)[-1].announcement()
                for name, key, data in self._to_records([("schemas", announcement.key.encode(), encode(announcement))]):
                    with suppress(KafkaException):
                        producer.produce(name, data, key, on_delivery=_ignore_report)
            self._announced.add(topic)
        return self._send(producer, list(self._to_records(batch)))

    def _to_records(self, packets: Sequence[Packet]) -> Iterator[Record]:
        for topic, key, data in packets:
            try:
                yield PREFIX + topic, key, self._codec.to_wire_format(topic, data)
            except RegistryRefused as error:
                raise TrainwireError(str(error)) from error
            except UnreadableEvent as error:
                self._on_loss(1, f"a spooled event cannot be converted for the schema registry: {error}")

    def _send(self, producer: Producer, records: list[Record]) -> bool:
        """A partition's records travel as one Kafka batch, so none can overtake a batch that is refused."""
        size = sum(len(key) + len(data) + RECORD_OVERHEAD for _, key, data in records)
        if size > self._batch_bytes and len(records) > 1:
            return self._send_halves(producer, records)
        self._failures.clear()
        report = self._report
        for name, key, data in records:
            try:
                producer.produce(name, data, key, on_delivery=report)
            except KafkaException as error:
                self._failures.append(((name, key, data), error.args[0]))
        while producer.flush(0.1):
            if self.stop.is_set():
                return False
        again = []
        for (name, _, _), failure in self._failures:
            is_denied = failure.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
            if is_denied and self._settings.invitation and name.removeprefix(PREFIX) in WRITES:
                raise ConnectionError(INVITATION_REFUSED)  # revoked in mid-run: the events wait for a new one
            if failure.code() not in PERMANENT_ERRORS:
                raise KafkaException(failure)
        for record, failure in self._failures:
            if failure.code() in BATCH_ERRORS and len(self._failures) > 1:
                again.append(record)
            else:
                self._on_loss(1, f"Kafka refused an event for {record[0]}: {failure.str()}")
        if again:
            self._batch_bytes = size // 2
            return self._send_halves(producer, again)
        if self._failures:  # single events were at fault, and not the size of the batches
            self._batch_bytes = MAX_EVENT_BYTES
        return True

    def _send_halves(self, producer: Producer, records: list[Record]) -> bool:
        middle = len(records) // 2
        return self._send(producer, records[:middle]) and self._send(producer, records[middle:])

    def _report(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failures.append(((message.topic() or "", message.key() or b"", message.value() or b""), error))

    def _on_error(self, error: KafkaError) -> None:
        refusal, all_are_down = explain_auth_error(error, self._settings), error.code() == KafkaError._ALL_BROKERS_DOWN
        if self.last_error is None and all_are_down:
            refusal = find_auth_error(self._settings)
        if self.last_error is None or not all_are_down:  # that error would hide the cause
            self.last_error = refusal or error.str()
        self.is_disconnected |= all_are_down or refusal is not None

    def _connect(self) -> Producer:
        config = {
            "error_cb": self._on_error,
            "delivery.report.only.error": True,
            "message.timeout.ms": 0,  # the client retries, in order and without duplicates, until `stop` is set
            "linger.ms": 1000,  # `flush` ends the wait: `_send` decides what a batch holds
            "batch.size": 1_000_000,
            "reconnect.backoff.max.ms": 2000,
            "allow.auto.create.topics": False,  # the broker would give them the wrong number of partitions
        }
        producer = self._producer = connect(Producer, producer_config(self._settings, config))
        timeout = 0.2
        while not self.stop.is_set():
            try:
                existing = producer.list_topics(timeout=timeout).topics
            except KafkaException:
                producer.poll(0)
                timeout = min(2 * timeout, TIMEOUT)
                continue
            self.last_error, self.is_disconnected = None, False
            self._exists = {name: True for name, topic in TOPICS.items() if topic.kafka_name in existing}
            break
        return producer

    def _ensure_topic(self, topic: str) -> bool:
        """False if it is missing or hidden, and this login may not create it."""
        if topic not in self._exists:
            try:
                ensure_topic(self._settings, topic)
                self._exists[topic] = True
            except BrokerUnavailable:
                raise
            except TrainwireError:
                self._exists[topic] = False
        return self._exists[topic]
