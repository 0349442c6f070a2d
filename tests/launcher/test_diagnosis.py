import signal
import socket
import subprocess
import sys
from textwrap import dedent
from types import SimpleNamespace

import pytest

from trainwire.launcher.output import OutputBuffer, OutputWorker
from trainwire.launcher.process import Exit
from trainwire.launcher.system_metrics import SystemMonitor

MISSING_MODULE = "print('starting'); import no_such_module"
DIVERGES = """
    for step in range(30):
        print({"step": step, "loss": 0.5 if step < 20 else float("nan")})
"""


def test_a_failure_is_diagnosed_on_stderr_with_no_stack(jobs):
    result = jobs.run(MISSING_MODULE, "--run-id", "ppo-7")
    _, report = result.stderr.split(b"run ppo-7:")
    assert (result.returncode, result.stdout) == (1, b"starting\n")
    assert b"confidence" in report and b"no_such_module" in report


def test_a_failure_that_says_nothing_is_still_reported_on_a_line_of_its_own(jobs):
    result = jobs.run(["sh", "-c", "printf '42%%' >&2; exit 3"], "--run-id", "ppo-7")
    assert result.stderr.startswith(b"42%\nrun ppo-7:") and b"unknown" in result.stderr


def test_a_silent_fault_is_reported_at_a_clean_exit(jobs):
    result = jobs.run(DIVERGES)
    assert result.returncode == 0 and b"nan-divergence" in result.stderr


def test_a_fault_in_a_job_that_goes_on_gets_one_line_and_waits_for_the_bar(jobs):
    jobs.patch_wrapper(
        "from trainwire.launcher import system_metrics, supervisor\n"
        "system_metrics.INTERVAL_S = supervisor.DIAGNOSE_INTERVAL_S = 0.1; system_metrics.MAX_CPU_SHARE = 1",
    )
    bar = """
    sys.stderr.write("\\r50%")
    """
    then = """
    time.sleep(2)
    sys.stderr.write("\\r100%\\n")
    sys.stdin.read()
    """
    job = jobs.start(bar + DIVERGES + then)
    assert job.stderr.readline() == b"\r50%\r100%\n"
    assert b"(nan-divergence)" in job.stderr.readline()
    assert job.poll() is None


def test_a_divergence_in_the_middle_of_a_long_tqdm_bar_is_placed_at_its_first_step(jobs):
    code = """
        from tqdm import trange
        for step in (bar := trange(3000, mininterval=0)):
            bar.set_postfix(step=step, loss=1 / (step + 1) if step < 1500 else float("nan"))
    """
    result = jobs.run([word for word in jobs.python(code) if word != "-S"], "--run-id=r")
    report = result.stderr.split(b"run r:")[1]
    assert b"nan-divergence" in report and b"1500" in report


def test_a_divergence_in_a_tqdm_bar_is_fixed_before_the_bar_ends(jobs):
    code = """
        from tqdm import trange
        diverges = sys.argv[1] == "0.3"
        for step in (bar := trange(10**6 if diverges else 150)):
            bar.set_postfix(loss=float("nan") if diverges and step >= 20 else 1 / (step + 1))
            time.sleep(0.05)
    """
    job = [word for word in jobs.python(code) if word != "-S"]
    result = jobs.run([*job, "{lr}"], "--fix=auto", "--param=lr=0.3")
    assert result.returncode == 0 and b"calm-divergence is verified" in result.stderr


def test_the_report_repeats_no_secret(jobs):
    token = "hf_" + "a1B2" * 9
    report = jobs.run(f"raise ValueError('bad ' + {token!r})", "--run-id", "r").stderr.split(b"run r:")[1]
    assert b"[REDACTED]" in report and token.encode() not in report


@pytest.mark.parametrize("steps", [200, 30_000])
def test_values_given_only_to_the_sdk_are_diagnosed_with_no_stack(jobs, steps):
    code = f"""
        import trainwire
        with trainwire.init() as run:
            for step in range({steps}):
                run.log({{"loss": 1 / (step + 1) if step < {steps} - 5 else float("nan")}}, step)
    """
    result = jobs.run([word for word in jobs.python(code) if word != "-S"])
    assert result.returncode == 0 and b"nan-divergence" in result.stderr and b"skipped" not in result.stderr


ANSWERS = {
    "dies": "",
    "exits with 0": "signal.signal(number, lambda *_: sys.exit())",
    "exits with 1": "signal.signal(number, lambda *_: sys.exit(1))",
    "loses a worker": "signal.signal(number, lambda *_: exec('raise BrokenPipeError(32, \"Broken pipe\")'))",
    "complains": "signal.signal(number, lambda *_: sys.exit('SignalException: Process 7 got signal: 15'))",
}


def stopped(jobs, number, answer, code):
    wait = "import threading; threading.Timer(0.1, print, ['ready']).start()\nwhile 1: threading.Event().wait(1)"
    job = jobs.start(f"number = {int(number)}\n{ANSWERS[answer]}\n{dedent(code)}\n{wait}", "--run-id=r")
    while job.stdout.readline() != b"ready\n":
        pass
    job.send_signal(number)
    return job.stderr.read().decode().partition(f"trainwire: run r was stopped by {number.name}\n")


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_healthy_job_that_a_person_stops_is_stopped_and_not_failed(jobs, number, answer):
    _, said, report = stopped(jobs, number, answer, "print('step 1 loss 0.5')")
    assert said and report == ""


@pytest.mark.parametrize(("number", "answer"), [(signal.SIGINT, "dies"), (signal.SIGTERM, "complains")])
def test_a_stop_does_not_replace_a_divergence(jobs, number, answer):
    *_, report = stopped(jobs, number, answer, DIVERGES)
    assert "nan-divergence" in report and "job-preempted" not in report


def test_a_stop_does_not_replace_a_hang_though_the_job_prints_as_it_stops(jobs):
    jobs.speed_up_time()
    code = """
        signal.signal(signal.SIGTERM, lambda *_: (print("saving"), time.sleep(1), sys.exit(143)))
        print("step 1")
        time.sleep(300)
    """
    job = jobs.start(code)
    assert b"(training-hang)" in job.stderr.readline()
    job.terminate()
    report = job.stderr.read()
    assert b"training-hang" in report and b"job-preempted" not in report


def test_a_fault_met_while_stopping_is_still_told(jobs):
    *_, report = stopped(
        jobs, signal.SIGTERM, "dies", "signal.signal(number, lambda *_: open('/dev/full', 'wb', 0).write(b'x'))"
    )
    assert "disk-full" in report


def test_sigterm_to_the_job_alone_is_a_preemption(jobs):
    assert b"job-preempted" in jobs.run("os.kill(os.getpid(), signal.SIGTERM)").stderr


def test_a_broken_user_catalogue_is_named_and_the_built_in_one_answers(jobs):
    (jobs.folder / "mine.yaml").write_text("faults: [")
    jobs.env["TRAINWIRE_FAULTS"] = "mine.yaml"
    result = jobs.run(MISSING_MODULE)
    assert result.returncode == 1 and b"confidence" in result.stderr and b"mine.yaml" in result.stderr


@pytest.mark.parametrize(("bug", "told"), [("1 / 0", b"ZeroDivisionError"), ("time.sleep(999)", b"timed out")])
def test_a_bug_in_the_diagnosis_neither_harms_nor_stalls_the_job(jobs, bug, told):
    jobs.patch_wrapper(
        "from trainwire.launcher import output; output.WORKER_TIMEOUT_S = 2\n"
        f"from trainwire.diagnosis.engine import DiagnosisEngine; DiagnosisEngine.read = lambda *_, **__: {bug}",
    )
    result = jobs.run(["sh", "-c", "seq 200000; exit 5"])
    assert (result.returncode, result.stdout.count(b"\n")) == (5, 200_000)
    assert result.stderr.count(told) == 1


def test_an_absent_broker_costs_neither_output_nor_diagnosis(jobs):
    with socket.socket() as deaf:  # bound, so that the port is ours, and not listening
        deaf.bind(("127.0.0.1", 0))
        jobs.env["TRAINWIRE_BROKERS"] = f"127.0.0.1:{deaf.getsockname()[1]}"
        result = jobs.run(MISSING_MODULE)
    assert (result.returncode, result.stdout) == (1, b"starting\n") and b"confidence" in result.stderr


@pytest.mark.parametrize(("kills", "ended"), [([4, 4], Exit(signal=9)), ([4, 5], Exit(0))])
def test_earlier_kills_and_those_that_the_job_survived_are_not_blamed(kills, ended):
    monitor = SystemMonitor(SimpleNamespace(oom_kills=iter(kills).__next__), [])
    monitor.close()
    assert monitor.out_of_memory(SimpleNamespace(pid=7), ended) is None


def test_output_that_outruns_a_worker_is_marked_and_reported_and_its_end_is_kept():
    warnings, seen = [], []
    worker = OutputWorker("sending", SimpleNamespace(on_lines=lambda _, lines: seen.extend(lines)), 0, warnings)
    worker.buffer = OutputBuffer(capacity=14)
    for step in range(100):
        worker.buffer.put("stderr", b"step %d\n" % (step % 10))
    worker.start()
    worker.finish(lambda: seen.append("closed"))
    assert seen == ["[trainwire: 686 bytes skipped]", "step 8", "step 9", "closed"]
    assert warnings == ["sending skipped 686 bytes of output that came too fast"]


def test_the_sdks_own_warnings_is_not_taken_for_the_jobs(jobs):
    code = """
        import resource, trainwire
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        with trainwire.init() as run:
            run.log({"loss": 0.3})
            time.sleep(1)
        print("trainwire: cannot write to /spool, so events wait in memory: No space left on device")
    """
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        jobs.env["TRAINWIRE_BROKERS"] = f"127.0.0.1:{closed.getsockname()[1]}"
        result = jobs.run([word for word in jobs.python(code) if word != "-S"])
    assert b"events wait in memory" in result.stderr and b"trainwire: lost" in result.stderr
    assert result.returncode == 0 and b"confidence" not in result.stderr


@pytest.mark.parametrize(("kl", "is_fault"), [(0.01, False), (40, True)])
def test_metrics_that_go_only_to_tensorboard_are_diagnosed_at_the_end(tmp_path, kl, is_fault):
    def command(folder, kl):
        script = f"""
        from tensorboard.summary import Writer
        writer = Writer("runs/{folder}")
        for step in range(20):
            writer.add_scalar("losses/approx_kl", 0.01 if step < 10 else {kl}, step)
        writer.close()
        """
        return [sys.executable, "-c", dedent(script)]

    subprocess.run(command("another-job", 40), cwd=tmp_path, check=True)
    wrapper = [sys.executable, "-m", "trainwire.cli", "run", "--"]
    result = subprocess.run([*wrapper, *command("ours", kl)], cwd=tmp_path, capture_output=True, check=True)
    assert (b"kl-blowup" in result.stderr) == is_fault
