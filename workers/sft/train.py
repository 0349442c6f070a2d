"""`trainwire train sft` and `trainwire worker sft`: fine-tunes a language model on files, a replay or a stream."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.files import Kind, read_events
from trainwire.schemas import Sample, Trajectory
from trainwire.training.checkpoints import Checkpoint
from trainwire.training.devices import open_accelerator
from trainwire.training.language import causal_lm
from trainwire.training.language.conversations import BadExample
from trainwire.training.language.examples import ExampleEncoder, ExampleSettings, TokenSequence
from trainwire.training.settings import setting
from trainwire.training.sft import Epochs, ExampleSource, SFTSettings
from trainwire.workers.offline import ReplayDataset
from trainwire.workers.policies import PolicyPublisher
from trainwire.workers.reporting import Reporter
from trainwire.workers.sft.events import Rows, TrajectoryChoice, rows_of_events
from trainwire.workers.sft.stream import SampleStream, StreamSettings

MAX_HELD_OUT = 1000

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Tuning:
    base: causal_lm.ModelSettings
    eval_data: Path | None = setting(None, "a file of held-out examples")
    examples: ExampleSettings = field(default_factory=ExampleSettings)
    loop: SFTSettings = field(default_factory=SFTSettings)


@dataclass(frozen=True, kw_only=True)
class TrainSFTSettings(_Tuning):
    """The settings of `trainwire train sft`."""

    data: tuple[Path, ...] = setting((), "files of examples: JSONL, JSON, Parquet or CSV")
    from_run: str | None = setting(None, "replay this run's events, in place of --data")
    topic: Literal["samples", "trajectories"] | None = setting(
        None, "which of its events (default: its samples if they are examples, or else its trajectories)"
    )
    min_return: float | None = setting(None, "learn only from trajectories whose rewards add up to this or more")
    join_steps: bool = setting(False, "a trajectory's steps are one conversation, as for an agent that remembers them")
    epochs: int | None = setting(
        None, "passes over the examples (default: 1, or as many as --max-steps takes)", minimum=1
    )
    eval_fraction: float = setting(
        0.05, f"without --eval-data, hold out this share, up to {MAX_HELD_OUT} examples", minimum=0, maximum=0.5
    )

    def __post_init__(self) -> None:
        if bool(self.data) == (self.from_run is not None):
            raise TrainwireError("give the examples with one of --data FILE and --from-run RUN_ID")


@dataclass(frozen=True, kw_only=True)
class SFTWorkerSettings(_Tuning):
    """The settings of `trainwire worker sft`."""

    stream: StreamSettings = field(default_factory=StreamSettings)


def train(settings: TrainSFTSettings, reporter: Reporter) -> dict[str, Any]:
    tuner = _Tuner(settings, reporter, settings.min_return, settings.join_steps)
    if settings.from_run is not None:
        examples = _encode_run(tuner, settings, settings.from_run)
    else:
        examples = []
        for path in settings.data:
            examples += tuner.encode(from_file(path, tuner.choice), path)
    if not settings.eval_data:
        examples, tuner.held_out = _split(examples, settings.eval_fraction)
    sequences = [tokens for example in examples for tokens in example]
    source = Epochs(sequences, settings.epochs or (None if settings.loop.max_steps else 1), settings.loop.seed)
    return tuner.run(source, {"data": _digest(sequences)})


def work(settings: SFTWorkerSettings, reporter: Reporter) -> dict[str, Any]:
    tuner = _Tuner(settings, reporter)
    with SampleStream(reporter.run_id, tuner.encoder.encode, settings.stream) as stream:
        publisher = PolicyPublisher(reporter.run_id, reporter.output, settings.loop.keep_checkpoints)

        def publish(checkpoint: Checkpoint) -> None:
            reporter.confirm_lease()
            stream.with_retry(lambda: publisher.publish(checkpoint))

        result = tuner.run(stream, {"run_id": reporter.run_id}, publish, stream.counts)
    result["metrics"] |= stream.counts()
    return result


class _Tuner:
    """The weights are loaded last, so that a mistake in the data or the settings costs no download."""

    def __init__(
        self, settings: _Tuning, reporter: Reporter, min_return: float | None = None, join_steps: bool = False
    ) -> None:
        self._settings, self._reporter = settings, reporter
        causal_lm.check_replaceable(reporter.output)
        open_accelerator(settings.loop.devices)  # joins the ranks, and reports a missing device early
        self._tokenizer, config = causal_lm.load_tokenizer(settings.base.model)
        positions = getattr(config, "max_position_embeddings", None)
        self.encoder = ExampleEncoder(self._tokenizer, settings.examples, config.vocab_size, positions)
        decode = partial(self._tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        self.choice = TrajectoryChoice(settings.base.model, min_return, join_steps, decode)
        path = settings.eval_data
        self.held_out = self.encode(from_file(path, replace(self.choice, min_return=None)), path) if path else []

    def encode(self, rows: Rows, origin: object) -> list[list[TokenSequence]]:
        examples, too_long = [], self.encoder.too_long
        for place, row in rows:
            try:
                examples.append(self.encoder.encode(row))
            except BadExample as error:
                raise TrainwireError(f"{place}: {error}") from error
        if not examples:
            raise TrainwireError(f"there are no examples in {origin}")
        if cut := self.encoder.too_long - too_long:
            message = "%d of the %d examples in %s are over %d tokens: their prompts are shortened, or they are split"
            _log.info(message, cut, len(examples), origin, self.encoder.max_length)
        return examples

    def run(
        self,
        source: ExampleSource,
        identity: dict[str, str],
        on_checkpoint: Callable[[Checkpoint], None] = lambda checkpoint: None,
        counts: Callable[[], dict[str, int]] = dict,
    ) -> dict[str, Any]:
        base, reporter = self._settings.base, self._reporter
        written, metrics = causal_lm.fine_tune(
            base,
            self._tokenizer,
            source,
            self._settings.loop,
            reporter.output,
            held_out=[tokens for example in self.held_out for tokens in example],
            identity={"model": base.model, "lora_rank": base.lora_rank, "lora_alpha": base.lora_alpha, **identity},
            report=lambda values, step: reporter.log({**values, **counts()}, step),
            on_start=lambda step, total: reporter.progress(total, done=step),
            on_checkpoint=on_checkpoint,
            offer_controls=reporter.run.controls,
        )
        return {"checkpoint": written.pop("model", None), **written, "metrics": metrics}


def _encode_run(tuner: _Tuner, settings: TrainSFTSettings, run_id: str) -> list[list[TokenSequence]]:
    topic = settings.topic or ("trajectories" if settings.min_return is not None or settings.join_steps else "samples")
    rows = from_replay(topic, run_id, tuner.choice)
    if settings.topic is None and topic == "samples":
        first = list(islice(rows, 1))
        rows = chain(first, rows)
        # An agent's samples are tasks, with no answer to learn.
        if not (first and tuner.encoder.is_example(first[0][1])):
            played = from_replay("trajectories", run_id, tuner.choice)
            if first := list(islice(played, 1)):
                topic, rows = "trajectories", chain(first, played)
    _log.info("learning from the %s of %s", topic, run_id)
    return tuner.encode(rows, f"the {topic} of the run {run_id!r}")


def _split(
    examples: list[list[TokenSequence]], fraction: float
) -> tuple[list[list[TokenSequence]], list[list[TokenSequence]]]:
    """By content, so that no copy of a held-out example is trained on, and every seed is evaluated on the same ones."""
    digests = [_digest(example) for example in examples]
    distinct = sorted(set(digests))
    held = set(distinct[: min(math.floor(len(distinct) * fraction), MAX_HELD_OUT)])
    pairs = list(zip(digests, examples, strict=True))
    return [one for digest, one in pairs if digest not in held], [one for digest, one in pairs if digest in held]


def _digest(sequences: Sequence[TokenSequence]) -> str:
    digest = hashlib.sha256()
    for tokens in sequences:
        digest.update(tokens.ids.tobytes() + tokens.mask.tobytes())
    return digest.hexdigest()[:16]


def from_file(path: Path, choice: TrajectoryChoice) -> Rows:
    rows = read_rows(path)
    if (first := next(rows, None)) is None:
        return
    if topic := _exported_topic(first[1]):
        yield from rows_of_events(read_events(path, topic), f"{path}, ", choice)
    elif choice.min_return is not None:
        raise TrainwireError(f"--min-return chooses among trajectories, and {path} holds none")
    elif ".parquet" in path.suffixes:
        yield from ((place, _without_nulls(row)) for place, row in chain([first], rows))
    else:
        yield from chain([first], rows)


def from_replay(topic: Kind, run_id: str, choice: TrajectoryChoice) -> Rows:
    replay = ReplayDataset(topic, run_id=run_id, transform=None)
    return rows_of_events((replay[index] for index in range(len(replay))), "", choice)


def _exported_topic(row: Mapping[str, Any]) -> Kind | None:
    def fits(kind: type[Sample | Trajectory]) -> bool:
        return row.keys() <= {"format", *(field.name for field in fields(kind))}

    if "payload" in row and fits(Sample):
        return "samples"
    return "trajectories" if row.keys() & {"steps", "columns"} and fits(Trajectory) else None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all, so one tool's call would get every other tool's arguments."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
