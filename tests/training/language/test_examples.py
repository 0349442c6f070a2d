import copy
import json
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet
import pytest

from trainwire.files import write_events
from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.training.language.causal_lm import load_tokenizer
from trainwire.training.language.conversations import BadExample
from trainwire.training.language.examples import ExampleEncoder, ExampleSettings
from trainwire.workers.sft.events import TrajectoryChoice
from trainwire.workers.sft.train import from_file

TURNS = [("system", "Be brief."), ("user", "Yes"), ("assistant", "Yes"), ("user", "Why?"), ("assistant", "It is so.")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
END = "<|im_end|>"


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")[0]


def encode(tokenizer, row, **settings):
    return ExampleEncoder(tokenizer, ExampleSettings(**settings), len(tokenizer)).encode(row)


def learnt(tokenizer, row, **settings):
    return "".join(tokenizer.decode(ids[1:][mask[1:]].tolist()) for ids, mask in encode(tokenizer, row, **settings))


@pytest.mark.parametrize(
    ("row", "settings", "answer"),
    [
        ({"prompt": "Sky:", "completion": " blue"}, {}, " blue"),
        ({"Question": "Sky: ", "Answer": "blue", "text": None}, {}, " blue"),
        ({"instruction": "Add", "input": "1+1=", "output": 2}, {}, "2"),
        ({"q": "Sky:", "a": " blue"}, {"prompt_field": "q", "completion_field": "a"}, " blue"),
        ({"prompt": "Sky?", "completion": "Blue"}, {"chat": True}, "Blue"),
        ({"text": f"The sky is blue{END}"}, {}, " sky is blue"),
        ({"messages": MESSAGES}, {}, f"Yes{END}It is so."),
        ({"prompt": MESSAGES[:4], "completion": MESSAGES[4:]}, {}, "It is so."),
        ({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}, {}, "Hello"),
    ],
)
def test_the_loss_covers_the_answer_and_its_end_alone(tokenizer, row, settings, answer):
    assert learnt(tokenizer, row, **settings) == answer + END


def test_a_template_that_rewrites_earlier_turns_is_masked_too(tokenizer):
    thinking = copy.copy(tokenizer)
    thinking.chat_template = (
        "{% for m in messages %}{{ m.role }}:\n{% if loop.last and m.role == 'assistant' %}[think]{% endif %}"
        "{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
    )
    assert learnt(thinking, {"messages": MESSAGES}) == f"Yes{END}[think]It is so.{END}"


@pytest.mark.parametrize("limit", [2, 3, 7, 12, 30])
def test_a_length_limit_never_drops_a_token_of_the_answer(tokenizer, limit):
    row = {"prompt": "word " * 40 + "end:", "completion": " one two three four five six seven eight nine ten"}
    assert learnt(tokenizer, row, max_length=limit) == row["completion"] + END
    sequences = encode(tokenizer, row, max_length=limit)
    assert max(len(ids) for ids, _ in sequences) == limit
    assert (len(sequences) == 1) == (limit >= 12)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"q": "a"}, "found q"),
        ({"text": "a", "answer": "b"}, "expected the fields"),
        ({"prompt": ["a"], "completion": "b"}, "prompt must be a list of objects"),
        ({"prompt": "a", "completion": {"b": 1}}, "completion must be text"),
        ({"prompt": "a", "completion": "\ud83d"}, "surrogate"),
        ({"messages": MESSAGES[:2]}, "no answer token"),
        ({"messages": [{"role": "user"}]}, "content of message 1"),
        ({"token_ids": [1, 2, 3], "loss_mask": [0, 1]}, "3 token_ids, and loss_mask has the shape"),
        ({"token_ids": [1, 2], "loss_mask": [0, 0.5]}, "only 0 and 1"),
        ({"token_ids": [1, 2**32 + 1]}, "the model has"),
        ({"token_ids": [1.5, 2]}, "whole numbers"),
    ],
)
def test_a_bad_example_says_why(tokenizer, row, message):
    with pytest.raises(BadExample, match=message):
        encode(tokenizer, row)


def user(content, **more):
    return {"role": "user", "content": content, **more}


def reply(content, **more):
    return {"role": "assistant", "content": content, **more}


def shown(tokenizer, row, **settings):
    ((ids, _),) = encode(tokenizer, row, **settings)
    return tokenizer.decode(ids)


@pytest.fixture
def template(tokenizer):
    """The tokenizer with a real model's chat template, as TRL ships it."""

    def load(name):
        other = copy.copy(tokenizer)
        other.chat_template = (TEMPLATES / f"{name}.jinja").read_text()
        return other

    return load


TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}}
FUNCTION = {"name": "weather", "description": "Looks outside", "parameters": SCHEMA}
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
TOOL_ROWS = {
    "openai": {
        "tools": [{"type": "function", "function": FUNCTION}],
        "messages": [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            user("Cold?"),
            reply(None, tool_calls=[{"id": "1", "type": "function", "function": CALL}]),
            {"role": "tool", "tool_call_id": "1", "content": "snow"},
            reply("Very."),
        ],
    },
    "openai functions": {
        "functions": [FUNCTION],
        "system": "Be brief.",
        "messages": [
            user("Cold?"),
            reply(None, function_call=CALL),
            {"role": "function", "content": "snow"},
            reply("Very."),
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "weather", "description": "Looks outside", "input_schema": SCHEMA}],
        "messages": [
            user("Cold?"),
            reply([{"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}]),
            user([{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "snow"}]}]),
            reply([{"type": "text", "text": "Very."}]),
        ],
    },
    "sharegpt": {
        "system": "Be brief.",
        "tools": json.dumps([FUNCTION]),
        "conversations": [
            {"from": "human", "value": "Cold?"},
            {"from": "function_call", "value": '{"name": "weather", "arguments": {"city": "Oslo"}}'},
            {"from": "observation", "value": "snow"},
            {"from": "gpt", "value": "Very."},
        ],
    },
}


@pytest.mark.parametrize("name", TOOL_ROWS)
def test_each_formats_tools_and_calls_are_written_as_transformers_writes_them(template, name):
    qwen, call = template("qwen2_5"), {"function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    messages = [
        MESSAGES[0],
        user("Cold?"),
        reply("", tool_calls=[call]),
        {"role": "tool", "content": "snow"},
        reply("Very."),
    ]
    expected = qwen.apply_chat_template(messages, tools=TOOL_ROWS["openai"]["tools"], tokenize=False)
    assert shown(qwen, TOOL_ROWS[name]) == expected.rstrip()
    assert learnt(qwen, TOOL_ROWS[name]) == f"<tool_call>\n{json.dumps(call['function'])}\n</tool_call>{END}Very.{END}"


@pytest.mark.parametrize("name", ["qwen3", "qwen3_coder", "llama3_1", "gptoss", "glm4moe", "gemma4", "deepseekv3"])
def test_calls_are_learned_and_results_are_not_under_real_templates(template, name):
    messages = TOOL_ROWS["openai"]["messages"]
    row = {"messages": [*messages[:-1], reply("Wrong.", weight=0), *messages[1:]]}
    answer = learnt(template(name), row)
    assert (answer.count("Oslo"), answer.count("Very.")) == (2, 1)
    assert not any(text in answer for text in ("snow", "Cold", "Wrong", "brief"))


@pytest.mark.parametrize("off", [{"weight": 0}, {"weight": 0.0}, {"train": False}, {"loss": False}, {"masked": True}])
def test_a_reply_without_weight_is_shown_and_not_learned(tokenizer, off):
    row = {"messages": [user("a"), reply("Bad", **off), user("b"), reply("Good")]}
    assert learnt(tokenizer, row) == f"Good{END}"
    assert "Bad" in shown(tokenizer, row)


@pytest.mark.parametrize("history", [[["Hi", "Salut"]], '[["Hi", "Salut"]]', [user("Hi"), reply("Salut")]])
def test_system_and_history_come_before_the_instruction(tokenizer, history):
    row = {"system_prompt": "Be brief.", "history": history, "instruction": "Why?", "input": "", "output": "So."}
    messages = [MESSAGES[0], user("Hi"), reply("Salut"), user("Why?"), reply("So.")]
    assert shown(tokenizer, row, chat=True) == shown(tokenizer, {"messages": messages})
    assert learnt(tokenizer, row, chat=True) == f"Salut{END}So.{END}"


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"instruction": "When?", "context": "In May.", "category": "qa"}, "When?\n\nIn May."),
        ({"question": "When?", "contexts": ["In May.", "At noon."]}, "In May.\nAt noon.\n\nWhen?"),
        ({"prompt": "Add 2 to", "input": 2}, "Add 2 to\n\n2"),
        ({"instruction": "Answer.", "question": "When?"}, "Answer.\n\nWhen?"),
        ({"prompt": "Q: Add (1, 2) A:", "instruction": "Add", "input": "1, 2"}, "Q: Add (1, 2) A:"),
        ({"prompt": "When?", "context": "", "system": "", "history": [], "tools": "[]", "label": True}, "When?"),
    ],
)
def test_each_part_of_a_prompt_is_shown_once(tokenizer, row, prompt):
    assert shown(tokenizer, row | {"response": " x"}) == f"{prompt} x{END}"


@pytest.mark.parametrize(("name", "between"), [("qwen3_vl", ""), ("gemma3", ""), ("qwen2_5", "\n"), ("qwen3", "\n")])
def test_content_parts_are_joined_by_a_template_that_takes_them_or_else_by_a_line_break(template, name, between):
    def row(content):
        return {"messages": [user(content("ab")), reply(content("cd")), user("e"), reply(content("fg"))]}

    in_parts, tokenizer = row(lambda texts: [{"type": "text", "text": text} for text in texts]), template(name)
    assert shown(tokenizer, in_parts) == shown(tokenizer, row(between.join))
    assert learnt(tokenizer, in_parts) == learnt(tokenizer, row(between.join))


def test_reasoning_is_learned_and_a_rows_template_variables_are_used(template):
    assert "Hmm" in learnt(template("qwen3"), {"messages": [user("a"), reply("b", thinking="Hmm")]})
    row = {"messages": [user("a"), reply("b")], "chat_template_kwargs": {"enable_thinking": False}}
    assert learnt(template("qwen3"), row) == f"b{END}"


@pytest.mark.parametrize(
    "mask", [{"labels": [-100, -100, 7]}, {"completion_mask": [0, 0, 1]}, {"assistant_masks": [0, 0, 1]}]
)
def test_the_masks_of_tokenised_rows_are_used(tokenizer, mask):
    assert learnt(tokenizer, {"input_ids": [5, 6, 7], "text": "other", **mask}) == tokenizer.decode([7])


@pytest.mark.parametrize("limit", [24, 25, 31, 60])
def test_a_long_example_keeps_its_system_prompt_and_all_of_its_answer(tokenizer, limit):
    row = {"system": "Be brief.", "prompt": "word " * 50, "completion": " ".join(map(str, range(20)))}
    assert learnt(tokenizer, row, chat=True, max_length=limit) == row["completion"] + END
    for ids, _ in encode(tokenizer, row, chat=True, max_length=limit):
        assert len(ids) <= limit and "Be brief." in tokenizer.decode(ids)


PAIR = {"prompt": "a", "completion": "b"}


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ({"messages": MESSAGES, "tools": [FUNCTION]}, "tools"),
        ({"messages": [user("a"), reply("b", tool_calls=[CALL])]}, "tool_calls"),
        ({"messages": [user("a"), reply("b", reasoning_content="c")]}, "reasoning_content"),
        ({"messages": [user("a"), reply("b", weight=0.5)]}, "weight"),
        ({"messages": [user("a", train=True), reply("b")]}, "train"),
        ({"messages": [user("a"), reply("b", train_detail=[{}])]}, "train_detail"),
        ({"messages": [user([{"type": "image_url"}, {"type": "text", "text": "a"}]), reply("b")]}, "image_url"),
        ({"messages": MESSAGES, "documents": [{"text": "c"}]}, "documents"),
        ({"messages": MESSAGES, "context": "Elsewhere"}, "context"),
        ({"messages": MESSAGES, "system": "Be long."}, "system"),
        ({"messages": MESSAGES, "chat_template_kwargs": {"chat_template": "x"}}, "chat_template_kwargs"),
        ({"text": "a b c", "system": "Be brief."}, "system"),
        (PAIR | {"system": "c"}, "system"),
        (PAIR | {"history": [["c", "d"]]}, "history"),
        (PAIR | {"label": False}, "label"),
        (PAIR | {"weight": 0}, "weight"),
        (PAIR | {"images": ["c.png"]}, "images"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_named_and_can_be_ignored(tokenizer, row, field):
    with pytest.raises(BadExample, match=field):
        encode(tokenizer, row)
    assert encode(tokenizer, row, ignore_fields=(field,))


def test_an_unknown_role_or_an_empty_reply_is_refused(tokenizer):
    with pytest.raises(BadExample, match="'narrator'"):
        encode(tokenizer, {"messages": [user("a"), {"role": "narrator", "content": "b"}, reply("c")]})
    with pytest.raises(BadExample, match="toolCalls cannot be read"):
        encode(tokenizer, {"messages": [user("a"), reply("", toolCalls=[CALL])]})


def test_a_call_in_parquet_does_not_get_other_calls_arguments(template, tmp_path):
    calls = [{"name": "f", "arguments": {name: 1}} for name in ("left", "right")]
    table = pyarrow.Table.from_pylist([{"messages": [user("a"), reply(None, tool_calls=[call])]} for call in calls])
    pyarrow.parquet.write_table(table, tmp_path / "calls.parquet")
    for (_, row), call in zip(from_file(tmp_path / "calls.parquet", TrajectoryChoice("model")), calls, strict=True):
        assert json.dumps(call) in learnt(template("qwen2_5"), row)


def played(tmp_path, steps, join=False):
    write_events(tmp_path / "t.jsonl", "trajectories", [Trajectory(steps=[TrajectoryStep(*step) for step in steps])])
    return [row for _, row in from_file(tmp_path / "t.jsonl", TrajectoryChoice("model", None, join))]


TOOLS, (SYSTEM, ASKED, CALLED, RESULT, ANSWERED) = TOOL_ROWS["openai"].values()
AS_DUMPED = {"refusal": None, "annotations": [], "audio": None, "function_call": None}  # by OpenAI's client


@pytest.mark.parametrize(
    "steps",
    [
        [
            (
                {"model": "m", "messages": [SYSTEM, ASKED], "tools": TOOLS},
                {"choices": [{"message": CALLED | AS_DUMPED}]},
            ),
            ({"model": "m", "messages": [SYSTEM, ASKED, CALLED, RESULT], "tools": TOOLS}, ANSWERED | AS_DUMPED),
        ],
        [({"messages": [SYSTEM, ASKED], "tools": TOOLS}, {"tool_calls": CALLED["tool_calls"]}), (RESULT, "Very.")],
        [({"messages": [SYSTEM, ASKED], "tools": TOOLS}, [CALLED, RESULT, ANSWERED])],
    ],
    ids=["requests and responses", "only what is new", "one step"],
)
def test_an_agents_steps_are_the_conversation_that_it_had(template, tmp_path, steps):
    qwen, (row,) = template("qwen2_5"), played(tmp_path, steps)
    assert (shown(qwen, row), learnt(qwen, row)) == (
        shown(qwen, TOOL_ROWS["openai"]),
        learnt(qwen, TOOL_ROWS["openai"]),
    )


def test_only_the_agents_own_usable_replies_are_learned_each_once_after_what_it_saw(tokenizer, tmp_path):
    start = [user("1+1"), reply("Example"), user("2+2")]
    again = [*start, reply("???"), user("Again")]
    steps = [
        (start, "???", 0, False, {"fallback": True}),
        (again, "Four"),
        ([*again, reply("Four"), user("3+3")], ""),
        ([user("Summary"), reply("Four"), user("4+4")], "Eight"),
    ]
    first, second = played(tmp_path, steps)
    assert (learnt(tokenizer, first), learnt(tokenizer, second)) == (f"Four{END}", f"Eight{END}")
    assert "???" in shown(tokenizer, first) and "2+2" not in shown(tokenizer, second)


def test_plain_steps_are_one_conversation_only_if_asked(tokenizer, tmp_path):
    steps = [({"role": "wolf"}, "Hide"), ("Night", {"eat": 1})]
    assert [row["prompt"] for row in played(tmp_path, steps)] == ['{"role": "wolf"}', "Night"]
    (row,) = played(tmp_path, steps, join=True)
    messages = [user('{"role": "wolf"}'), reply("Hide"), user("Night"), reply('{"eat": 1}')]
    assert shown(tokenizer, row) == tokenizer.apply_chat_template(messages, tokenize=False).rstrip()
    assert learnt(tokenizer, row) == f'Hide{END}{{"eat": 1}}{END}'


def test_the_reasoning_of_each_step_is_learned(template, tmp_path):
    one, two = reply("A", reasoning_content="First"), reply("<think>\nSecond\n</think>\n\nB")
    rows = played(tmp_path, [([user("a")], one), ([user("a"), reply("A"), user("b")], two)])
    expected = [f"<think>\n{thought}\n</think>\n\n{text}{END}" for thought, text in (("First", "A"), ("Second", "B"))]
    assert [learnt(template("qwen3"), row) for row in rows] == expected


def test_a_trajectorys_turns_stay_apart_and_an_unusable_reply_is_not_imitated(tmp_path):
    arrays = {"token_ids": [1, 10, 2, 99, 3, 4, 11], "loss_mask": [0, 1, 0, 1, 0, 0, 1], "turns/lengths": [2, 2, 3]}
    steps = [TrajectoryStep("", "", info={"fallback": fallback}) for fallback in (False, True, False)]
    write_events(tmp_path / "t.jsonl", "trajectories", [Trajectory.from_arrays(arrays, steps=steps)])
    assert [row["token_ids"].tolist() for _, row in from_file(tmp_path / "t.jsonl", TrajectoryChoice("model"))] == [
        [1, 10],
        [3, 4, 11],
    ]


def test_token_ids_are_used_if_they_spell_the_replies_and_else_the_steps_are(template, tmp_path):
    qwen, columns = template("qwen2_5"), {"loss_mask": [0, 0, 1, 0, 1, 1], "turns/lengths": [3, 3]}
    steps = [
        TrajectoryStep({"messages": [SYSTEM, ASKED], "tools": TOOLS}, CALLED),
        TrajectoryStep({"messages": [SYSTEM, ASKED, CALLED, RESULT], "tools": TOOLS}, ANSWERED),
    ]

    def rows(ids, **metadata):
        episode = Trajectory.from_arrays(
            {"token_ids": ids, **columns}, steps=steps, tokenizer="base", metadata=metadata
        )
        write_events(tmp_path / "t.jsonl", "trajectories", [episode])
        return [row for _, row in from_file(tmp_path / "t.jsonl", TrajectoryChoice("tuned", -1, decode=qwen.decode))]

    own = [*qwen.encode("Cold?"), *qwen.encode("weather"), 1, *qwen.encode("Very.")]
    assert [learnt(qwen, row) for row in rows(own)] == ["weather", "Very."]
    (row,) = rows([5, 6, *own[2:]])
    assert shown(qwen, row) == shown(qwen, TOOL_ROWS["openai"])
    assert learnt(qwen, row) == learnt(qwen, TOOL_ROWS["openai"])
    assert rows([5, 6, *own[2:]], truncated=True) == rows(own, reward=None) == []
