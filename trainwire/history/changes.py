"""How two runs differ, likeliest cause of the second one's failure first. Pure.

A change scores by what its kind of setting can do, by its size on that setting's own scale, and by what the failure
names. What nearly always differs, such as a seed or an output folder, comes last.
"""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from trainwire.history.curves import Parting
from trainwire.history.facts import Failure, RunFacts, Value
from trainwire.history.job_settings import parse_value
from trainwire.schemas.plain import plain

Kind = Literal["setting", "environment", "package", "code", "hardware"]

ROUTINE = 0.05  # at most this, a change is one that nearly always differs, or does nothing
PLAUSIBLE = 0.3  # from this, it can explain the failure
NAMED = 1.0  # what it gains if the error names it
MAX_CODE = 160  # characters


@dataclass(frozen=True)
class Change:
    """One difference. A side that lacks the thing has None."""

    kind: Kind
    name: str
    good: Value
    bad: Value
    score: float = 0.0
    is_quoted: bool = False  # the error has its new value


class _Family(NamedTuple):
    """Settings that do the same job. Each pair is how harmful a rise is, and a fall, from 0 to 1."""

    names: str
    unstable: tuple[float, float] = (0.15, 0.15)  # for a run that diverges
    flat: tuple[float, float] = (0.2, 0.2)  # that learns less
    memory: tuple[float, float] = (0.05, 0.05)
    slow: tuple[float, float] = (0.1, 0.1)
    is_near_one: bool = False  # its scale is 1 / (1 - value): 0.9 to 0.999 is a hundredfold


_FAMILIES = (
    _Family(r"warm_?up\w*", (0.1, 0.7), (0.5, 0.15)),
    _Family(r"momentum|beta_?[12]|betas|ema_decay|polyak|rho", (1, 0.25), (0.7, 0.3), is_near_one=True),
    _Family(r"gamma|discount\w*", (0.7, 0.4), (0.4, 1), is_near_one=True),
    _Family(r"gae_lambda|lam|lambda", (0.3, 0.3), (0.2, 0.5), is_near_one=True),
    _Family(r"lr|learning_rate\w*|step_size|eta0?", (1, 0.05), (0.8, 0.9)),
    _Family(r"max_grad_norm|grad\w*_clip\w*|clip_grad\w*|max_norm", (0.7, 0.05), (0.2, 0.5)),
    _Family(r"clip\w*|target_kl", (0.8, 0.1), (0.5, 0.7)),
    _Family(r"ent(?:ropy)?_coef+|kl_coef+|kl_loss_coef|beta", (0.3, 0.6), (0.7, 0.3)),
    _Family(r"weight_decay|wd|l[12]\w*|alpha|dropout\w*|label_smoothing|noise\w*", (0.3, 0.2), (0.7, 0.1)),
    _Family(r"eps|epsilon", (0.1, 0.6), (0.5, 0.2)),
    _Family(r"\w*(?:scale|std|gain|coef+|temperature|tau)|init\w*", (0.7, 0.5), (0.6, 0.6)),
    _Family(r"fp16|bf16|amp|half|dtype|precision|tf32\w*", (1, 1), (0.4, 0.4), (0.6, 0.6), (0.5, 0.5)),
    _Family(r"norm\w*|standardi[sz]e\w*|optim\w*|loss\w*|reward\w*|shuffle|freeze\w*", (0.8, 0.8), (0.8, 0.8)),
    _Family(r"checkpointing|offload\w*|zero_stage|alloc_conf|memory\w*", memory=(0.8, 0.8), slow=(0.6, 0.6)),
    _Family(r"batch\w*|bs|bsz|minibatch\w*", (0.05, 0.35), (0.25, 0.2), (1, 0), (0.3, 0.5)),
    _Family(r"buffer\w*|capacity|\w*len|length|tokens|block_size|generations|resolution", memory=(1, 0), slow=(0.6, 0)),
    _Family(r"hidden\w*|width|depth|layers?|dim|embd|heads?|rank|net_arch", (0.25, 0.1), (0.15, 0.35), (0.8, 0)),
    _Family(r"workers|envs|threads|procs?|jobs|world_size", (0.08, 0.08), (0.1, 0.1), (0.6, 0.1), (0.9, 0.9)),
    _Family(r"n_epochs|(?:ppo|update)_epochs|gradient_steps", (0.5, 0.05), (0.3, 0.4), slow=(0.5, 0)),
    _Family(r"epochs?|steps|timesteps|iters?|iterations|episodes|updates", (0.15, 0.06), (0.06, 0.4), (0.3, 0)),
    _Family(r"model\w*|data\w*|env|env_id|task|checkpoint|ckpt|resume\w*", (0.6, 0.6), (0.6, 0.6), (0.7, 0.7)),
)
_OTHER = _Family("", (0.4, 0.4), (0.4, 0.4), (0.3, 0.3), (0.3, 0.3))
_ROUTINE = re.compile(
    r"(?:^|_)(?:\w*seed|random_state|(?:run|exp|experiment|job|trial)_?(?:name|id|dir)?$|tags?|notes?|comment|project"
    r"|entity|group$|out|output\w*|outdir|logdir|logs?|logging|verbos\w+|quiet|print\w*|progress\w*|tqdm|port|wandb"
    r"|tensorboard|report\w*|track|save\w*|(?:eval|checkpoint|ckpt)_(?:every|freq\w*|interval|steps|dir)|timestamp"
    r"|nccl_debug|cache_dir)(?:_|$)|^name$"
)
_FLAT = ("", "no-learning-signal", "labels-masked")
_SLOW = ("throughput-drop", "cpu-bottleneck", "io-bottleneck")
_FULL = re.compile(r"oom|memory|too-large|too-small|fragmentation|shm|store-full")
# A change to the job seldom causes these, unless the error names it.
_EXTERNAL = re.compile(r"preempted|hardware|network|node-lost|hub-access|tracker|disk-full|port-in-use|rendezvous")
_SKEW = re.compile(r"version|dependency|import|binary|api-mismatch|extension|weights-only")
_NUMERICAL = re.compile(r"torch|jax\w*|numpy|scipy|transformers|trl|verl|vllm|peft|accelerate|deepspeed|gym\w*|mujoco")
_MODULES = {"scikit-learn": "sklearn", "pillow": "pil", "pyyaml": "yaml", "opencv-python": "cv2"}

_IMPORTS = re.compile(r"(?m)^[ \t]*(?:from \w+|import [\w., ]+)")
_TOKEN = re.compile(r"""[A-Za-z_]\w*|\d[\d_]*\.?\d*(?:[eE][-+]?\d+)?|"[^"\n]*"|'[^'\n]*'|#.*|\S""")
_WORD = re.compile(r"[a-z_]\w*|\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_REPORTS = re.compile(
    r"(?:if .*: *)?(?:print|echo|(?:log\w*|writer|wandb|tqdm|pbar|plt|warnings)\.\w+)\b|['\"]|import "
)
_LEARNS = re.compile(
    r"loss|grad|backward|optim|\bopt\b|step\(|detach|reward|advantage|\badv|return|norm|std|mean|sum\(|log|exp\(|clip"
    r"|clamp|softmax|label|target|mask|shuffle|perm|done|scal|sqrt|\.(?:train|eval)\("
)
_COMMON_WORDS = {"self", "for", "not", "and", "the", "none", "true", "false", "return", "with", "torch", "size", "args"}


def changes(good: RunFacts, bad: RunFacts, failure: Failure | None = None) -> list[Change]:
    """With no `failure`, the bad run is taken to have learned less."""
    clues = _Clues(failure or Failure())
    found = [*_settings(good, bad, clues), *_code(good, bad, clues), *_packages(good, bad, clues)]
    found += _hardware(good, bad, clues)
    return sorted((replace(c, score=round(c.score, 3)) for c in found), key=lambda change: -change.score)


def used_packages(facts: RunFacts) -> dict[str, str]:
    """Those that the job's own code imports, and those that do the arithmetic of most jobs."""
    imported = {
        word for line in _IMPORTS.findall("\n".join(facts.sources.values())) for word in _WORD.findall(line.lower())
    }
    return {n: v for n, v in facts.packages.items() if _module(n) in imported or _NUMERICAL.fullmatch(n)}


def _module(package: str) -> str:
    return _MODULES.get(package, package.replace("-", "_"))


def is_routine(name: str) -> bool:
    """Whether a setting differs between most runs, with no effect on how they end."""
    return bool(_ROUTINE.search(_plain(name)))


@dataclass(frozen=True)
class _Clues:
    failure: Failure

    @cached_property
    def effect(self) -> str:
        """The field of `_Family` that applies, or "error", or "external"."""
        fault = self.failure.fault
        if fault in _FLAT and not self.failure.error:
            return "flat"
        if self.failure.category == "stability":
            return "unstable"
        if _EXTERNAL.search(fault):
            return "external"
        return "slow" if fault in _SLOW else "memory" if _FULL.search(fault) else "error"

    @cached_property
    def message(self) -> str:
        return "\n".join([self.failure.error, *self.failure.causes]).lower()

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.message))

    @cached_property
    def line_words(self) -> set[str]:
        """Of the line that failed."""
        return {word for frame in self.failure.frames[-1:] for word in _WORD.findall(frame.partition(" ")[2].lower())}

    def quotes(self, value: Value) -> bool:
        """Small numbers are in every message."""
        if value is None or isinstance(value, bool) or value in (0, 1, 2):
            return False
        text = f"{value:.12g}" if isinstance(value, float) else str(value).lower()
        return len(text) > 1 and bool(re.search(rf"(?<![a-wyz\d._]){re.escape(text)}(?![a-wyz\d_]|\.\d)", self.message))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower())


def _differing(good: Mapping[str, Value], bad: Mapping[str, Value]) -> Iterator[tuple[str, Value, Value]]:
    return ((name, good.get(name), bad.get(name)) for name in {**good, **bad} if good.get(name) != bad.get(name))


def _settings(good: RunFacts, bad: RunFacts, clues: _Clues) -> Iterator[Change]:
    # A log may show no settings. A recorded command that has none ran with its defaults.
    if all(facts.settings or facts.command for facts in (good, bad)):
        differing = list(_differing(good.settings, bad.settings))
        for name, old, new in differing:
            change = _scored(Change("setting", name, old, new), clues)
            # The settings in a config file say more than its name does.
            is_file = str(new).endswith((".yaml", ".yml", ".toml", ".json")) and re.search(r"conf|cfg|^arg|^c$", name)
            yield replace(change, score=ROUTINE) if is_file and len(differing) > 1 and not change.is_quoted else change
    if good.executable and bad.executable:
        for name, old, new in _differing(good.environment, bad.environment):
            yield _scored(Change("environment", name, old, new), clues)


def _scored(change: Change, clues: _Clues) -> Change:
    old, new = (parse_value(v) if isinstance(v, str) else v for v in (change.good, change.bad))
    name = _plain(change.name.rpartition(".")[2])
    is_named = len(name) > 1 and name in clues.words
    is_quoted = clues.effect != "unstable" and clues.quotes(new)
    if is_routine(change.name) and not (is_named or (is_quoted and isinstance(new, str))):
        return replace(change, score=ROUTINE / 2)
    family = next((f for f in _FAMILIES if re.search(rf"(?:^|_)(?:{f.names})(?:_|$)", name)), _OTHER)
    size, direction = _size(old, new, family)
    if clues.effect in ("error", "external"):
        # A rate or a coefficient changes what is learned, and seldom raises an error.
        weight = 0.1 if clues.effect == "external" or isinstance(new, float) else 0.5
        size = 0.8  # a size that is off by one breaks as surely as one that is doubled
    else:
        rise, fall = getattr(family, clues.effect)
        weight = max(rise, fall) if direction == 0 else rise if direction > 0 else fall
    score = ROUTINE + 0.01 + weight * size
    score += NAMED * is_named + NAMED * is_quoted + 0.3 * (clues.effect == "error" and clues.quotes(old))
    score += 0.3 * (clues.effect == "error" and type(new) is int and 2 < new < 10 and str(new) in clues.words)
    # An index is out of range when a count has shrunk.
    score += 0.3 * (type(new) is int and direction < 0 and bool(re.search(r"out of (?:range|bounds)", clues.message)))
    score += 0.4 * (clues.effect in ("error", "memory") and name in clues.line_words)
    score += 0.15 * size * bool(len(name) > 3 and re.search(rf"\b{re.escape(name)}\b", clues.failure.advice.lower()))
    return replace(change, score=score, is_quoted=is_quoted)


def _size(old: Value, new: Value, family: _Family) -> tuple[float, int]:
    """From 0 to 1.5, where a tenfold change is 1; and whether it rose or fell."""
    if isinstance(old, bool | str | None) or isinstance(new, bool | str | None):
        return 0.8, 0
    direction = 1 if new > old else -1
    if family.is_near_one and 0 <= old <= 1 and 0 <= new <= 1:
        old, new = max(1 - old, 1e-4), max(1 - new, 1e-4)
    if old * new <= 0:
        return (1.5, 0) if old * new else (0.8, direction)
    decades = abs(math.log10(abs(new)) - math.log10(abs(old)))
    return min(decades**0.7, 1 + decades / 8, 1.5), direction


def _packages(good: RunFacts, bad: RunFacts, clues: _Clues) -> Iterator[Change]:
    is_skew = bool(_SKEW.search(clues.failure.fault) or re.match(r"(?:import|modulenotfound)error", clues.message))
    if good.python and bad.python and good.python != bad.python:
        is_minor = good.python.split(".")[:2] != bad.python.split(".")[:2]
        yield Change("package", "python", good.python, bad.python, 0.35 + 0.3 * is_skew if is_minor else 0.1)
    used, libraries = used_packages(good) | used_packages(bad), [name.lower() for name in clues.failure.libraries]
    for name, old, new in _differing(good.packages, bad.packages):
        if None in (old, new) and not (good.executable and bad.executable):  # a log shows only some
            continue
        module = _module(name)
        is_used = module in libraries or name in used
        parts = [re.findall(r"\d+", str(version))[:2] for version in (old, new)]
        size = 1.0 if parts[0][:1] != parts[1][:1] else 0.7 if parts[0] != parts[1] else 0.3
        weight = (0.45 if is_used else 0.1) * (0.3 if clues.effect == "external" else 1)
        if clues.effect == "error":
            weight += 0.5 * (module in libraries[:1]) + 0.4 * (is_skew and is_used)
        is_named = clues.effect == "error" and (module in clues.words or name in clues.words)
        yield Change("package", name, old, new, weight * size + NAMED * is_named * (1 if is_skew else 0.3))


def _hardware(good: RunFacts, bad: RunFacts, clues: _Clues) -> Iterator[Change]:
    is_about_gpus = bool(re.search(r"gpu|cuda|device|nccl", f"{clues.failure.fault} {clues.message}"))
    for name, old, new in _differing(good.hardware, bad.hardware):
        if old is not None and new is not None:
            matters = clues.effect == "slow" or (is_about_gpus and name != "cpus")
            yield Change("hardware", name, old, new, 0.9 if matters else ROUTINE if name == "cpus" else 0.25)


def _code(good: RunFacts, bad: RunFacts, clues: _Clues) -> Iterator[Change]:
    pairs = {name: (good.sources[name], text) for name, text in bad.sources.items() if name in good.sources}
    if good.sources and bad.sources and (script := next(iter(bad.sources))) not in pairs:  # a copy under a new name
        pairs[script] = next(iter(good.sources.values())), bad.sources[script]
    edits = [edit for name, (old, new) in pairs.items() if old != new for edit in _edits(name, old, new, clues)]
    yield from edits
    if not (good.commit and bad.commit):
        return
    if good.commit != bad.commit:
        yield Change("code", "commit", good.commit[:10], bad.commit[:10], 0.1 if edits else 0.25)
        return
    compared = {PurePosixPath(name).name for name in pairs}
    compared |= {PurePosixPath(word.rpartition("=")[2]).name for word in bad.command}  # configs, as settings
    for name, old, new in _differing(good.uncommitted, bad.uncommitted):
        if (file := PurePosixPath(name).name) not in compared:
            is_in_traceback = any(f"{file}:" in frame for frame in clues.failure.frames)
            sides = (patch and _shortened(str(patch).splitlines()[1:]) for patch in (old, new))
            yield Change("code", f"{name} (uncommitted)", *sides, score=0.25 + 0.6 * is_in_traceback)  # type: ignore[misc,arg-type]


class _Line(NamedTuple):
    number: int
    text: str
    key: tuple[str, ...]  # its indentation and its tokens


def _lines(source: str) -> list[_Line]:
    """Without comments, docstrings and blank lines."""
    source = re.sub(r'(?ms)^[ \t]*""".*?"""', lambda found: "\n" * found[0].count("\n"), source)
    lines = []
    for number, text in enumerate(source.split("\n"), 1):
        found = [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")]
        if found:
            key = (text[: found[0].start()], *(token[0].replace("'", '"') for token in found))
            lines.append(_Line(number, text[: found[-1].end()].strip(), key))
    return lines


def _edits(file: str, old_source: str, new_source: str, clues: _Clues) -> Iterator[Change]:
    old, new = _lines(old_source), _lines(new_source)
    vocabularies = [{token for line in lines for token in line.key} for lines in (old, new)]
    matcher = SequenceMatcher(None, [line.key for line in old], [line.key for line in new])
    has_edits = False
    for tag, a, b, c, d in matcher.get_opcodes():
        if tag == "equal":
            continue
        has_edits = True
        # Lines that were changed one for one are separate edits, though they are neighbours.
        hunks = [([x], [y]) for x, y in zip(old[a:b], new[c:d], strict=True)] if b - a == d - c else None
        for before, after in hunks or [(old[a:b], new[c:d])]:
            number = after[0].number if after else new[min(c, len(new) - 1)].number if new else 1
            score = _edit_score(file, before, after, vocabularies, clues)
            texts = [_shortened([line.text for line in lines]) or None for lines in (before, after)]
            yield Change("code", f"{file}:{number}", texts[0], texts[1], score)
    if not has_edits:
        yield Change("code", f"{file} (comments and layout)", None, None)


def _edit_score(
    file: str, before: Sequence[_Line], after: Sequence[_Line], vocabularies: Sequence[set[str]], clues: _Clues
) -> float:
    old, new = ([token for line in lines for token in line.key] for lines in (before, after))
    places = [frame.partition(" ")[0] for frame in clues.failure.frames]
    hits = [f"/{place}".endswith(f"/{file}:{line.number}") for place in places for line in after]
    has_raised = any(hits[-len(after) :])
    swapped = [at for at in range(len(old)) if old[at] != new[at]] if len(old) == len(new) else []
    is_renaming = swapped and all(
        old[at].isidentifier() and new[at].isidentifier() and old[at - 1] != "."
        and old[at] not in vocabularies[1] and new[at] not in vocabularies[0]
        for at in swapped
    )  # fmt: skip
    fresh = {word for token in set(old) ^ set(new) for word in _WORD.findall(token.lower()) if len(word) > 1}
    is_named = clues.effect != "unstable" and bool(fresh & clues.words - _COMMON_WORDS)
    if not (has_raised and clues.effect == "error"):
        if is_renaming and not is_named:
            return ROUTINE / 2
        if all(_REPORTS.match(line.text) for line in (*before, *after)):
            return ROUTINE
    bonus = 0.0 if clues.effect in ("unstable", "external") else 0.8 if has_raised else 0.2 * any(hits)
    settings = [_setting_at(old, new, at) for at in swapped]
    if settings and all(settings):
        return max(_scored(change, clues).score for change in settings if change) + bonus
    if clues.effect == "external":
        return 0.1 + NAMED * is_named
    learns = clues.effect in ("unstable", "flat") and _LEARNS.search(
        " ".join(x.text for x in (*before, *after)).lower()
    )
    is_used_there = bool(after and clues.effect == "error" and after[0].key[1].lower() in clues.line_words)
    return (0.75 if learns else 0.45) + 0.7 * is_named + 0.3 * is_used_there + bonus


def _setting_at(old: Sequence[str], new: Sequence[str], at: int) -> Change | None:
    """An edit of the literal in `lr = 0.1`, `"lr": 0.1` or `add_argument("--lr", default=0.1)` is one of a setting."""
    values = [parse_value(tokens[at].strip('"')) for tokens in (old, new)]
    is_literal = all(not isinstance(v, str) or t[at].startswith('"') for v, t in zip(values, (old, new), strict=True))
    if not is_literal or at < 2 or new[at - 1] not in ("=", ":"):
        return None
    name = new[at - 4] if at >= 4 and new[at - 3] == ":" and new[at - 1] == "=" else new[at - 2]  # past a type
    if name == "default":
        name = next((token for token in reversed(new[:at]) if token.startswith('"--')), name)
    return Change("code", name.strip('"-'), values[0], values[1])


def _shortened(lines: Sequence[str]) -> str:
    text = "; ".join(lines)
    return text if len(text) <= MAX_CODE else f"{text[: MAX_CODE - 3]}..."


def differences(found: Sequence[Change], apart: Parting | None) -> list[dict[str, Any]]:
    """The `changes` of `diff --json`. Where the curves part comes last."""
    rows = [{"kind": c.kind, "name": c.name, "good": c.good, "bad": c.bad} for c in found]
    curves = [{"kind": "curve", **apart._asdict(), "step": round(apart.step)}] if apart else []
    return list(map(plain, [*rows, *curves]))


def shown(value: Value) -> str:
    return "unset" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value) or '""'


def describe(change: Change) -> str:
    """As a clause, such as "momentum went from 0.9 to 0.999"."""
    name, good, bad = change.name, change.good, change.bad
    if change.kind == "code" and name != "commit":
        if good and bad:
            return f"{name} went from `{good}` to `{bad}`"
        return f"{name} gained `{bad}`" if bad else f"{name} lost `{good}`" if good else f"{name} changed"
    if change.kind == "package" and None in (good, bad):
        return f"{name} {good} was removed" if bad is None else f"{name} {bad} was installed"
    return f"{name} went from {shown(good)} to {shown(bad)}"


def undo(change: Change) -> str:
    """What to do to take the change back."""
    name, good, bad = change.name, change.good, change.bad
    if change.kind == "package" and name != "python":
        command = f"pip install {name}=={good}" if good else f"pip uninstall {name}"
        return f"Go back to what the last good run had: `{command}`."
    if change.kind == "environment":
        command = f"unset {name}" if good is None else f"export {name}={shlex.quote(str(good))}"
        return f"Go back to what the last good run had: `{command}`."
    if change.kind == "setting":
        return f"Leave {name} unset, as in the last good run." if good is None else (
            f"Set {name} back to {shown(good)}, as in the last good run."
        )  # fmt: skip
    if change.kind != "code" or name == "commit":
        return f"Run it with {name} {shown(good)} again, as the last good run did."
    if name.endswith("(uncommitted)"):
        return f"Undo the edits to {name} since the last good run: `git diff` shows them."
    return f"Undo the edit at {name}: " + (f"put back `{good}`." if good else f"remove `{bad}`.")
