"""Puts a ranked diagnosis in this run's own terms: its `summary`, the `fix` to try first, and its `location`.

The fix comes from the first of these that has one: the facts about libraries' releases, the catalogue's `answers` for
the fault, what the error's own message advises, and the fault's first action that fits the run.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import PurePosixPath
from typing import NamedTuple

from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.frameworks import fits, traits_in
from trainwire.diagnosis.logs.failed_ranks import rank_in
from trainwire.diagnosis.logs.patterns import any_match, captures
from trainwire.diagnosis.model import (
    BAD_BATCH,
    INTERNAL_ERROR,
    LIBRARY_FACTS,
    MISMATCH,
    PHRASE_SPREADS,
    PLACEHOLDER,
    RANKS_WAIT_APART,
    STOPPED,
    AnswerRule,
)
from trainwire.diagnosis.ranks import Verdict, verdicts
from trainwire.diagnosis.similarity import is_plain_bug
from trainwire.diagnosis.tracebacks import IMPORT, library_of, own_frame, phase_of, without_attribute_lookup
from trainwire.history.facts import Failure, GoodRun, RunFacts
from trainwire.redact import redact
from trainwire.schemas import Diagnosis, ErrorRecord, Example, Location, RankedFault, StackFrame, Symptom
from trainwire.schemas.events import FAILED, derive_id

MAX_SUMMARY, MAX_FIX = 500, 400  # characters
MAX_VALUE = 120  # characters of a captured value
MIN_VALUES = 3  # of one metric; with fewer, no trend can be judged
MAX_NAMED = 5
MIN_LIKENESS = 0.75  # of two spellings, from which one is taken for a slip of the other

_LOW_LEVEL = ("python", "torch", "numpy", "jax", "tensorflow", "triton", "flash_attn", "ray")
_SENTENCE_END = re.compile(r"(?<=[\w)`'\"][.!?])(?<!e\.g\.)(?<!i\.e\.) +(?=[A-Z`])")
_ADVISES = re.compile(
    r"^(?:please |either |try |use |set |remove |convert |pass |install |upgrade |run |call |add "
    r"|make sure|ensure |consider |did you mean"
    r"|to (?:fix|avoid|use|enable|resolve)|you (?:can|should|must|need|may|might|have to))"
    r"|[,;:] (?:please|try|use|set|consider) |pip install|conda install|\b(?:instead|as a replacement)\b",
    re.IGNORECASE,
)
_NO_ADVICE = re.compile(
    r"(?i)report (?:a|this)|file (?:an? )?(?:issue|bug)|open an issue|try again later|(?:see|check|refer to) "
    r"(?:the )?(?:logs?|doc|above|root cause|error|http)|HYDRA_FULL_ERROR|to enable traceback"
    r"|\b(?:got|found|received)\b.*\binstead\b"
)
_REFERS_BACK = re.compile(r"(?i)^(?:\S+ ){1,4}(?:it|them|one|both|this value)\b|^did you mean")
_NAMES_SOMETHING = re.compile(r"[`'\"_]|--\w")
_UNTELLING = re.compile(r"^raise\b|\(\*args\b")  # the message again, or a call that is only passed on
_BOX = re.compile(r" ?[\u2500-\u257f][\u2500-\u257f ]*")
_SAYS_NOTHING = re.compile(r"Traceback \(most recent call last\):?|raise \w+")


class Coverage(NamedTuple):
    """What the readers saw, apart from symptoms."""

    checked: Mapping[str, int]  # how many values of each training metric
    interrupted_at: int | None = None  # the line of a KeyboardInterrupt


@dataclass(frozen=True)
class _Failure:
    """What the symptoms of the first fault say."""

    symptoms: Collection[str]
    error: ErrorRecord | None
    statement: str  # about a metric
    traits: Collection[str]
    ranks: Sequence[int] = ()
    examples: Sequence[Example] = ()
    verdict: Verdict | None = None  # from the ranks' stacks
    crash: ErrorRecord | None = None  # that ended the job later, if the fault has no error of its own

    @property
    def frames(self) -> Sequence[StackFrame]:
        return self.error.frames if self.error else ()

    @property
    def texts(self) -> list[str]:
        errors = [self.error.text, *reversed(self.error.causes)] if self.error else []
        return [*errors, self.statement] if self.statement else errors


def answer(
    diagnosis: Diagnosis,
    symptoms: Sequence[Symptom],
    catalogue: Catalogue,
    frameworks: Iterable[str] = (),
    coverage: Coverage | None = None,
    facts: RunFacts | None = None,
    last_good: GoodRun | None = None,
) -> Diagnosis:
    """`symptoms` are those that it was ranked from. The stack gives no `coverage`: it sees only symptoms.

    `facts` are what the job ran with. A change since `last_good` may take the place of the fix.
    """
    active = _active(diagnosis, symptoms)
    internal = " ".join(f"{item.text}." for each in active if each.name == INTERNAL_ERROR for item in each.evidence)
    if diagnosis.status not in FAILED:
        return _without_failure(diagnosis, internal, any(each.name == STOPPED for each in symptoms), coverage)
    top = diagnosis.faults[0] if diagnosis.status == "fault" else None
    facts = facts or RunFacts()
    failure = _failure(diagnosis, active, catalogue, frameworks)
    # A log that shows a GPU is right: the job's workers may be on other hosts.
    failure = replace(
        failure, traits={*failure.traits, *facts.traits - ({"cpu"} if "gpu" in failure.traits else set())}
    )
    faults = [_fitted(fault, failure.traits) for fault in diagnosis.faults]
    explanation, fix = _from_catalogue(catalogue.answers.get(top.id, ()), failure) if top else ("", "")
    if top and failure.error and any(r.fault == top.id and r.test == LIBRARY_FACTS for r in catalogue.rules.values()):
        explanation, fix = _with_library_facts(top.id, failure.error, facts.packages, explanation, fix)
    if top and top.id == MISMATCH and facts.settings:
        from trainwire.diagnosis.rollouts.mismatch import likely_cause  # most runs never need it

        explanation, fix = likely_cause(facts.settings, failure.statement) or (explanation, fix)
    if failure.error and facts.sources:
        from trainwire.diagnosis.versions.modules import shadowing_source  # a log alone never needs it

        if shadowed := shadowing_source(failure.error, facts.sources):
            explanation, fix = shadowed.summary, shadowed.fix
    message = catalogue.matcher.without_boilerplate(failure.error.text) if failure.error else ""
    # A library's own spelling is not the user's to correct.
    is_in_library = message.startswith(("NameError", "AttributeError")) and _raising_library(failure.frames)
    exact_fix = fix or _advice_in(message.partition(" Did you mean")[0] if is_in_library else message)
    fix = exact_fix or (_first_action(faults[0], failure.traits) if top else "")
    is_whole = bool(_SENTENCE_END.search(fix)) and fix == message.partition(": ")[2]
    summary = _summary(diagnosis, failure, explanation, message if is_whole else message.removesuffix(fix))
    frame, named, blamed = own_frame(failure.frames), _named(diagnosis, failure, catalogue), ""
    if failure.verdict:
        summary, fix = _sentence(failure.verdict.symptom.statement), failure.verdict.fix
        frame, exact_fix = failure.verdict.frame, failure.verdict.fix
    elif failure.error and failure.ranks and rank_in(failure.error.origin) not in (None, *failure.ranks):
        frame = None  # it is that of a rank that lost its peer
    if facts.script or facts.crash:
        from trainwire.diagnosis.run_facts import additions  # a log alone never needs it

        added, blamed, undo = additions(facts, last_good, named, frame, exact_fix)
        added = _cut(added, 3 * MAX_SUMMARY // 5)
        summary, fix = f"{_cut(summary, MAX_SUMMARY - len(added) - 1)} {added}".strip(), undo or fix
    return replace(
        diagnosis,
        faults=faults,
        summary=_cut(f"{_cut(summary, MAX_SUMMARY // 2)} {internal}" if internal else summary, MAX_SUMMARY),
        fix=_cut(fix, MAX_FIX) or None,
        signature=named.signature and derive_id(named.signature),
        blamed=blamed,
        location=Location(frame.file, frame.line, frame.function) if frame else None,
        ranks=sorted(failure.ranks),
        examples=list(failure.examples),
    )


def failure_of(diagnosis: Diagnosis, symptoms: Sequence[Symptom], catalogue: Catalogue) -> Failure | None:
    """What the failure names, for comparing its run with others."""
    if diagnosis.status not in FAILED:
        return None
    return _named(diagnosis, _failure(diagnosis, _active(diagnosis, symptoms), catalogue, ()), catalogue)


def failing_error(diagnosis: Diagnosis, symptoms: Sequence[Symptom], catalogue: Catalogue) -> ErrorRecord | None:
    """The error that the summary is about, or else the one that the fault ended in."""
    failure = _failure(diagnosis, _active(diagnosis, symptoms), catalogue, ())
    return failure.error or failure.crash


def _active(diagnosis: Diagnosis, symptoms: Sequence[Symptom]) -> list[Symptom]:
    return sorted((s for s in symptoms if s.id in diagnosis.symptom_ids), key=lambda s: (s.source, s.position, s.name))


def _named(diagnosis: Diagnosis, failure: _Failure, catalogue: Catalogue) -> Failure:
    fault = catalogue.faults.get(diagnosis.faults[0].id) if diagnosis.status == "fault" else None
    libraries = [library_of(frame.file) for frame in reversed(failure.frames)]
    remedies = fault.actions if fault else ()
    return Failure(
        fault=fault.id if fault else "",
        category=fault.category if fault else "",
        error=failure.error.text if failure.error else "",
        causes=failure.error.causes if failure.error else [],
        frames=[f"{f.file}:{f.line} {f.code}" for f in failure.frames if library_of(f.file) is None],
        libraries=[name for name in dict.fromkeys(libraries) if name and name != "python"],
        advice=" ".join(text for remedy in remedies for text in (remedy.text, *remedy.frameworks.values())),
    )


def _without_failure(diagnosis: Diagnosis, internal: str, is_stopped: bool, coverage: Coverage | None) -> Diagnosis:
    stop = "Stopped on request. " if is_stopped else ""
    if coverage and coverage.interrupted_at and not stop:
        stop = f"Stopped by Ctrl-C at line {coverage.interrupted_at}. "
    counts = sorted(coverage.checked.items() if coverage else (), key=lambda each: -each[1])
    names = ", ".join(f"{redact(name.strip())[-60:]} ({count:,})" for name, count in counts[:MAX_NAMED])
    names += f" and {len(counts) - MAX_NAMED} more" if len(counts) > MAX_NAMED else ""
    if internal:
        text = f"No failure was found, but not everything could be checked. {internal}"
    elif coverage is None:
        return replace(diagnosis, summary=f"{stop}No symptom remains.")
    elif not counts:
        text = f"{stop}No failure is shown, and no training either: no loss, reward or gradient norm."
    elif counts[0][1] < MIN_VALUES:
        text = f"{stop}No failure is shown, but there are too few values to judge: {names}."
    else:
        text = f"{stop}No failure is shown, and no anomaly in the values of {names}."
        return replace(diagnosis, summary=_cut(text, MAX_SUMMARY))
    return replace(diagnosis, status="inconclusive", summary=_cut(text, MAX_SUMMARY))


def _failure(diagnosis: Diagnosis, active: list[Symptom], catalogue: Catalogue, frameworks: Iterable[str]) -> _Failure:
    evidence = diagnosis.faults[0].evidence if diagnosis.status == "fault" else diagnosis.worth_reading
    found = verdicts(active)
    active = [*active, *(verdict.symptom for verdict in found)]
    order = {(item.line, item.text): number for number, item in reversed(list(enumerate(evidence)))}
    quoted = [(min(places), s) for s in active if (places := [order[k] for k in _keys(s) if k in order])]
    # A bad batch quotes the lines of the divergences that show it, and has more to say of them.
    repeated = {name for name, rule in catalogue.rules.items() if rule.fault == BAD_BATCH}
    shown = [symptom for _, symptom in sorted(quoted, key=lambda each: (each[0], each[1].name not in repeated))]
    compared = [symptom for symptom in shown if symptom.name == RANKS_WAIT_APART and symptom.error]  # of all ranks
    errors = [symptom.error for symptom in compared or shown if symptom.error]
    error = next((error for error in errors if error.frames), errors[0] if errors else None)
    error = error and replace(error, frames=without_attribute_lookup(error.frames))
    traits = {*frameworks, *(name for symptom in active for name in (*symptom.frameworks, *symptom.traits))}
    traits |= traits_in(" ".join(item.text for item in evidence))
    statement = next((symptom.statement for symptom in shown if symptom.statement), "")
    cause = next((each.statement for each in shown if each.name == "metric-not-finite"), "")
    if cause and cause != statement and " stayed at 0 " in statement:  # Transformers prints a NaN loss as 0
        statement = f"{cause}, and {statement}"
    verdict = next((each for each in found if each.symptom in shown), None)
    verdict = verdict if verdict and (verdict.symptom.ranks or not any(each.ranks for each in shown)) else None
    ranks = verdict.symptom.ranks if verdict else next((symptom.ranks for symptom in shown if symptom.ranks), [])
    examples = next((symptom.examples for symptom in shown if symptom.examples), [])
    phrase = next((symptom for symptom in active if symptom.name == PHRASE_SPREADS), None)
    if phrase and not examples and any(symptom.name == "held-out-score-stalls" for symptom in shown):
        statement, examples = f"{statement}. {phrase.statement}", phrase.examples
    crashes = (each.error for each in active if each.fatal and each.error and each.error.frames)
    crash = next(crashes, None) if statement and not (error or verdict) else None
    return _Failure({symptom.name for symptom in shown}, error, statement, traits, ranks, examples, verdict, crash)


def _keys(symptom: Symptom) -> list[tuple[int | None, str]]:
    return [(item.line, item.text) for item in symptom.evidence[-1:] + symptom.evidence[:-1]]


def _fitted(fault: RankedFault, traits: Collection[str]) -> RankedFault:
    """Without the background that the run rules out, such as advice on NCCL for a job that uses gloo."""

    def keep(texts: list[str]) -> list[str]:
        return [text for text in texts if fits(text, traits)]

    return replace(fault, root_causes=keep(fault.root_causes), checks=keep(fault.checks), actions=keep(fault.actions))


def _first_action(fault: RankedFault, traits: Collection[str]) -> str:
    candidates = [*fault.actions, *fault.checks]
    return next((text for text in candidates if fits(text, traits, strictly=True)), next(iter(candidates), ""))


def _from_catalogue(rules: Iterable[AnswerRule], failure: _Failure) -> tuple[str, str]:
    """The summary of the first rule that applies and has one, and the same for the fix."""
    summary = fix = ""
    known = _frame_values(failure.frames)
    for rule in rules:
        if (captured := _applies(rule, failure)) is not None:
            values = known | {"nearest": _nearest(captured, failure.error)} | captured
            summary = summary or _filled(rule.summary, values)
            fix = fix or _filled(rule.fix, values)
        if summary and fix:
            break
    return summary, fix


def _with_library_facts(
    fault: str, error: ErrorRecord, packages: Mapping[str, str], summary: str, fix: str
) -> tuple[str, str]:
    """What the facts know for certain comes before the catalogue's answer, and what they only suppose, after it."""
    from trainwire.diagnosis.versions.lookup import findings  # most logs never need it

    found = next((finding for finding in findings(error, packages) if finding.fault == fault), None)
    # Python suggests the nearest spelling, which between two releases is seldom the name that was meant.
    advice = _advice_in(error.text.partition(" Did you mean")[0])
    if found is None or (not found.is_certain and (fix or advice)):
        return summary, fix
    frame = own_frame(error.frames)
    return found.summary, found.fix.replace("{place}", _place(frame) if frame else "that line")


def _applies(rule: AnswerRule, failure: _Failure) -> dict[str, str] | None:
    """The values that the rule captures, or None if it does not apply."""
    texts = failure.texts
    if rule.symptoms and set(rule.symptoms).isdisjoint(failure.symptoms):
        return None
    if not all(set(names.split("|")) & set(failure.traits) for names in rule.when):
        return None
    if rule.phases and phase_of(failure.frames) not in rule.phases:
        return None
    frames = [f"{f.file} in {f.function}: {f.code}" for f in reversed(failure.frames)]
    in_message, in_frames = _first_match(rule.match, texts), _first_match(rule.frames, frames)
    if in_message is None or in_frames is None or any_match(rule.unless, (text.encode() for text in texts)):
        return None
    values = in_message | in_frames
    # An answer that contrasts two sizes has a false premise when they are equal.
    return None if "saved" in values and values["saved"] == values.get("built") else values


def _first_match(patterns: Sequence[str], texts: Sequence[str]) -> dict[str, str] | None:
    found = (captures(pattern, text) for text in texts for pattern in patterns)
    return next((values for values in found if values is not None), None) if patterns else {}


def _frame_values(frames: Sequence[StackFrame]) -> dict[str, str]:
    values = {}
    if frame := own_frame(frames):
        values = {"place": _place(frame), "function": frame.function, "code": frame.code}
    if frames:
        values |= {"library": _raising_library(frames), "source": frames[-1].code}
    return values


def _nearest(captured: Mapping[str, str], error: ErrorRecord | None) -> str:
    """The likeliest correction of the captured `wrong`, among the captured `choices` or the program's options."""
    if not (wrong := captured.get("wrong")):
        return ""
    choices = re.findall(r"[\w./-]+", captured.get("choices", "")) or (error.options if error else [])
    by_spelling = {choice.lstrip("-").lower(): choice for choice in choices if choice != wrong}
    wrong = wrong.lstrip("-").lower()
    longer = [spelling for spelling in by_spelling if len(wrong) > 2 and spelling.startswith(wrong)]
    close = get_close_matches(wrong, by_spelling, 1, MIN_LIKENESS) or sorted(longer, key=len)
    return by_spelling[close[0]] if close else ""


def _filled(template: str, values: Mapping[str, str]) -> str:
    """Empty if a value is missing."""
    if not all(values.get(name) for name in PLACEHOLDER.findall(template)):
        return ""
    return PLACEHOLDER.sub(lambda found: _cut(values[found[1]], MAX_VALUE), template)


def _advice_in(message: str) -> str:
    """Libraries often say what to do, after saying what is wrong."""
    first, *others = _SENTENCE_END.split(message.partition(": ")[2])
    advice = [text for text in others if _ADVISES.search(text) and not _NO_ADVICE.search(text)]
    if not advice and _ADVISES.search(first) and not _NO_ADVICE.search(first):
        return first if first[:1].isupper() else ""
    if advice and _REFERS_BACK.search(advice[0]):  # "Please set it" says nothing alone
        subject = [first, *others][others.index(advice[0])]
        if _NAMES_SOMETHING.search(subject):
            return " ".join([_cut(subject, MAX_FIX // 2), *advice[:2]])
    return " ".join(advice[:2])


def _summary(diagnosis: Diagnosis, failure: _Failure, explanation: str, message: str) -> str:
    top = diagnosis.faults[0] if diagnosis.status == "fault" else None
    where = _where(failure.error) if failure.error else ""
    if not (explanation or where or failure.statement or RANKS_WAIT_APART in failure.symptoms):
        explanation = top.title if top else "The job failed, and the cause is unknown"
    if not (message or failure.statement):
        message = "".join(item.text for item in (top.evidence if top else diagnosis.worth_reading)[-1:])
    message = _BOX.sub(" ", message).strip()
    if _SAYS_NOTHING.fullmatch(message):
        message = "The traceback is cut off before its exception"
    cause = failure.error.causes[0] if failure.error and failure.error.causes else ""
    cause = f"It followed {_cut(cause, 160)}" if cause and cause.partition(": ")[2][:60] not in message else ""
    explanation = f"{where}: {explanation}" if where and explanation else _capitalised(explanation)
    lead = " ".join(map(_sentence, filter(None, [failure.statement, explanation])))
    lead += f" {where}:" if where and not explanation else ""
    room = max(120, MAX_SUMMARY - len(lead) - len(cause) - 4)
    text = " ".join(filter(None, [lead.strip(), _sentence(_cut(message, room)), _sentence(cause)]))
    if failure.crash:
        place = own_frame(failure.crash.frames) or failure.crash.frames[-1]
        text += f" The job then crashed at {_place(place)}: {_sentence(_cut(failure.crash.text, MAX_VALUE))}"
    line = _telling_line(failure.frames, message)
    with_line = f"{text} The line is `{line}`."
    return with_line if line and line not in text and len(with_line) <= MAX_SUMMARY else text


def _telling_line(frames: Sequence[StackFrame], message: str) -> str:
    """Python's own errors do not say what they are about. The line that raised one does, even in a library."""
    if not frames or (_raising_library(frames) and not is_plain_bug(message)):
        return ""
    frame = frames[-1] if _raising_library(frames) else own_frame(frames)
    return "" if frame is None or _UNTELLING.search(frame.code) else _cut(frame.code, MAX_VALUE)


def _capitalised(text: str) -> str:
    """Only a plain word, and not a name from the code or of a package."""
    is_word = re.match(
        r"(?:an?|the|no|one|two|all|every|some|this|its?|there|nothing|you|your"
        r"|another|other|only|much|since|native|ranks?|port) ",
        text,
    )
    return text[0].upper() + text[1:] if is_word else text


def _where(error: ErrorRecord) -> str:
    """Such as "Rank 1, train.py:22 in main, during backward, inside torch (graph.py:825)"."""
    frames, parts = error.frames, []
    if not frames:
        return ""
    if (rank := rank_in(error.origin)) is not None:
        parts.append(f"Rank {rank}")
    if frame := own_frame(frames):
        parts.append(_place(frame) + (f" in {frame.function}" if frame.function not in ("", "<module>") else ""))
    if (phase := phase_of(frames)) and phase != "forward":
        parts.append("while importing" if phase == IMPORT else f"during {phase}")
    if library := _raising_library(frames):
        # With no frame of the user's, the trainer that called a numerical library is the next best place.
        caller = next((name for f in reversed(frames) if (name := library_of(f.file)) not in _LOW_LEVEL), None)
        for name in dict.fromkeys([library] if frame or not caller else [caller, library]):
            deepest = next(each for each in reversed(frames) if library_of(each.file) == name)
            parts.append(
                f"inside {name} ({_place(deepest)}" + (f" in {deepest.function})" if deepest.function else ")")
            )
    text = ", ".join(parts)
    return text if frame or not text else text[0].upper() + text[1:]


def _raising_library(frames: Sequence[StackFrame]) -> str:
    """Empty if the user's own code raised the error, or the standard library did when that code called it."""
    libraries = (library_of(frame.file) for frame in reversed(frames))
    return next((library for library in libraries if library != "python"), None) or ""


def _place(frame: StackFrame) -> str:
    name = PurePosixPath(frame.file.replace("\\", "/")).name
    return f"{name}:{frame.line}" if frame.line else name


def _sentence(text: str) -> str:
    text = text.strip()
    return text if not text or text.endswith((".", "!", "?")) else f"{text.rstrip(':,')}."


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
