"""A log gives the clean log's answer and line numbers, however it was saved."""

import bz2
import codecs
import gzip
import json
import lzma
import os
import random
import subprocess
import sys
import threading

import pytest

STAMP = "2025-03-01T03:00:00.123456789Z"


def each(wrap):
    return lambda text: "".join(f"{wrap(line)}\n" for line in text.splitlines())


def records(make):
    return each(lambda line: json.dumps(make(line)))


def members(pack):
    return lambda text: pack(text[:100].encode()) + pack(text[100:].encode())


FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr-crlf": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no-last-newline": str.rstrip,
    "bom": lambda text: text.encode("utf-8-sig"),
    **{
        f"{code}{'-bom' * bom}": lambda text, code=code, bom=bom: ("\ufeff" * bom + text).encode(code)
        for code in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        for bom in (0, 1)
    },
    "appended-utf-16": lambda text: text[:19].encode() + text[19:].encode("utf-16-le"),
    "truncated-while-written": lambda text: b"\0" * 5000 + text.encode(),
    "gzip": members(gzip.compress),
    "bzip2": members(bz2.compress),
    "xz": members(lzma.compress),
    "gzip-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "colour": each(lambda line: f"\x1b[1;38:5:196m{line[:9]}\x1b[0m{line[9:]}\x1b[K"),
    "bars": each(lambda line: f"\r 10%|█ | 1/10 [00:01<00:09]\r 20%|██ | 2/10 [00:02<00:08]\r{line}"),
    "docker": records(lambda line: {"log": f"{line}\n", "stream": "stderr", "time": STAMP}),
    "docker-reordered": records(lambda line: {"time": STAMP, "stream": "stderr", "log": f"{line}\r\n"}),
    "fluent-bit": records(lambda line: {"date": 1.5, "log": line, "stream": "stderr"}),
    "cri": each(lambda line: f"{STAMP} stderr F {line}"),
    "journald": records(lambda line: {"PRIORITY": "6", "_PID": "7", "MESSAGE": line}),
    "journald-bytes": records(lambda line: {"MESSAGE": list(f"\x1b[31m{line}".encode())}),
    "cloud-logging": records(lambda line: {"severity": "ERROR", "jsonPayload": {"log": line}}),
    "logger-in-docker": records(lambda line: {"log": json.dumps({"ts": 1, "msg": line}) + "\n"}),
}
PREFIXES = [
    "\x1b[36m(RolloutWorker pid=4242, ip=10.0.0.7)\x1b[0m ",
    "[rank3]: ",
    "[default0]:",
    " 3: ",
    "[pod/trainer-0/main] ",
    "trainer-1  | ",
    f"{STAMP} ",
    "[2025-03-01 03:00:00] ",
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_answer(diagnose, crash, form):
    clean, saved = diagnose(crash), diagnose(FORMS[form](crash))
    assert clean.lines == [6]
    assert (saved.answers, saved.code, saved.err) == (clean.answers, 1, "")


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_launchers_prefix_changes_neither_fault_nor_line(diagnose, crash, prefix):
    prefixed = diagnose(each(lambda line: prefix + line)(crash))
    assert (prefixed.fault, prefixed.lines) == (diagnose(crash).fault, [6])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Mémoire épuisée, Größe"),
        ("cp1251", "Не удается найти указанный файл"),  # noqa: RUF001
        ("cp866", "Не удается найти указанный файл"),  # noqa: RUF001
        ("gbk", "页面文件太小"),
        ("cp932", "ページング ファイルが小さすぎます"),
        ("euc_jp", "メモリを確保できません"),
        ("cp949", "페이징 파일이 너무 작습니다"),
    ],
)
def test_a_log_in_a_code_page_is_diagnosed_by_its_ascii(diagnose, crash, encoding, words):
    result = diagnose(f"{words}\n{crash}".encode(encoding))
    assert (result.fault, result.lines) == ("gpu-oom", [7])


def test_a_split_line_is_joined_across_the_other_stream(diagnose, crash):
    error = crash.splitlines()[-1]
    parts = [("stderr", error[:12]), ("stdout", "other\n"), ("stderr", f"{error[12:]}\n")]
    docker = "".join(json.dumps({"stream": stream, "log": text}) + "\n" for stream, text in parts)
    cri = "".join(f"{STAMP} {s} {'F' if text[-1] == chr(10) else 'P'} {text.rstrip()}\n" for s, text in parts)
    assert diagnose(docker).answers == diagnose(cri).answers == diagnose(f"{error}\nother\n").answers


def test_a_json_loggers_traceback_is_read_at_its_record(diagnose, crash):
    log = [{"level": "info", "message": "start"}, {"level": "error", "message": "failed", "exc_info": crash}]
    assert diagnose("".join(json.dumps(record) + "\n" for record in log)).lines == [2]
    assert diagnose(json.dumps(log, indent=1)).lines == [9]


@pytest.mark.parametrize("start", ['{\n "lr": 0.1\n}\n', '{"betas": [0.9, 1]}\n', '[{"a": 1}]\n', "1, 2\n"])
def test_a_log_may_begin_like_data(diagnose, crash, start):
    assert diagnose(start + crash).lines == [6 + start.count("\n")]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, lambda data: bz2.compress(data, 1)])
def test_a_cut_off_archive_is_diagnosed_and_says_so(diagnose, crash, pack):
    packed = pack((crash + random.Random(0).randbytes(150_000).hex("\n", 20)).encode())
    result = diagnose(packed[: len(packed) * 2 // 3])
    assert (result.lines, result.code) == ([6], 1)
    assert "cut off" in result.err


def test_an_error_in_the_middle_of_a_huge_bar_is_found(diagnose, crash):
    bar = "\r 10%|█ | 1/10 [00:01<00:09]" * 100_000
    result = diagnose(f"start\n{bar}\r{crash.splitlines()[-1]}{bar}\n")
    assert (result.fault, result.lines) == (diagnose(crash).fault, [2])


def notebook(outputs, indent=1):
    source = ["raise RuntimeError('NCCL error: unhandled system error')"]
    cells = [{"cell_type": "code", "outputs": outputs, "source": source}]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=indent)


@pytest.mark.parametrize("indent", [1, None])
@pytest.mark.parametrize("kind", ["traceback", "summary", "stream"])
def test_a_notebook_is_judged_by_its_outputs_at_the_files_lines(diagnose, crash, kind, indent):
    name, value = crash.splitlines()[-1].split(": ")
    frames = [
        "Cell \x1b[0;32mIn[3], line 1\x1b[0m\n----> 1 model(batch)\n",
        f"\x1b[0;31m{name}\x1b[0m: {value}",
    ]
    error = {
        "ename": name,
        "evalue": value,
        "output_type": "error",
        "traceback": frames * (kind != "summary"),
    }
    text = notebook([{"text": crash.splitlines(True)} if kind == "stream" else error], indent)
    result = diagnose(text)
    assert result.fault == diagnose(crash).fault
    assert "CUDA out of memory" in text.split("\n")[result.lines[0] - 1]


def test_a_notebooks_source_is_not_evidence(diagnose):
    assert diagnose(notebook([{"output_type": "stream", "text": ["done\n"]}])).code == 0
    assert "without outputs" in diagnose(notebook([])).err


def test_a_named_pipe_is_read(run, tmp_path, crash):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[crash], daemon=True).start()
    assert run(pipe).lines == [6]


@pytest.mark.parametrize("name", ["a b.log", "*.log", "новый\n.log", os.fsdecode(b"\xff.log"), "x.csv", "x.gz"])
def test_a_files_name_does_not_matter(run, tmp_path, crash, name):
    (tmp_path / name).write_text(crash)
    result = run(tmp_path / name)
    assert (result.lines, result.answers[0]["source"]) == ([6], str(tmp_path / name))


def test_a_plain_log_on_standard_input_loads_no_other_formats_reader(crash):
    script = "import sys; from trainwire.cli.main import main; main(['diagnose']); print(*sys.modules)"
    log = codecs.BOM_UTF8 + crash.encode()
    out = subprocess.run([sys.executable, "-c", script], input=log, capture_output=True, check=True).stdout
    assert b"standard input:" in out and b"line 6 |" in out
    loaded = {name.rpartition(b".")[2] for name in out.split() if name.startswith(b"trainwire.diagnosis.readers.")}
    assert loaded - {b"log_copy"} == {b"files", b"folders", b"formats", b"opening", b"rollout_dumps"}  # for its kind
