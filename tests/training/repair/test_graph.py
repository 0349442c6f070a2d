import json

import pytest

from trainwire.training.repair import GraphLinearizer, SnippetFormatter, repository_graph
from trainwire.training.repair.graph import CodeGraph, build_graph
from trainwire.training.repair.prompts import PromptSettings, Snippet
from trainwire.training.repair.recipe import EpisodeSettings

FILES = {
    "src/shop/__init__.py": "from .cart import Cart\n",
    "src/shop/base.py": "RATE: float = 0.2\n\nclass Base:\n    def tax(self, x):\n        return x * RATE\n",
    "src/shop/cart.py": (
        "from . import base\n\ndef price():\n    return 1\n\n"
        "class Cart(base.Base):\n    'Holds things.'\n    @property\n    def total(self):\n"
        "        return self.tax(price())\n    def sort(self, price):\n        return lambda: price()\n"
    ),
    "tests/test_cart.py": "import shop\n\ndef test_total():\n    assert shop.Cart().total\n",
    "broken.py": "def (:\n",
    "README.md": "Shop.\n",
    ".venv/lib.py": "x = 1\n",
}


def test_a_repository_gives_every_kind_of_node_and_the_edges_between_them(tmp_path):
    for path, text in FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    written = json.loads(json.dumps(repository_graph(tmp_path).to_json()))
    graph = CodeGraph.from_json(written)
    kinds = {"Repo", "Package", "File", "TextFile", "Class", "Function", "Attribute", "Lambda"}
    assert {node["nodeType"] for node in written["nodes"]} == kinds
    named = {node.id: node.label.removeprefix("src/shop/") for node in graph.nodes.values()}
    assert {(named[e.source], e.kind, named[e.target]) for e in graph.edges if e.kind != "contains"} == {
        ("__init__.py", "imports", "cart.py::Cart"),
        ("cart.py", "imports", "base.py"),
        ("tests/test_cart.py", "imports", "__init__.py"),
        ("cart.py::Cart", "extends", "base.py::Base"),
        ("cart.py::Cart.total", "calls", "base.py::Base.tax"),
        ("cart.py::Cart.total", "calls", "cart.py::price"),  # and not from `sort`, whose argument hides it
        ("base.py::Base.tax", "references", "base.py::RATE"),
        ("tests/test_cart.py::test_total", "calls", "cart.py::Cart"),
    }
    (cart,) = (node for node in written["nodes"] if node.get("className") == "Cart")
    assert (cart["comment"], cart["startLoc"], cart["endLoc"]) == ("Holds things.", 6, 12)
    assert "total" in cart["text"] and "total" not in cart["clean_text"]
    assert graph.at("src/shop/cart.py", 8).name == "total"
    assert graph.named("broken.py") and not graph.named("lib.py")


@pytest.mark.parametrize("folder", ["", "python/shop/"])
def test_a_package_is_found_by_its_own_name_wherever_it_lies(folder):
    files = {"__init__.py": b"from shop.a import *", "a.py": b"from shop import *\ndef f(): len(g())"}
    files["b.py"] = b"import shop\ndef g(): shop.f()"
    graph = build_graph({folder + path: text for path, text in files.items()}, "shop")
    assert [graph.nodes[edge.target].name for edge in graph.edges if edge.kind == "calls"] == ["f"]


def test_a_graph_from_elsewhere_is_written_with_its_names_and_edges():
    nodes = [
        {"id": 1, "nodeType": "Textfile", "name": "notes.txt", "path": "docs", "text": "0123456789"},
        {"id": 2, "nodeType": "File", "fileName": "a.py", "filePath": "pkg"},
        {"id": 3, "nodeType": "Class", "className": "A", "comment": "Does a.", "text": "class A"},
        {"id": 4, "nodeType": "Function", "name": "dropped"},
    ]
    edges = [{"edgeType": "contains", "source": 2, "target": target} for target in (3, 4, 99)]
    graph = CodeGraph.from_json({"nodes": nodes, "edges": edges})
    assert GraphLinearizer(max_nodes=3, max_chars=8).linearize(graph).split("\n") == [
        "textfile docs/notes.txt",
        "  | 01234567 ...",
        "file pkg/a.py",
        "  contains pkg/a.py::A",
        "class pkg/a.py::A",
        "  | Does a.",
        "  | class A",
    ]
    assert list(GraphLinearizer(max_nodes=2).focus(graph, "dropped is slow").nodes) == ["4", "2"]


def test_a_snippet_is_numbered_and_its_heading_says_what_is_shown():
    snippets = [Snippet("a.py", 9, ("x", "y", "z"))] * 2
    assert SnippetFormatter(max_snippets=1, max_lines=2).format(snippets) == "a.py:9-10\n9|x\n10|y"


def test_the_suspects_are_what_the_failing_test_reaches(workspace):
    files = {
        "calc.py": "import deep\ndef unused(): pass\ndef add(a, b):\n    return deep.plus(a, b)\n",
        "deep.py": "def other(): pass\ndef plus(a, b):\n    return a - b\n",
        "check.py": "import calc\nassert calc.add(2, 3) == 5\n",
    }
    model_input = workspace(files=files, issue="").model_input()
    assert [(snippet.path, snippet.start) for snippet in model_input.snippets] == [("calc.py", 3), ("deep.py", 2)]
    assert "[Subgraph]" not in PromptSettings().prompt(model_input).body
    prompts = PromptSettings(graph=GraphLinearizer(max_nodes=8))
    with_graph = workspace(EpisodeSettings(agent="cgm", prompts=prompts), files=files, issue="").model_input()
    assert "calls deep.py::plus" in prompts.prompt(with_graph).body
    raising = files | {"deep.py": "def plus(a, b):\n" + "    a += 0\n" * 100 + "    return c\n"}
    first = workspace(files=raising).model_input().snippets[0]
    assert (first.path, first.end, len(first.lines)) == ("deep.py", 102, 40)


def test_a_file_that_does_not_parse_is_the_suspect(workspace, row):
    model_input = workspace(files=row["files"] | {"calc.py": "def add(a, b)\n    return a + b\n"}).model_input()
    assert "SyntaxError" in model_input.failure and model_input.snippets[0].lines[0] == "def add(a, b)"
