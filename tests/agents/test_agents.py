import json
import runpy
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from trainwire import AgentAdapter, LocalAgentClient, Result, Sample, TrainerServer, TrainwireError, Trajectory

EXAMPLE = Path(__file__).parents[2] / "examples" / "any_agent.py"


class Counter(AgentAdapter):
    def __init__(self):
        self.weight = 0.0

    def act(self, observation):
        return {"action": 1 / observation["t"]}

    def learn(self, trajectory):
        self.weight += trajectory.steps[0].reward

    def save(self, folder):
        (folder / "weight").write_text(str(self.weight))

    def load(self, folder):
        self.weight = float((folder / "weight").read_text())


def samples(*numbers):
    return [Sample(sample_id=str(number), payload={"state": {"t": number}}) for number in numbers]


def client(name, server, **options):
    return LocalAgentClient(name, Counter(), server, reward=lambda sample, action: 1.0, **options)


def ids(results):
    return sorted(int(result.sample_id) for result in results)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(TrainerServer(*args, **options))


@pytest.fixture(params=["in process", "over Kafka"])
def anywhere(request, monkeypatch):
    if request.param == "over Kafka":
        for name, value in request.getfixturevalue("trainwire_stack").env.items():
            monkeypatch.setenv(name, value)


def test_the_example_runs_twice_and_writes_one_trajectory_each_time(anywhere, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        runpy.run_path(str(EXAMPLE))["server"].close()
        (row,) = map(json.loads, (tmp_path / "training_outputs" / "trajectories.jsonl").read_text().splitlines())
        (step,) = row["steps"]
        assert (row["sample_id"], step["state"], step["action"]) == ("ep0", {"t": 0}, {"action": "cooperate"})
        assert [call.get("name", call["id"]) for call in row["trace"]] == ["sample ep0", "act 1: cooperate", "result"]


def test_samples_come_in_order_once_and_only_from_their_own_server(anywhere, serve):
    ours, theirs = serve(), serve()
    ours.put_samples([*samples(3, 1, 2, 1), Sample(sample_id="4", payload={"t": 4}, agent_id="b")])
    assert theirs.get_sample() is None
    assert [result.sample_id for result in iter(client("a", ours).run_once, None)] == ["3", "1", "2"]
    assert client("b", ours).run_once().sample_id == "4"
    assert theirs.get_results_batch() == []
    first = ours.get_results_batch(3)
    assert (len(first), ids(first + ours.get_results_batch())) == (3, [1, 2, 3, 4])


def test_a_sample_that_always_fails_is_set_aside_and_holds_nothing_up(anywhere, serve):
    server = serve(max_attempts=2)
    server.put_samples(samples(0, 1))
    agent = client("a", server)
    with pytest.raises(ZeroDivisionError):
        agent.run_once()
    assert (agent.run_once().sample_id, server.failed_samples()) == ("1", [])
    with pytest.raises(ZeroDivisionError):
        agent.run_once()
    assert (agent.run_once(), server.failed_samples()) == (None, ["0"])


def test_the_first_result_for_a_sample_counts(anywhere, serve):
    server = serve(lease=0.1)
    server.put_samples(samples(1))
    thread = threading.Thread(target=server.get_sample)
    thread.start()
    thread.join()
    assert client("second", server).run_once(timeout=30)
    server.put_result(Result("1", Trajectory(agent_id="late")))
    assert [result.trajectory.agent_id for result in server.get_results_batch()] == ["second"]


def test_a_group_comes_once_when_each_attempt_has_a_result_or_has_failed(anywhere, serve):
    server = serve(max_attempts=1)
    server.put_samples(samples(1, 2), group_size=3)
    server.put_samples(samples(3))
    taken = list(iter(server.get_sample, None))
    assert [sample.sample_id for sample in taken] == ["1/0", "1/1", "1/2", "2/0", "2/1", "2/2", "3"]
    assert [sample.payload["state"]["t"] for sample in taken] == [1, 1, 1, 2, 2, 2, 3]

    def groups_after(*names):
        for name in names:
            server.put_result(Result(name, Trajectory()))
        return [(g.group_id, [r.sample_id for r in g.results], g.failed) for g in server.get_groups_batch()]

    assert groups_after("2/2", "1/0", "2/0", "1/2") == []
    assert groups_after("2/1", "3") == [("2", ["2/0", "2/1", "2/2"], []), ("3", ["3"], [])]
    server.release_sample("1/1")
    assert groups_after() == [("1", ["1/0", "1/2"], ["1/1"])]
    assert (groups_after("1/1", "2/1"), server.get_results_batch()) == ([], [])
    with pytest.raises(TrainwireError, match="both a group_id and a group_size"):
        server.put_samples([Sample(sample_id="4", payload={}, group_id="mine")])


def test_a_restarted_trainer_gets_the_groups_that_several_agents_played(trainwire_stack, serve, run_id, stored):
    with TrainerServer(run_id) as first:
        first.put_samples(samples(1, 2), group_size=4)
    agents = [client(name, serve(run_id)) for name in "ab"]
    assert all(agents[turn % 2].run_once(timeout=30) for turn in range(7))
    second = serve(run_id)
    groups = second.get_groups_batch()
    assert [len(group.results) for group in groups] == [4] and agents[1].run_once(timeout=30)
    groups += second.get_groups_batch()
    assert sorted((group.group_id, len(group.results)) for group in groups) == [("1", 4), ("2", 4)]
    assert sorted(trajectory.group_id for trajectory in stored("trajectories")) == [*"11112222"]


def test_the_sample_of_a_killed_agent_is_delivered_again_and_counts_once(trainwire_stack, serve, job, run_id, stored):
    server = serve(run_id)
    server.put_samples(samples(1, 2, 3))
    ended = job("""
        class Doomed:
            acts = 0
            def act(self, observation):
                self.acts += 1
                if self.acts == 2:
                    os.kill(os.getpid(), 9)
        server = trainwire.TrainerServer(os.environ["TRAINWIRE_RUN_ID"], lease=1)
        agent = trainwire.LocalAgentClient("doomed", Doomed(), server)
        agent.run_once()
        agent.run_once()
    """)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    heir = client("heir", server)
    assert heir.run_once(timeout=30) and heir.run_once(timeout=30) and not heir.run_once()
    assert ids(server.get_results_batch()) == [1, 2, 3]
    assert sorted(trajectory.agent_id for trajectory in stored("trajectories")) == ["doomed", "heir", "heir"]


def test_a_slow_agent_keeps_its_sample(trainwire_stack, serve, run_id):
    slow, idle = serve(run_id, lease=2), serve(run_id)
    assert idle.get_sample() is None
    slow.put_samples(samples(1))
    assert slow.get_sample()
    assert idle.get_sample(timeout=2.5) is None
    slow.close()
    assert idle.get_sample().sample_id == "1"


def test_more_agents_than_partitions_work_at_once_and_never_on_one_sample(trainwire_stack, serve, run_id):
    trainer, together = serve(run_id, whitelist=["0"]), threading.Barrier(6, timeout=60)
    trainer.put_samples(samples(*range(1, 31)))

    def work(number):
        with TrainerServer(run_id, lease=120) as server:
            agent = LocalAgentClient(str(number), Counter(), server, reward=lambda *_: 1 + together.wait())
            return [agent.run_once() for _ in range(5)], agent.adapter.weight

    with ThreadPoolExecutor(6) as pool:
        results, weights = zip(*pool.map(work, range(6)), strict=True)
    assert ids(result for five in results for result in five) == ids(trainer.get_results_batch()) == [*range(1, 31)]
    assert [weight > 0 for weight in weights] == [True] + [False] * 5  # the trainer's whitelist binds them


def test_a_server_works_in_forked_and_spawned_processes(trainwire_stack, job):
    ended = job("""
        import multiprocessing
        class Agent:
            def act(self, observation):
                return observation
        def work(name, server):
            trainwire.LocalAgentClient(name, Agent(), server).run_once(timeout=30)
        if __name__ == "__main__":
            server = trainwire.TrainerServer()
            server.put_samples([trainwire.Sample(sample_id=str(n), payload={}) for n in range(2)])
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=work, args=(method, server))
                child.start()
                child.join()
            print(*sorted(result.trajectory.agent_id for result in server.get_results_batch()))
    """)
    assert ended.stdout == "fork spawn\n", ended.stderr


def test_an_agent_off_the_whitelist_acts_and_keeps_its_weights(serve):
    server = serve(whitelist=["on"])
    server.put_samples(samples(1, 2))
    on, off = client("on", server), client("off", server)
    assert on.run_once() and off.run_once()
    assert (on.adapter.weight, off.adapter.weight) == (1, 0)


def test_an_agent_resumes_from_its_newest_whole_checkpoint(serve, tmp_path):
    server = serve()
    server.put_samples(samples(*range(1, 8)))
    agent = client("../a", server, checkpoints=tmp_path, checkpoint_every=2)
    while agent.run_once():
        pass
    agent.adapter.save = lambda folder: (folder / "half" / "written").touch()
    with pytest.raises(TrainwireError, match="cannot write the checkpoint"):
        agent.save_checkpoint()
    resumed = client("../a", server, checkpoints=tmp_path)
    assert (resumed.adapter.weight, resumed.stats) == (6, {"samples": 6, "updates": 6, "reward": 6})
    _, newest = sorted(tmp_path.glob("*/*/agent/weight"))
    newest.write_text("?")
    with pytest.raises(TrainwireError, match=r"cannot resume from .*00000003"):
        client("../a", server, checkpoints=tmp_path)


def test_a_payload_that_could_not_travel_is_refused_in_process_too(serve):
    server = serve()
    with pytest.raises(TrainwireError, match="'b' cannot be stored: a set cannot be written as JSON"):
        server.put_samples([*samples(1), Sample(sample_id="b", payload={"state": {1}})])
    assert server.get_sample() is None
