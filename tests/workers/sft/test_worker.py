"""`trainwire worker sft`, on a real broker."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time

import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import trainwire
from trainwire.kafka.blobs import BlobStore
from trainwire.kafka.config import BrokerUnavailable
from trainwire.kafka.consumer import BatchReader
from trainwire.training.checkpoints import load_checkpoint
from trainwire.workers.policies import PolicyPublisher

QUICK = ["--max-wait", "0.5", "--idle-timeout", "1"]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_after_sigkill_each_sample_is_in_the_weights_once(command, tiny_model, send, run_id, tmp_path):
    # Each sample has an input token of its own. With no weight tying, that token's row of Adam's second moment
    # is zero if it was never trained on. The optimiser's own count of steps then rules out a second time.
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    model.config.tie_word_embeddings = False
    type(model)(model.config).save_pretrained(tmp_path / "untied")
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(tmp_path / "untied")
    rows = [{"token_ids": [number, 256]} for number in range(240)]
    send(rows[:200])
    words = ["worker", "sft", "--model", str(tmp_path / "untied"), "--run-id", run_id, "--device", "cpu"]
    words += ["--batch-size", "1", "--checkpoint-every", "30", "--output", str(tmp_path / "out")]
    checkpoints = tmp_path / "out" / "checkpoints"
    with subprocess.Popen([sys.executable, "-m", "trainwire.cli", *words]) as worker:
        try:
            wait_for(lambda: worker.poll() is not None or any(checkpoints.glob("v*")))
            time.sleep(0.1)  # so that steps which were never saved die with it
        finally:
            worker.kill()
    assert worker.returncode == -signal.SIGKILL

    send(rows)  # the first 200 are repeats
    send([{"prompt": "no answer"}], start=240)
    metrics = command(*words, *QUICK)["metrics"]
    counts = [metrics[f"samples_{name}"] for name in ("trained", "repeated", "invalid")]
    assert counts == [240, 200, 1]
    checkpoint = load_checkpoint(checkpoints)
    moments = checkpoint.optimizer()["model.embed_tokens.weight"]
    assert moments["step"] == checkpoint.version == 240
    assert moments["exp_avg_sq"].any(1).nonzero().flatten().tolist() == list(range(240))

    policy = max(trainwire.replay("policies", run_id=run_id), key=lambda policy: policy.version)
    assert policy.version == 240
    torch.testing.assert_close(safetensors.torch.load(BlobStore().get(policy.uri)), checkpoint.weights())
    (letter,) = trainwire.replay("dead-letters", run_id=run_id)
    assert "'s240' is not an example" in letter.reason


def test_a_part_of_a_batch_is_saved_in_a_lull_and_sigterm_ends_with_a_model(
    command, tiny_model, rows, send, run_id, tmp_path
):
    def stop():
        wait_for(lambda: any((tmp_path / "checkpoints").glob("v*")))
        os.kill(os.getpid(), signal.SIGTERM)

    send(rows[:1])
    threading.Thread(target=stop, daemon=True).start()
    result = command("worker", "sft", "--model", tiny_model, "--run-id", run_id, "--output", tmp_path, *QUICK[:2])
    assert result["metrics"]["samples_trained"] == 1
    assert json.loads((tmp_path / "model" / "config.json").read_text())["model_type"] == "llama"


def test_the_worker_retries_while_the_broker_is_unavailable(
    command, tiny_model, rows, send, run_id, trainwire_stack, monkeypatch
):
    failures = []

    def fail_once(kind, name):
        real = getattr(kind, name)

        def unavailable(*_, **__):
            monkeypatch.setattr(kind, name, real)
            failures.append(name)
            raise BrokerUnavailable(trainwire_stack.settings, "it is restarting")

        monkeypatch.setattr(kind, name, unavailable)

    send(rows[:8])
    for kind, name in [(BatchReader, "poll"), (BatchReader, "end_offsets"), (PolicyPublisher, "publish")]:
        fail_once(kind, name)
    metrics = command("worker", "sft", "--model", tiny_model, "--run-id", run_id, *QUICK)["metrics"]
    assert sorted(failures) == ["end_offsets", "poll", "publish"]
    assert metrics["samples_trained"] == 8
    assert max(policy.version for policy in trainwire.replay("policies", run_id=run_id)) == metrics["steps"]


def test_a_pretrained_model_gets_a_lower_held_out_loss(command, send, run_id, write_rows):
    names = ["Ada", "Bo", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana"]
    cities = ["Lima", "Oslo", "Cairo", "Delhi", "Paris", "Seoul", "Perth"]
    rows = [{"prompt": f"{n} lives in {c}.", "completion": f" city={c}; name={n}"} for n in names for c in cities]
    random.Random(0).shuffle(rows)
    send(rows[8:])
    words = [
        "worker",
        "sft",
        "--model",
        "distilbert/distilgpt2",
        "--run-id",
        run_id,
        "--eval-data",
        write_rows(rows[:8]),
    ]
    words += ["--lora-rank", 8, "--learning-rate", "3e-3", "--batch-size", 4, "--max-steps", 12]
    metrics = command(*words)["metrics"]
    assert metrics["samples_trained"] == 48
    assert metrics["eval_loss"] < 0.7 * metrics["initial_eval_loss"]
