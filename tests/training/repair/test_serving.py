import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from trainwire.common.http import HttpStatusError, request_json
from trainwire.errors import TrainwireError
from trainwire.training.repair import BadPatch, CodeFuseCGMClient, CodeFuseCGMGenerator, Patch
from trainwire.training.repair.patch_api import PatchServer
from trainwire.training.repair.prompts import GraphLinearizer, PromptSettings
from trainwire.training.repair.recipe import EpisodeSettings

SNIPPETS = [{"path": "a.py", "start": 1, "end": 1, "snippet": ["x = 1"]}]
PATCH = Patch.parse("Why.\n@@ a.py:1-1\nx = 2\n")


@contextmanager
def serving(generate, key=None):
    with PatchServer(SimpleNamespace(generate=generate), key=key) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def test_a_served_model_gives_the_patch_that_a_local_one_does(taught, workspace, row):
    generator, model_input = CodeFuseCGMGenerator(taught("cgm")), workspace().model_input()
    with serving(generator.generate, "key") as url:
        assert (
            CodeFuseCGMClient(url, "key").generate(model_input)
            == generator.generate(model_input)
            == Patch.parse(row["answer"])
        )
        with pytest.raises(BadPatch, match="within 2 tokens"):
            CodeFuseCGMClient(url, "key").generate(model_input, max_tokens=2)
        with pytest.raises(HttpStatusError, match="401"):
            CodeFuseCGMClient(url, "other").generate(model_input)


@pytest.mark.parametrize(
    "changes", [{}, {"plan": "Do\nthis", "issue": "\nTwo\nlines é", "prompt": "Now."}, {"snippets": ()}]
)
def test_the_server_makes_the_prompt_that_the_client_would(workspace, row, changes):
    files = row["files"] | {"calc.py": "class C:\n    def f(self): pass\ndef add(a, b):\n    return C.f(a)\n"}
    rules = EpisodeSettings(agent="cgm", prompts=PromptSettings(graph=GraphLinearizer(max_nodes=8)))
    model_input, got = replace(workspace(rules, files=files).model_input(), **changes), []
    with serving(lambda *request: got.append(request) or PATCH) as url:
        assert CodeFuseCGMClient(url).generate(model_input, 0.5, 9) == PATCH
    ((example, *sampling),) = got
    assert PromptSettings().prompt(example) == PromptSettings().prompt(model_input) and sampling == [0.5, 9]
    assert "calls calc.py::C.f" in PromptSettings().prompt(example).body


def test_a_request_with_none_of_our_additions_is_served():
    request = {"issue": {"title": "T"}, "plan": {"targets": []}, "plan_text": "P", "subgraph": [], "snippets": SNIPPETS}
    with serving(lambda *_: PATCH) as url:
        edit = {"path": "a.py", "start": 1, "end": 1, "new_text": "x = 2\n"}
        assert request_json("it", url, None, 60, request) == {"patch": {"edits": [edit], "summary": "Why."}}


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ({"snippets": []}, "shows no code"),
        ({"snippets": [1]}, r"snippets\[0\]"),
        ({"graph": "graph.json"}, "not as a path"),
        ({"model_config": {"temperature": "hot"}}, "temperature"),
        ({"model_config": {"max_tokens": 0}}, "max_tokens"),
    ],
)
def test_a_bad_request_is_refused_with_its_reason(bad, said):
    with serving(lambda *_: PATCH) as url, pytest.raises(HttpStatusError, match=f"400.*{said}"):
        request_json("it", url, None, 60, {"snippets": SNIPPETS} | bad)


def test_a_malformed_edit_from_a_server_is_an_error(workspace):
    answer = SimpleNamespace(to_json=lambda: {"edits": [*PATCH.to_json()["edits"], {"path": "a.py"}]})
    with serving(lambda *_: answer) as url, pytest.raises(BadPatch, match="edit 2 needs `start`"):
        CodeFuseCGMClient(url).generate(workspace().model_input())


def test_the_server_does_not_face_other_hosts_without_a_key():
    with pytest.raises(TrainwireError, match="TRAINWIRE_CGM_KEY"):
        PatchServer(None, "0.0.0.0")
