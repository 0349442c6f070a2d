"""Loads plain question lists, OK-VQA, ALFRED and knowledge files, and splits the questions by image or by trial."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainwire.common.python_ast import walk
from trainwire.common.rows import decode_text, read_rows
from trainwire.errors import TrainwireError
from trainwire.training.vision import alfred
from trainwire.training.vision.questions import (
    ImageImporter,
    MultiModalDataset,
    Passage,
    Store,
    VisualQuestion,
    episode_of,
    shuffled,
)
from trainwire.training.vision.recipe import DataSettings

_FIELDS = {
    "image": ("image", "image_name", "image_path", "file_name"),
    "question": ("question", "instruction", "prompt"),
    "answer": ("answers", "answer"),
}
TEXTS = (".txt", ".md", ".rst")
TABLES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".gz")
MAX_PASSAGE_CHARS = 400  # characters

_log = logging.getLogger(__name__)


def load_dataset(settings: DataSettings, store: Store) -> MultiModalDataset:
    """Every image is decoded and stored here, so that a bad one is named before a model is loaded."""
    importer = ImageImporter(store)
    training, has_plans = _read(settings.data, settings, importer)
    if settings.eval_data:
        held_out, has_plans_too = _read(settings.eval_data, settings, importer)
        if has_plans != has_plans_too:
            raise TrainwireError("--data and --eval-data must both be ALFRED's, or both be questions")
    importer.raise_problems()
    if not settings.eval_data:
        groups = sorted({question.group for question in training}, key=shuffled)
        if len(groups) < 2:
            raise TrainwireError("the data has one image or trial, so none can be held out: give --eval-data")
        kept = set(groups[: min(len(groups) - 1, max(1, round(settings.held_out * len(groups))))])
        held_out = [question for question in training if question.group in kept]
        training = [question for question in training if question.group not in kept]
    elif shared := {question.group for question in training} & {question.group for question in held_out}:
        _log.warning("%d images or trials of --eval-data are in --data too, which flatters the result", len(shared))
    if settings.knowledge:
        passages = read_passages(settings.knowledge)
    else:
        passages = [Passage(f"{each.text} {each.target}", f"training: {each.id}", each.group) for each in training]
    if settings.alfred_steps and not has_plans:
        raise TrainwireError("--alfred-steps needs ALFRED's folders as --data")
    measured = sample(held_out, settings.eval_limit, settings.alfred_steps)
    return MultiModalDataset(training, measured, passages, has_plans, settings.alfred_steps)


def sample(questions: list[VisualQuestion], limit: int | None, has_steps: bool = False) -> list[VisualQuestion]:
    """The same for every seed. An episode is never cut, so there may be a few more."""
    if limit is None:
        return questions
    unit = episode_of if has_steps else str
    ordered = sorted(questions, key=lambda question: shuffled(unit(question.id)))
    kept = {unit(question.id) for question in ordered[:limit]}
    return [question for question in ordered if unit(question.id) in kept]


def _read(paths: Sequence[Path], settings: DataSettings, importer: ImageImporter) -> tuple[list[VisualQuestion], bool]:
    questions: list[VisualQuestion] = []
    asked: list[tuple[Path, Mapping[str, Any]]] = []
    annotated: dict[Any, Any] = {}
    trials = [trial for path in paths if alfred.is_alfred(path) for trial in alfred.trials(path)]
    if trials and not all(map(alfred.is_alfred, paths)):
        raise TrainwireError("ALFRED's trials cannot be mixed with files of questions")
    for trial in trials:
        questions += alfred.read_trial(trial, settings, importer)
    if blank := len({question.group for question in questions if not question.image}):
        _log.warning(
            "%d of %d trials have no raw_images folder, so the model gets their text alone", blank, len(trials)
        )
    for path in () if trials else paths:
        # An id should outlast a move of the folder, so it has the whole path only where names clash.
        name = path.name if len({other for other in paths if other.name == path.name}) == 1 else str(path)
        for place, row in read_rows(path):
            if isinstance(row.get("questions"), list):
                asked.append((path, row))
            elif isinstance(row.get("annotations"), list):
                annotated |= _annotations(path, row["annotations"])
            else:
                id = name + place.removeprefix(str(path))
                questions.append(_plain(row, place, id, path, settings.images, importer))
    if annotated and not asked:
        raise TrainwireError("OK-VQA's annotations need its file of questions too, after the same flag")
    for path, content in asked:
        questions += _ok_vqa(path, content, annotated, settings.images, importer)
    if not questions:
        raise TrainwireError(f"there are no questions in {', '.join(map(str, paths))}")
    return _distinct(questions), bool(trials)


def _distinct(questions: list[VisualQuestion]) -> list[VisualQuestion]:
    seen: set[str] = set()
    for question in questions:
        if question.id in seen:
            raise TrainwireError(f"the question {question.id} occurs twice: is a file given twice?")
        seen.add(question.id)
    return [question if question.group else replace(question, group=question.image or "") for question in questions]


def _plain(
    row: Mapping[str, Any], place: str, id: str, path: Path, images: Path | None, importer: ImageImporter
) -> VisualQuestion:
    cells = {str(name).strip().lower(): value for name, value in row.items() if value not in (None, "", [])}
    found = {}
    for field, names in _FIELDS.items():
        if not (present := [name for name in names if name in cells]):
            raise TrainwireError(f"{place}: no {field}; it needs one of {', '.join(names)}, and has {list(cells)}")
        found[field] = cells[present[0]]
    name = _text(found["image"], f"{place}: the image").replace("\\", "/")
    folders = [images] if images else [path.parent, path.parent / "images"]
    image = importer.add([folder / name for folder in folders], place)
    return VisualQuestion(
        id, _text(found["question"], f"{place}: the question"), image, _answers(found["answer"], place)
    )


def _annotations(path: Path, annotations: list[Any]) -> dict[Any, tuple[str, ...]]:
    found = {}
    for number, entry in enumerate(annotations, 1):
        place = f"{path}, annotation {number}"
        if not (isinstance(entry, dict) and isinstance(entry.get("question_id"), int | str) and entry.get("answers")):
            raise TrainwireError(f"{place}: it needs question_id and answers")
        found[entry["question_id"]] = _answers(entry["answers"], place)
    return found


def _ok_vqa(
    path: Path, content: Mapping[str, Any], annotated: Mapping[Any, Any], images: Path | None, importer: ImageImporter
) -> Iterator[VisualQuestion]:
    root = images or path.parent
    parts = [part for part in ("train2014", "val2014") if part in f"{content.get('data_subtype')} {path.name}"]
    for number, entry in enumerate(content["questions"], 1):
        place = f"{path}, question {number}"
        if not (isinstance(entry, dict) and isinstance(entry.get("image_id"), int)):
            raise TrainwireError(f"{place}: it needs question_id, question and a whole number as image_id")
        if not isinstance(id := entry.get("question_id"), int | str) or id not in annotated:
            raise TrainwireError(f"{place}: no annotation has the question_id {id}; give the annotations' file too")
        names = [(part, f"COCO_{part}_{entry['image_id']:012d}.jpg") for part in parts or ("train2014", "val2014")]
        image = importer.add([folder / name for part, name in names for folder in (root / part, root)], place)
        yield VisualQuestion(str(id), _text(entry.get("question"), f"{place}: the question"), image, annotated[id])


def _answers(value: Any, place: str) -> tuple[str, ...]:
    """In lower case, as in VQA's files: its metric compares references that all agree letter by letter."""
    listed = value if isinstance(value, list) else [value]
    given = (each.get("answer") if isinstance(each, dict) else each for each in listed)
    return tuple(" ".join(_text(each, f"{place}: an answer").lower().split()) for each in given)


def _text(value: Any, what: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, str | int | float) or value != value or not str(value).strip():
        raise TrainwireError(f"{what} must be text or a number, not {json.dumps(value, default=repr):.40}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def read_passages(paths: Sequence[Path]) -> list[Passage]:
    found: dict[str, Passage] = {}
    for path in (file for given in paths for file in _files(given)):
        for place, text in _rows(path) if path.suffix.lower() in TABLES else _paragraphs(path):
            for piece in _pieces(" ".join(text.split())):
                found.setdefault(piece, Passage(piece, place))
    if not found:
        kinds = ", ".join(TEXTS + TABLES)
        raise TrainwireError(f"there is no text in {', '.join(map(str, paths))}; a folder is searched for {kinds}")
    return list(found.values())


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    unlisted: list[str] = []
    files = [file for file in walk(path, unlisted, ("",)) if file.suffix.lower() in TEXTS + TABLES]
    if unlisted:
        raise TrainwireError(unlisted[0])
    return files


def _rows(path: Path) -> Iterator[tuple[str, str]]:
    for place, row in read_rows(path):
        cells = {str(name).strip().lower(): value for name, value in row.items()}
        if not isinstance(text := cells.get("text", cells.get("contents")), str):
            raise TrainwireError(f"{place}: a passage needs a field `text`, and this row has {list(cells)}")
        yield place, f"{cells['title']}: {text}" if cells.get("title") else text


def _paragraphs(path: Path) -> Iterator[tuple[str, str]]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TrainwireError(f"cannot read {path}: {error.strerror}") from error
    if data.startswith((b"%PDF", b"PK\x03\x04")) or "\0" in (text := decode_text(path, data)):
        raise TrainwireError(f"{path} is not plain text: save it as UTF-8 text")
    line, at, heading = 1, 0, ""
    for paragraph in re.finditer(r"\S.*(?:\n[^\S\n]*\S.*)*", text):
        line, at = line + text.count("\n", at, paragraph.start()), paragraph.start()
        body = paragraph[0]
        if title := re.match(r"#+ +(.*)\n?", body):  # what follows may not name its subject again
            heading, body = f"{title[1].strip()}: ", body[title.end() :]
        if body:
            yield f"{path}, line {line}", heading + body


def _pieces(text: str) -> Iterator[str]:
    """Cut after a sentence, or failing that after a word."""
    at = 0
    while len(text) - at > MAX_PASSAGE_CHARS:
        window = text[at : at + MAX_PASSAGE_CHARS]
        ends = [end.end() for end in re.finditer(r"[.!?] |\u3002", window)]
        cut = ends[-1] if ends else window.rfind(" ") + 1 or MAX_PASSAGE_CHARS
        yield window[:cut].strip()
        at += cut
    if text[at:]:
        yield text[at:]
