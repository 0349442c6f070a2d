import ast
import json

import pytest

from trainwire.training.repair import CodeFuseCGMDataset, Patch
from trainwire.training.repair.data import divide, split
from trainwire.training.repair.prompts import PromptSettings
from trainwire.training.repair.sandbox import SandboxLimits
from trainwire.training.repair.seeding import mutations
from trainwire.training.repair.workspace import Workspace

FILES = {
    "shop/__init__.py": "",
    "shop/prices.py": "def net(price, tax):\r\n    é = 'é'; return price - tax\r\n\r\n"
    "def unused(a):\r\n    return a + 1\r\n",
    "shop/cart.py": "from shop.prices import net\n\nclass Cart:\n"
    "    def total(self, price):\n        return net(price, 1)\n",
    "tests/test_cart.py": "from shop import cart, prices\n\ndef test_total():\n    assert cart.Cart().total(5) == 4\n",
    "tests/test_broken.py": "def test_net():\n    assert not 'net'\n",
}


@pytest.mark.parametrize(
    ("line", "wrong"),
    [
        ("return (x) <= (y)", {"return (x) > (y)"}),
        ("return x is not None or 'x + y'", {"return x is None or 'x + y'", "return x is not None and 'x + y'"}),
        ("return not (x)", {"return (x)"}),
        ("if x: y += 1", {"if not x: y += 1", "if x: y -= 1", "if x: y += 2"}),
        ("return f(x, y.z), True", {"return f(y.z, x), True", "return f(x, y.z), False"}),
        ("return a, b", {"return b, b"}),
        ("return (x +\n y)", set()),
    ],
)
def test_a_mutation_changes_one_thing_in_one_line(line, wrong):
    source = f"def f(a, b):\n    {line}".encode()
    lines = source.splitlines()
    found = mutations(ast.parse(source).body[0], lines)
    assert {(lines[1][: m.start] + m.text + lines[1][m.end :]).decode().strip() for m in found} == wrong


def test_each_seeded_bug_fails_its_tests_and_its_answer_mends_it(command, tmp_path):
    for path, text in FILES.items():
        (tmp_path / "shop-1" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "shop-1" / path).write_bytes(text.encode())
    printed = command("seed-bugs", "shop-1", "--count", 2, "--name-function")
    rows = [json.loads(line) for line in printed.splitlines()]
    assert {path for row in rows for path in row["files"]} == {"shop/prices.py", "shop/cart.py"}
    (tmp_path / "bugs.jsonl").write_text(printed)
    for row, example in zip(rows, CodeFuseCGMDataset(tmp_path / "bugs.jsonl"), strict=True):
        workspace, fix = Workspace(example, SandboxLimits(), PromptSettings()), Patch.parse(example.answer)
        assert row["tests"] == ["tests/test_cart.py"] and workspace.test_patch(fix).passed
        assert fix.apply(workspace.editable) == {path: FILES[path].encode() for path in row["files"]}
        assert workspace.suspects[0].label == row["metadata"]["function"]
    assert all((tmp_path / "shop-1" / path).read_bytes() == text.encode() for path, text in FILES.items())
    assert "has no test_" in command("seed-bugs", "shop-1/shop", code=2)


def test_a_repository_is_held_out_whole_and_ppo_gets_no_task_that_sft_saw(dataset, row):
    rows = [row | {"id": str(n), "split_group": f"repo-{n % 4}"} for n in range(16)]
    training, held_out = split(dataset(*rows), 0.25)
    assert len(held_out) == 4 and not {each.split_group for each in held_out} & {each.split_group for each in training}
    unsolved, untested = dataset(row | {"id": "open", "answer": None}, {"prompt": "?", "answer": "!"})
    taught, tasks = divide([*training, unsolved, untested], 0.5)
    assert len(tasks) == 7 and unsolved in tasks and untested in taught
    assert not any(each in tasks for each in taught if each.answer)
    assert divide(training, 0) == (training, training)
