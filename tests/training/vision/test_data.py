import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image

from trainwire.errors import TrainwireError
from trainwire.training.vision import signs
from trainwire.training.vision.alfred import simulator_metrics
from trainwire.training.vision.datasets import MAX_PASSAGE_CHARS, load_dataset, read_passages
from trainwire.training.vision.questions import decode
from trainwire.training.vision.recipe import DataSettings


def store(data):
    return hashlib.sha256(data).hexdigest()


def load(*paths, **options):
    return load_dataset(DataSettings(data=paths, **options), store)


def everything(data):
    return sorted(data.training + data.held_out, key=lambda question: question.id)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int):
        Image.new("RGB", (8, 8), (content * 20, 0, 0)).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def trial(name):
    subgoals = [("GotoLocation", ["desk"]), ("CleanObject", ["mug", ""]), ("NoOp", [])]
    return {
        "task_id": name,
        "turk_annotations": {"anns": [{"task_desc": "Wash a mug. "}, {"task_desc": "Rinse the cup"}]},
        "images": [{"image_name": "000000000.png"}],
        "plan": {
            "high_pddl": [{"discrete_action": {"action": action, "args": args}} for action, args in subgoals],
            "low_actions": [{"discrete_action": {"action": action}} for action in ("LookDown_15", "MoveAhead_25")],
        },
    }


def test_no_image_is_on_both_sides_even_under_two_names(tmp_path):
    names = [write(tmp_path / "images" / f"{number}.png", number % 10).name for number in range(20)]
    data = load(write(tmp_path / "q.json", [{"image_name": name, "question": "?", "answer": 2} for name in names]))
    assert (len(data.training), len(data.held_out)) == (16, 4)
    assert not {each.image for each in data.training} & {each.image for each in data.held_out}
    assert {passage.group for passage in data.passages} == {each.image for each in data.training}


def test_answers_may_be_numbers_truths_or_lists_in_any_case(tmp_path):
    answers = [3, 0, False, "Left  Lung", ["No", "Yes", "yes"]]
    rows = [
        {"image": write(tmp_path / f"{n}.png", n).name, "question": "?", "answer": a} for n, a in enumerate(answers)
    ]
    found = everything(load(write(tmp_path / "q.json", rows)))
    assert [each.target for each in found] == ["3", "0", "no", "left lung", "yes"]
    assert (found[4].id, found[4].answers) == ("q.json, row 5", ("no", "yes", "yes"))


def test_every_missing_or_broken_image_is_named_with_its_row(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(write(tmp_path / "good.jpg", 1).read_bytes()[:-30])
    write(tmp_path / "page.jpg", "<html>")
    table = "image,question,answer\n" + "".join(f"{name}.jpg,?,a\n" for name in ("good", "gone", "cut", "page"))
    with pytest.raises(TrainwireError, match=r"(?s)3 of 4 .*line 3.*gone.jpg.*line 4.*cut.jpg.*line 5.*page.jpg"):
        load(write(tmp_path / "q.csv", table))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"answer": ""}, "row 1: no answer"), ({"question": {}}, "row 1: the question must be text"), ({}, "one image")],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    row = {"image": write(tmp_path / "a.png", 1).name, "question": "?", "answer": "a"}
    with pytest.raises(TrainwireError, match=message):
        load(write(tmp_path / "q.json", [row | change]))


def test_a_file_given_twice_is_refused(colours):
    with pytest.raises(TrainwireError, match="given twice"):
        load(colours / "questions.jsonl", colours / "questions.jsonl")


def test_ok_vqa_joins_its_questions_annotations_and_coco_images(tmp_path):
    def split(name, id):
        write(tmp_path / "coco" / name / f"COCO_{name}_{id:012d}.jpg", id)
        answers = [{"answer_id": n, "answer": "race" if n < 6 else "ride", "raw_answer": "racing"} for n in range(10)]
        asked = {"data_subtype": name, "questions": [{"question_id": id * 5, "image_id": id, "question": "Sport?"}]}
        noted = {"annotations": [{"question_id": id * 5, "image_id": id, "answers": answers}]}
        return write(tmp_path / f"a{id}.json", noted), write(tmp_path / f"q{id}.json", asked)

    training, held_out = split("train2014", 1), split("val2014", 2)
    data = load(*training, eval_data=held_out, images=tmp_path / "coco")
    assert [(each.id, each.target, len(each.answers)) for each in data.held_out] == [("10", "race", 10)]
    assert data.held_out[0].image == store((tmp_path / "coco/val2014/COCO_val2014_000000000002.jpg").read_bytes())
    with pytest.raises(TrainwireError, match=r"q1.json, question 1: no annotation"):
        load(training[1])


def test_alfred_gives_a_plan_for_each_instruction_and_is_split_by_trial(tmp_path, caplog):
    for name in "ab":
        write(tmp_path / "task" / name / "traj_data.json", trial(name))
    frame = write(tmp_path / "task/a/raw_images/000000000.jpg", 1)
    data = load(tmp_path)
    assert data.has_plans and len({each.group for each in data.held_out}) == 1 and len(data.held_out) == 2
    assert "1 of 2 trials have no raw_images folder" in caplog.text
    first, *_, last = everything(data)
    assert (first.text, first.target) == ("Wash a mug.", "gotolocation desk, cleanobject mug")
    assert (first.image, last.image) == (store(frame.read_bytes()), None)
    assert load(tmp_path, alfred_actions="low").training[0].target == "lookdown_15, moveahead_25"
    write(tmp_path / "task/b/traj_data.json", {"task_id": "b"})
    with pytest.raises(TrainwireError, match=r"b/traj_data.json has no plan"):
        load(tmp_path)


def test_alfred_gives_episodes_of_steps_each_with_its_frame_and_instruction(tmp_path):
    for name in "ab":
        own = trial(name)
        own["images"] = [{"image_name": f"{n}.png", "high_idx": n // 2, "low_idx": n // 2} for n in range(4)]
        for annotation in own["turk_annotations"]["anns"]:
            annotation["high_descs"] = ["Walk to the desk.", "Rinse it."]
        write(tmp_path / name / "traj_data.json", own)
    frames = [store(write(tmp_path / f"a/raw_images/{n}.jpg", n).read_bytes()) for n in range(4)]
    steps = [each for each in everything(load(tmp_path, alfred_steps=True)) if each.id.startswith("a/0/")]
    assert [(each.text, each.image, each.target) for each in steps] == [
        ("Wash a mug. Done: nothing. Now: Walk to the desk.", frames[0], "gotolocation desk"),
        ("Wash a mug. Done: gotolocation desk. Now: Rinse it.", frames[2], "cleanobject mug"),
    ]
    assert [each.id[-2:] for each in load(tmp_path, alfred_steps=True, eval_limit=1).held_out] == ["/0", "/1"]


@pytest.mark.parametrize("word", ["goal_condition", "postcondition"])
def test_success_comes_from_the_simulators_results(tmp_path, word):
    def episode(done, success_spl, spl, weight):
        own = {f"completed_{word}s": done, f"total_{word}s": 4, f"{word}_spl": spl}
        return own | {"success_spl": success_spl, "path_len_weight": weight}

    results = {"successes": [episode(4, 0.5, 0.5, 30)], "failures": [episode(1, 0, 0.25, 10)]}
    assert list(simulator_metrics(write(tmp_path / "r.json", results)).values()) == [2, 0.5, 0.625, 0.375, 0.4375]
    with pytest.raises(TrainwireError, match="not ALFRED's task results"):
        simulator_metrics(write(tmp_path / "r.json", trial("a")))


def test_passages_keep_their_heading_their_place_and_every_word(tmp_path):
    long = " ".join(f"Sentence {number} ends." for number in range(60))
    write(tmp_path / "a.md", f"# Owls\r\nThey hunt\r\nat night.\r\n\r\n{long}\r\n")
    write(tmp_path / "b.jsonl", {"title": "Foxes", "text": "They dig."})
    write(tmp_path / "c.png", 1)
    first, *middle, last = read_passages([tmp_path])
    assert (first.text, last.text) == ("Owls: They hunt at night.", "Foxes: They dig.")
    assert " ".join(each.text for each in middle) == f"Owls: {long}"
    assert all(len(each.text) <= MAX_PASSAGE_CHARS and each.source.endswith("a.md, line 5") for each in middle)
    with pytest.raises(TrainwireError, match=r"c\.png"):
        read_passages([tmp_path / "c.png"])


def test_deep_greys_and_transparency_look_as_in_a_viewer():
    def shown(image):
        image.save(file := io.BytesIO(), "PNG")
        return np.asarray(decode(file.getvalue()))[0, :, 0].tolist()

    assert shown(Image.fromarray(np.array([[1000, 2000, 4000]], np.uint16))) == [0, 85, 255]
    assert shown(Image.new("RGBA", (1, 1), (0, 0, 0, 0))) == [255]


def test_the_generated_task_holds_out_its_images_and_some_of_its_facts():
    data = signs.generate(1, store)
    assert not {each.image for each in data.training} & {each.image for each in data.held_out}
    assert not any("unasked" in each.id for each in data.training)
    assert 0.1 < np.mean(["unasked" in each.id for each in data.held_out]) < 0.3
    assert not any(word in each.text for each in data.held_out for word in (*signs.COLOURS, *signs.SHAPES))
