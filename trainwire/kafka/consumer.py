"""Reading from Kafka. `subscribe`, `replay`, `read_stored` and `BatchReader` all fetch through `TopicConsumer`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Message

from trainwire.common.console import warn
from trainwire.common.retry import attempts, wait_until
from trainwire.errors import TrainwireError
from trainwire.kafka.admin import edge_offsets, ensure_topic, watermarks
from trainwire.kafka.blobs import BlobStore, unpack
from trainwire.kafka.config import TIMEOUT, BrokerUnavailable, broker_errors, connect, consumer_config
from trainwire.kafka.spans import INDEXED, FindSpans, PartitionSpans, RunSpans, ask_api
from trainwire.schemas.codec import Codec, UnreadableEvent, leading_run_id
from trainwire.schemas.events import Event, LogChunk, WriterSchema
from trainwire.schemas.registry import RegistryError, SchemaRegistry
from trainwire.schemas.topics import TOPICS, Topic, find_topic
from trainwire.settings import Settings

CONNECT_TIMEOUT = 5.0
MAX_SEEN_IDS = 1_000_000  # bounds the memory for deduplication, in a read that never ends
LONG_POLL = {"fetch.wait.max.ms": 100}  # for a consumer that waits for new events
# A seek past other runs' events discards what has been fetched ahead.
SHORT_PREFETCH = {"max.partition.fetch.bytes": 2**17, "fetch.queue.backoff.ms": 1}
PREFETCH_KB, ROLLOUT_PREFETCH_KB = 64, 4096  # each message that is read in vain costs time, and rollouts are large
MAX_UNINDEXED_BYTES = 2**24  # that a run's reader fetches before it asks the index again


class AccessDenied(TrainwireError):
    """This login may not read the topic."""


class TopicConsumer:
    """A Kafka consumer of one topic, which tracks how far it has read each partition.

    With a `run_id`, it skips what the index says is not that run's. It still fetches some of other runs' messages.
    """

    def __init__(
        self,
        settings: Settings,
        topic: Topic,
        config: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        find_spans: FindSpans | None = None,
    ) -> None:
        self.settings, self.name = settings, topic.kafka_name
        self._in_group = "group.id" in (config or {})
        self._find_spans: Callable[[], RunSpans | None] | None = None
        if run_id and topic.name in INDEXED and (find_spans or settings.api) and not self._in_group:
            self._find_spans = partial(find_spans or partial(ask_api, settings), topic.name, run_id)
            ahead = ROLLOUT_PREFETCH_KB if topic.name == "trajectories" else PREFETCH_KB
            config = SHORT_PREFETCH | {"queued.max.messages.kbytes": ahead} | dict(config or {})
        self.client = connect(Consumer, consumer_config(settings, config))
        self.offsets: dict[int, int] = {}  # the next to be read
        self.at_end: set[int] = set()
        self.cluster_id: str | None = None
        self._spans: dict[int, PartitionSpans] = {}
        self._unindexed_bytes = 0

    def partitions(self, timeout: float) -> list[int]:
        """Empty if the topic does not exist. This also serves as a health check of the broker."""
        with broker_errors(self.settings):
            cluster = self.client.list_topics(self.name, timeout=timeout)
        self.cluster_id, found = cluster.cluster_id, cluster.topics[self.name]
        if found.error:
            self._raise_if_fatal(found.error, self.name)
        return list(found.partitions)

    def watermarks(self, timeout: float, partition: int | None = None) -> dict[int, tuple[int, int]]:
        known = self.partitions(timeout)
        with broker_errors(self.settings):
            return watermarks(self.client, self.name, known if partition is None else [partition])

    def look_up_spans(self) -> None:
        """Call it after `partitions`, and before an `assign` that has stored messages to read."""
        found = self._find_spans() if self._find_spans else None
        self._unindexed_bytes = 0
        if found and found.cluster_id == self.cluster_id:
            self._spans = found.partitions
        else:
            self._find_spans = None  # a reader waits for an unavailable API only once

    def assign(self, offsets: Mapping[int, int]) -> None:
        self.offsets = {number: self._next_offset(number, offset) for number, offset in offsets.items()}
        self.client.assign([TopicPartition(self.name, *position) for position in self.offsets.items()])

    def fetch(self, limit: int, timeout: float = 0.1) -> list[Message]:
        """Up to `limit` messages, as soon as there is one. The client retries after a transient error."""
        first = self.client.poll(timeout)  # `consume` with a timeout would wait for a full batch
        if first is None:
            return []
        messages = []
        for message in [first, *(self.client.consume(limit - 1, 0) if limit > 1 else [])]:
            number, offset, error = message.partition() or 0, message.offset() or 0, message.error()
            if error is None:
                messages.append(message)
                self.offsets[number] = offset + 1
                self.at_end.discard(number)
            elif error.code() == KafkaError._PARTITION_EOF:  # compaction leaves gaps, at the end too
                self.offsets[number] = max(self.offsets.get(number, 0), offset)
                self.at_end.add(number)
            else:
                self._raise_if_fatal(error, "this reader")
        if self._find_spans:
            self._skip_other_runs(messages)
        return messages

    def close(self) -> None:
        self.client.close()

    def _next_offset(self, number: int, offset: int) -> int:
        return self._spans[number].next_offset(offset) if number in self._spans else offset

    def _skip_other_runs(self, messages: list[Message]) -> None:
        if messages:
            spans, offset = self._spans.get(messages[-1].partition() or 0), messages[-1].offset() or 0
            self._unindexed_bytes += 0 if spans and offset < spans.indexed else sum(map(len, messages))
        if self._unindexed_bytes > MAX_UNINDEXED_BYTES:  # a live reader may have fallen behind other runs
            self.look_up_spans()
        for number, offset in self.offsets.items():
            if (wanted := self._next_offset(number, offset)) > offset:
                with suppress(KafkaException):  # until its fetching has begun, a partition cannot seek
                    self.client.seek(TopicPartition(self.name, number, wanted))
                    self.offsets[number] = wanted

    def _raise_if_fatal(self, error: KafkaError, what: str) -> None:
        # The client looks up its group even when it joins none, and then needs no permission for it.
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            is_fatal = self._in_group
        else:
            is_fatal = error.fatal() or error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
        if is_fatal:
            raise AccessDenied(f"Kafka at {self.settings.brokers} refuses {what}: {error.str()}")


def read_stored(
    settings: Settings,
    topic: str,
    *,
    partition: int | None = None,
    before: int | None = None,
    last: int | None = None,
    offsets: Mapping[int, int] | None = None,
    run_id: str | None = None,
) -> Iterator[Message]:
    """The messages that are stored now, in order within each partition. No group's position moves.

    `before` stops short of that offset, and `last` keeps that many from the end of each partition.
    `offsets` says where to begin, by partition. With `run_id`, most of other runs' messages are left out.
    """
    with closing(TopicConsumer(settings, TOPICS[topic], run_id=run_id)) as consumer:
        marks = consumer.watermarks(TIMEOUT, partition)
        starts, ends = {}, {}
        for number, (low, high) in marks.items():
            end = high if before is None else min(high, before)
            start = max(low, (offsets or {}).get(number, 0), 0 if last is None else end - last)
            if start < end:
                starts[number], ends[number] = start, end
        if starts:
            consumer.look_up_spans()
        consumer.assign(starts)
        last_message = time.monotonic()
        while any(consumer.offsets[number] < ends[number] for number in ends.keys() - consumer.at_end):
            if time.monotonic() - last_message > 3 * TIMEOUT:
                raise BrokerUnavailable(settings, "the read timed out")
            if messages := consumer.fetch(500):
                yield from (each for each in messages if (each.offset() or 0) < ends[each.partition() or 0])
                last_message = time.monotonic()


def open_codec(settings: Settings) -> Codec:
    """A codec that looks up unknown writer schemas in the registry, or in the `schemas` topic."""
    registry = SchemaRegistry(settings.schema_registry) if settings.schema_registry else None

    def find_schema(fingerprint: str) -> str | None:
        with suppress(AccessDenied):  # then only this event is unreadable, and the reader continues
            for message in read_stored(settings, "schemas"):
                if message.key() == fingerprint.encode():
                    with suppress(UnreadableEvent):
                        announced = Codec(registry).decode("schemas", message.value())
                        assert isinstance(announced, WriterSchema)
                        return announced.schema
        return None

    return Codec(registry, find_schema)


class EventDecoder:
    """Decodes one run's messages and fetches their blobs. An unreadable one is counted and skipped with a warning."""

    def __init__(self, topic: str, run_id: str | None, settings: Settings | None) -> None:
        self.settings = settings or Settings.load()
        try:
            self.topic = find_topic(topic)
        except ValueError as error:
            raise TrainwireError(str(error)) from None
        self.unreadable = 0
        self.run_id = run_id
        self.codec = open_codec(self.settings)
        self._blobs = BlobStore(settings=self.settings)
        self._is_keyed_by_run = self.topic.event.key is Event.key
        self._run = None if run_id is None else run_id.encode(errors="replace")

    def run_of(self, message: Message) -> bytes | None:
        """The id of a message's run, decoding as little as possible. None if the message is unreadable."""
        with suppress(UnreadableEvent):
            run = self._evident_run(message)
            return self._decode(message).run_id.encode(errors="replace") if run is None else run
        return None

    def decode(self, message: Message) -> Event | None:
        if self._run is not None and self._evident_run(message) not in (self._run, None):
            return None
        try:
            event = self._decode(message)
            return unpack(event, self._blobs, self.codec) if self.run_id in (None, event.run_id) else None
        except UnreadableEvent as error:
            place = f"{message.topic()}, partition {message.partition()}, offset {message.offset()}"
            warn(f"skipped an unreadable event ({place}): {error}")
            self.unreadable += 1
            return None

    def _evident_run(self, message: Message) -> bytes | None:
        key = message.key() if self._is_keyed_by_run else None
        return leading_run_id(self.topic.name, message.value()) if key is None else key

    def _decode(self, message: Message) -> Event:
        try:
            return self.codec.decode(self.topic.name, message.value())
        except RegistryError as error:
            raise TrainwireError(str(error)) from error


def subscribe(
    topic: str,
    *,
    group: str | None = None,
    run_id: str | None = None,
    timeout: float | None = None,
    settings: Settings | None = None,
) -> Generator[Any, None, None]:
    """Yield events as they arrive, at least once, until `timeout` seconds pass without one.

    The members of a group share the events, and resume at the group's offsets. An event counts as
    handled when the next is requested. A new group, and a reader without one, start from the earliest.
    """
    if group == "":
        raise TrainwireError("the group's name is empty: name it, or leave `group` out")
    decoder = EventDecoder(topic, run_id, settings)
    if not _topic_exists(decoder):
        ensure_topic(decoder.settings, decoder.topic.name)
    events = _follow(decoder, group, math.inf if timeout is None else timeout)
    return events if group else _deduplicate(events, MAX_SEEN_IDS)


def replay(
    topic: str, *, run_id: str | None = None, follow: bool = False, settings: Settings | None = None
) -> Generator[Any, None, None]:
    """Yield every stored event once, in order for each key. With `follow`, new events come after them."""
    if follow:
        return subscribe(topic, run_id=run_id, settings=settings)
    decoder = EventDecoder(topic, run_id, settings)
    _topic_exists(decoder)
    messages = read_stored(decoder.settings, decoder.topic.name, run_id=run_id)
    return _deduplicate((event for message in messages if (event := decoder.decode(message))), math.inf)


def _topic_exists(decoder: EventDecoder) -> bool:
    """Called before the generator is returned, so that a connection error is raised at the call."""
    with closing(TopicConsumer(decoder.settings, decoder.topic)) as consumer:
        return bool(consumer.partitions(CONNECT_TIMEOUT))


def _follow(decoder: EventDecoder, group: str | None, timeout: float) -> Generator[Event, None, None]:
    # The timeout runs only once partitions are assigned and read to their end: a slow start is not an empty topic.
    last_event = math.inf

    def restart_timeout(*_: object) -> None:
        nonlocal last_event
        last_event = time.monotonic()

    membership = {
        "group.id": group,
        "enable.auto.commit": True,
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 1000,
        "session.timeout.ms": 10_000,  # how long a killed member holds up its partitions
    }
    # Closing commits what was handled and leaves the group, so that the other members take over at once.
    config = LONG_POLL | (membership if group else {})
    with closing(TopicConsumer(decoder.settings, decoder.topic, config, decoder.run_id)) as consumer:
        if group:
            consumer.client.subscribe([consumer.name], on_assign=restart_timeout)
        elif wait_until(lambda: consumer.partitions(CONNECT_TIMEOUT), CONNECT_TIMEOUT):  # a new topic takes a moment
            consumer.look_up_spans()
            consumer.assign(dict.fromkeys(consumer.partitions(CONNECT_TIMEOUT), OFFSET_BEGINNING))
            restart_timeout()
        else:
            raise TrainwireError(f"Kafka at {consumer.settings.brokers} does not show the topic {consumer.name}")
        last_check, is_unavailable = time.monotonic(), False
        while True:
            for message in consumer.fetch(1):
                last_check = time.monotonic()
                if event := decoder.decode(message):
                    yield event
                    restart_timeout()
                if group:
                    with suppress(KafkaException):  # the partition has moved; its new reader repeats this event
                        consumer.client.store_offsets(message)
            now = time.monotonic()
            if now - last_event > timeout and consumer.at_end >= {p.partition for p in consumer.client.assignment()}:
                consumer.partitions(CONNECT_TIMEOUT)  # an unavailable broker must not look like an empty topic
                return
            if now - last_check > TIMEOUT:
                try:
                    consumer.partitions(CONNECT_TIMEOUT)
                    is_unavailable = False
                except BrokerUnavailable as error:
                    if timeout < math.inf:
                        raise
                    if not is_unavailable:
                        warn(f"{error}; waiting for it")
                    is_unavailable = True
                last_check = time.monotonic()


def _deduplicate(events: Generator[Event, None, None], max_ids: float) -> Generator[Event, None, None]:
    recent: set[str] = set()
    older: set[str] = set()
    spans: dict[tuple[str, str], range] = {}
    with closing(events):
        for event in events:
            if (identity := event.id) not in recent and identity not in older:
                if len(recent) >= max_ids:
                    recent, older, spans = set(), recent, {}
                recent.add(identity)
                yield from _new_lines(event, spans) if isinstance(event, LogChunk) else [event]


def _new_lines(chunk: LogChunk, spans: dict[tuple[str, str], range]) -> list[LogChunk]:
    """Lines that are sent again may be cut into other chunks. `spans` has each stream's last lines with no gap."""
    key, end = (chunk.run_id, chunk.stream), chunk.first_line + len(chunk.lines)
    known = spans.get(key, range(0))
    is_joined = known.start <= chunk.first_line <= known.stop
    spans[key] = range(known.start, max(known.stop, end)) if is_joined else range(chunk.first_line, end)
    if chunk.first_line not in known or not chunk.lines:
        return [chunk]
    lines = chunk.lines[known.stop - chunk.first_line :]
    return [replace(chunk, first_line=known.stop, lines=lines)] if lines or chunk.last else []


@dataclass(frozen=True)
class Received:
    """An event and its position in the topic."""

    event: Any
    partition: int
    offset: int
    ts: float = 0.0  # when the broker stored this delivery


class BatchReader:
    """Reads all partitions of a topic from `offsets`, or from the earliest, or `from_end`. It has no group.

    An event that was sent twice is read twice, with the same `id`.
    """

    def __init__(
        self,
        topic: str,
        *,
        run_id: str | None = None,
        offsets: Mapping[int, int] | None = None,
        from_end: bool = False,
        settings: Settings | None = None,
        find_spans: FindSpans | None = None,
    ) -> None:
        self._decoder = EventDecoder(topic, run_id, settings)
        self._settings, self._name = self._decoder.settings, self._decoder.topic.kafka_name
        self._last_response = time.monotonic()
        self.expired = 0  # offsets, of any run, that retention deleted before they were read
        self._consumer = TopicConsumer(self._settings, self._decoder.topic, LONG_POLL, run_id, find_spans)
        # A second connection: on the first, a metadata request would wait behind the long poll.
        self._metadata = connect(Consumer, consumer_config(self._settings))
        try:
            self.seek(offsets or (self.end_offsets() if from_end else {}))
        except BaseException:
            self.close()
            raise

    @property
    def offsets(self) -> dict[int, int]:
        """For each partition, the offset after all that `poll` has returned or skipped."""
        return dict(self._consumer.offsets)

    @property
    def unreadable(self) -> int:
        """How many events were skipped, each with a warning, because they cannot be decoded."""
        return self._decoder.unreadable

    def end_offsets(self) -> dict[int, int]:
        """Where the next events will be written. `seek` there to read only what is new."""
        with suppress(KafkaException):  # `_watermarks` retries, and reports the cause
            if self.offsets:
                return edge_offsets(self._metadata, self._name, list(self.offsets), OFFSET_END)
        return {number: high for number, (_, high) in self._watermarks().items()}

    def seek(self, offsets: Mapping[int, int]) -> None:
        """A partition that is left out starts from its earliest. Keys may be text, as JSON leaves them."""
        wanted = {int(number): offset for number, offset in offsets.items()}
        marks = self._watermarks()
        for number, offset in wanted.items():
            low, high = marks.get(number, (0, 0))
            if offset > high:
                raise TrainwireError(
                    f"partition {number} of {self._name} ends at {high}, before the saved offset {offset}: "
                    "the offsets come from another cluster, or the topic has been deleted since"
                )
            if offset < low:
                self.expired += low - offset
                warn(f"{low - offset} events of {self._name}, partition {number}, expired before they were read")
        self._consumer.partitions(TIMEOUT)  # without the leaders' addresses, the first fetch would wait half a second
        starts = {number: max(low, wanted.get(number, low)) for number, (low, _) in marks.items()}
        if any(starts[number] < high for number, (_, high) in marks.items()):
            self._consumer.look_up_spans()
        self._consumer.assign(starts)

    def poll(self, max_events: int = 500, timeout: float = 1.0) -> list[Received]:
        """What has arrived, as soon as there is anything; an empty list after `timeout` seconds.

        Raises if the broker is unavailable. After an error, the next call resumes at `offsets`.
        """
        deadline = time.monotonic() + timeout
        while True:
            start = self.offsets
            try:
                messages = self._consumer.fetch(max_events, min(0.1, max(0.0, deadline - time.monotonic())))
                decoded = ((self._decoder.decode(message), message) for message in messages)
                batch = [
                    Received(event, m.partition() or 0, m.offset() or 0, m.timestamp()[1] / 1000)
                    for event, m in decoded
                    if event
                ]
            except BaseException:
                self._consumer.assign(start)
                raise
            if messages:
                self._last_response = time.monotonic()
            elif time.monotonic() - self._last_response > TIMEOUT:
                self._watermarks()  # an unavailable broker must not look like an empty topic
            if batch or time.monotonic() >= deadline:
                return batch

    def drain(self, max_events: int | None = None) -> list[Received]:
        """Read to the present end of the topic, and perhaps a little more. Empty only if nothing is left."""
        start, ends = self.offsets, self.end_offsets()
        events: list[Received] = []
        try:
            while len(events) != max_events and any(offset < ends[n] for n, offset in self.offsets.items()):
                events += self.poll(500 if max_events is None else max_events - len(events), timeout=0.005)
        except TrainwireError:
            self._consumer.assign(start)
            raise
        return events

    def close(self) -> None:
        self._consumer.close()
        self._metadata.close()

    def __enter__(self) -> BatchReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _watermarks(self) -> dict[int, tuple[int, int]]:
        """Creates the topic if it is missing."""
        cause: object = f"it does not show the topic {self._name}"
        created = False
        for _ in attempts(TIMEOUT, 0.1):
            try:
                if known := self._metadata.list_topics(self._name, timeout=TIMEOUT).topics[self._name].partitions:
                    marks = watermarks(self._metadata, self._name, list(known))
                    self._last_response = time.monotonic()
                    return marks
                if not created:
                    ensure_topic(self._settings, self._decoder.topic.name)
                    created = True
            except KafkaException as error:  # a new partition takes a moment to elect its leader
                cause = error
        raise BrokerUnavailable(self._settings, cause)
