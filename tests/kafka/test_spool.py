import dataclasses
import json
import math
import stat
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from trainwire.kafka.config import BrokerUnavailable
from trainwire.kafka.consumer import open_codec, read_stored
from trainwire.kafka.publisher import Publisher
from trainwire.kafka.spool import resend_orphans, unpack_records
from trainwire.schemas import LogChunk, Metrics
from trainwire.schemas.codec import versions
from trainwire.settings import Settings


@pytest.fixture
def send(run_id):
    def send(publisher, numbers):
        for number in numbers:
            publisher.send(Metrics(run_id=run_id, ts=1, stream="s", seq=number, values={"x": number}))
        return publisher

    return send


@pytest.fixture
def arrived(trainwire_stack, run_id):
    """With any repeats, which `replay` would hide."""

    def read():
        settings = trainwire_stack.settings
        messages = [m for m in read_stored(settings, "metrics") if m.key() == run_id.encode()]
        codec = open_codec(settings)
        return [codec.decode("metrics", message.value()).seq for message in messages]

    return read


@pytest.fixture
def frozen_broker(trainwire_stack, wait_until):
    if (pid := trainwire_stack.status()["kafka"]["pid"]) is None:
        pytest.skip("the broker is in a container, where a signal does not reach it")
    broker = psutil.Process(pid)

    @contextmanager
    def frozen():
        broker.suspend()
        try:
            # Until its main thread has handled the signal, the others still answer.
            wait_until(lambda: broker.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            broker.resume()

    return frozen


def test_a_frozen_broker_gets_everything_once_and_in_order_when_it_thaws(
    trainwire_stack, frozen_broker, tmp_path, send, arrived, wait_until
):
    publisher = Publisher(dataclasses.replace(trainwire_stack.settings, home=tmp_path))
    assert send(publisher, range(10)).flush(30)
    with frozen_broker():
        send(publisher, range(10, 500))
        wait_until(lambda: list(tmp_path.glob("spool/*/*.events")))
        send(publisher, range(500, 1000))
    send(publisher, range(1000, 1500)).close(30)
    assert arrived() == list(range(1500))
    assert publisher.dropped == 0
    assert list((tmp_path / "spool").iterdir()) == []


def test_one_dead_broker_does_not_end_the_wait_for_a_slow_one(
    trainwire_stack, frozen_broker, closed_port, tmp_path, send, arrived
):
    settings = replace(
        trainwire_stack.settings, home=tmp_path, brokers=f"{closed_port},{trainwire_stack.settings.brokers}"
    )
    with ThreadPoolExecutor() as pool, frozen_broker():
        closed = pool.submit(send(Publisher(settings), range(10)).close, 60)
        assert not wait([closed], timeout=2).done
    closed.result()
    assert arrived() == list(range(10))


def test_with_every_broker_dead_the_wait_ends_and_the_cause_is_reported(closed_port, tmp_path, send, wait_until, capfd):
    with closing(Publisher(Settings(home=tmp_path, brokers=closed_port))) as publisher:
        assert not send(publisher, range(10)).flush(math.inf)
        wait_until(lambda: "Connection refused" in capfd.readouterr().err)


def test_the_next_publisher_sends_what_was_left_before_its_own(moving, send, arrived, capfd):
    send(Publisher(moving.unavailable), range(100)).close(0)
    assert "unsent events are kept in" in capfd.readouterr().err
    send(Publisher(moving.unavailable), range(100, 200)).close(0)
    send(Publisher(moving.comes_back()), range(200, 300)).close(30)
    assert arrived() == list(range(300))
    assert moving.segments() == []


def test_a_killed_job_leaves_a_private_redacted_spool(moving, job, stored):
    source = """
        import glob
        run = trainwire.init(config={"password": "made-up-1"})
        run.log_stream("out").write(["api_key=made-up-2", "last words"])
        spooled = lambda: b"".join(open(f, "rb").read() for f in glob.glob(HOME + "/spool/*/*.events"))
        while b"last words" not in spooled():
            time.sleep(0.02)
        os.kill(os.getpid(), 9)
    """
    assert job(source.replace("HOME", repr(str(moving.home))), moving.env).returncode == -9
    files = [path for path in (moving.home / "spool").rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert not any(b"made-up" in path.read_bytes() for path in files)
    assert resend_orphans(moving.comes_back()) >= 2
    assert stored("logs")[0].lines == ["api_key=[REDACTED]", "last words"]


def test_a_spool_is_sent_by_one_process_only_and_not_while_its_writer_lives(moving, send, arrived):
    writer = send(Publisher(moving.unavailable), range(500))
    assert not writer.flush(0)
    back = moving.comes_back()
    assert resend_orphans(back) == 0
    writer.close(0)
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(resend_orphans, [back] * 4)) == 500
    assert arrived() == list(range(500))


def test_a_spool_never_goes_to_another_cluster(moving, send, trainwire_stack):
    send(Publisher(moving.unavailable), range(5)).close(0)
    assert resend_orphans(dataclasses.replace(trainwire_stack.settings, home=moving.home)) == 0
    assert moving.segments()


def test_resending_to_a_broker_that_is_unavailable_fails_clearly_and_keeps_the_spool(moving, send, monkeypatch):
    send(Publisher(moving.unavailable), range(5)).close(0)
    monkeypatch.setattr("trainwire.kafka.spool.TIMEOUT", 0.3)
    with pytest.raises(BrokerUnavailable, match=moving.unavailable.brokers):
        resend_orphans(moving.unavailable)
    monkeypatch.setattr("trainwire.kafka.spool.TIMEOUT", 30)
    assert resend_orphans(moving.comes_back()) == 5


def test_a_torn_tail_costs_one_event_and_is_reported(moving, send, arrived, capfd):
    send(Publisher(moving.unavailable), range(50)).close(0)
    last = moving.segments()[-1]
    last.write_bytes(last.read_bytes()[:-3])
    assert resend_orphans(moving.comes_back()) == 49
    assert arrived() == list(range(49))
    assert "cut short" in capfd.readouterr().err


def test_the_first_spool_format_stays_readable_and_damage_is_contained():
    record = bytes.fromhex("8c1be3230000001104000000036c6f677372756e6576656e74")
    content = b"trainwire spool 1\n" + record + record[:-1] + b"?" + record + bytes(64)
    assert unpack_records(content) == ([("logs", b"run", b"event")] * 2, 2)


def test_a_full_spool_keeps_the_start_and_the_end_and_counts_the_rest(moving, send, arrived, monkeypatch, capfd):
    monkeypatch.setenv("TRAINWIRE_SPOOL_MB", "0.125")
    publisher = send(Publisher(moving.unavailable), range(5000))
    publisher.close(0)
    assert sum(path.stat().st_size for path in moving.segments()) <= 2**17
    assert f"lost {publisher.dropped} events" in capfd.readouterr().err
    resend_orphans(moving.comes_back())
    numbers = arrived()
    assert (numbers[0], numbers[-1], numbers) == (0, 4999, sorted(numbers))
    assert len(numbers) + publisher.dropped == 5000


def test_old_spools_make_room_for_a_new_job(moving, send, arrived, monkeypatch, capfd):
    monkeypatch.setenv("TRAINWIRE_SPOOL_MB", "0.125")
    send(Publisher(moving.unavailable), range(5000)).close(0)
    publisher = send(Publisher(moving.unavailable), range(5000, 5500))
    publisher.close(0)
    assert publisher.dropped == 0 and "an earlier job left" in capfd.readouterr().err
    assert sum(path.stat().st_size for path in moving.segments()) <= 2**17
    resend_orphans(moving.comes_back())
    assert arrived()[-500:] == list(range(5000, 5500))


def test_with_no_broker_and_no_disk_memory_is_bounded_and_the_loss_is_reported(
    tmp_path, closed_port, send, monkeypatch, capfd
):
    monkeypatch.setattr("trainwire.kafka.outbox.MEMORY_BYTES", 20_000)
    (tmp_path / "file").touch()
    publisher = send(Publisher(Settings(home=tmp_path / "file" / "home", brokers=closed_port)), range(1000))
    assert publisher.dropped > 700
    publisher.close(0)
    assert publisher.dropped == 1000
    assert "lost 1000 events" in capfd.readouterr().err


def test_a_disk_that_fills_up_does_not_crash_the_job(moving, job):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with trainwire.init() as run:
            for step in range(1000):
                run.log({"x": 1}, step)
        print(run.dropped)
    """
    result = job(source, moving.env)
    assert result.returncode == 0 and "cannot write to" in result.stderr
    assert int(result.stdout) + resend_orphans(moving.comes_back()) == 1002


def test_a_setting_that_the_client_refuses_is_reported_and_the_events_are_kept(moving, job):
    result = job("trainwire.init(); time.sleep(1)", moving.env | {"TRAINWIRE_KAFKA_NO_SUCH": "1"})
    assert result.returncode == 0 and "no.such" in result.stderr
    assert resend_orphans(moving.comes_back()) == 2


def test_an_event_that_is_too_large_is_counted_and_the_rest_go_on(trainwire_stack, run_id, send, arrived):
    publisher = Publisher(trainwire_stack.settings)
    publisher.send(LogChunk(run_id=run_id, ts=1, stream="s", first_line=1, lines=["x" * 10**6]))
    send(publisher, [1]).close(30)
    assert (publisher.dropped, arrived()) == (1, [1])
    announced = {message.key().decode() for message in read_stored(trainwire_stack.settings, "schemas")}
    assert versions("metrics")[-1].announcement().fingerprint in announced


def test_spooled_events_take_confluents_format_when_a_registry_is_set(moving, send, run_id):
    class Registry(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": 42}).encode())

    send(Publisher(moving.unavailable), [1]).close(0)
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = dataclasses.replace(moving.comes_back(), schema_registry=f"http://127.0.0.1:{server.server_port}")
        assert resend_orphans(settings) == 1
        server.shutdown()
    (message,) = [m for m in read_stored(settings, "metrics") if m.key() == run_id.encode()]
    assert message.value().startswith(b"\0\0\0\0\x2a")
