"""The home's records stay bounded, whole, and useful."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from trainwire.history import store
from trainwire.history.facts import Failure, RunFacts
from trainwire.history.store import RunRecord, RunStore
from trainwire.history.triage import triage
from trainwire.infra.maintenance import backup_files
from trainwire.infra.maintenance.archive import create_backup, open_backup
from trainwire.schemas import Diagnosis

HEALTHY = Diagnosis(run_id="", status="healthy", faults=[])


def record(number, error=None, script="/a.py", **settings):
    ending = {"status": "failed", "exit_code": 1} if error else {"status": "finished", "exit_code": 0}
    known = {"failure": Failure(error=error)} if error else {"diagnosis": HEALTHY}
    facts = RunFacts(script=script, settings=settings)
    return RunRecord(run_id=f"r{number}", start_ts=float(number), facts=facts, **ending, **known)


def test_parallel_runs_keep_the_bound_and_each_scripts_last_good_run(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_RECORDS", 10)
    for each in (record(1), record(2), record(3, script="/b.py")):
        RunStore(tmp_path).save(each)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda number: RunStore(tmp_path).save(record(number, "error")), range(4, 60)))
    assert [each.run_id for each in RunStore(tmp_path).recent()] == [f"r{n}" for n in (*range(59, 51, -1), 3, 2)]


def test_a_damaged_record_is_passed_over_and_pruning_keeps_the_last_good_run(tmp_path):
    runs = RunStore(tmp_path)
    for each in (record(1), record(2), record(3, "error"), record(4, "error")):
        runs.save(each)
    newest = max((tmp_path / "runs").iterdir())
    newest.write_bytes(newest.read_bytes()[:40])
    assert [each.run_id for each in runs.recent()] == ["r3", "r2", "r1"]
    assert (runs.prune(time.time() - 60), runs.prune(time.time() + 60, dry_run=True)) == (0, 3)
    assert runs.prune(time.time() + 60) == 3
    assert list(runs.recent()) == [record(2)]


def test_triage_finds_a_value_a_threshold_and_a_pair():
    def runs(start, error, *settings):
        return [record(start + n, error and error.format(n), seed=start + n, **each) for n, each in enumerate(settings)]

    fine = {"act": "relu", "buffer": 10, "opt": "sgd", "amp": False}
    groups = triage(
        runs(0, None, fine, fine | {"buffer": 50}, fine | {"amp": True}, fine | {"opt": "adam"})
        + runs(10, "KeyError: 'swiglu'", *(fine | {"act": "swiglu", "buffer": size} for size in (10, 50, 900)))
        + runs(20, "MemoryError: {}.5 GiB", fine | {"buffer": 900}, fine | {"buffer": 5000})
        + runs(30, "TypeError: half", fine | {"opt": "adam", "amp": True})
    )
    assert [(group.runs, group.common) for group in groups] == [
        (["r10", "r11", "r12"], {"act": "swiglu"}),
        (["r20", "r21"], {"buffer": ">= 900"}),
        (["r30"], {"opt": "adam", "amp": True}),
    ]


def test_the_records_are_in_the_homes_backup(tmp_path):
    RunStore(tmp_path / "old").save(record(1))
    with create_backup(tmp_path / "backup.zip") as archive:
        backup_files.save_files(tmp_path / "old", archive, "key")
    with open_backup(tmp_path / "backup.zip") as archive:
        backup_files.load_files(tmp_path / "new", archive)
    assert list(RunStore(tmp_path / "new").recent()) == [record(1)]


def test_a_run_is_never_earlier_than_itself(tmp_path):
    good = replace(record(1), start_ts=1.0000004)
    RunStore(tmp_path).save(good)
    assert [len(list(RunStore(tmp_path).finished(good.facts.script, ts))) for ts in (good.start_ts, 2)] == [0, 1]
