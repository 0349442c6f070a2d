"""`train grpo --agent` with examples/grpo_agent.py: held-out reward, log-probs, and kills in mid-run.

    python benchmarks/grpo_agent.py [--stack] [--model M] [--updates 6] [--no-kills] [--folder DIR]

The agent must call a tool to multiply two numbers, and then give the product. In the middle of two batches, the learner
and the endpoint get SIGKILL, and the command is run again. With --stack the endpoint is in an actor's process, and the
first time only that is killed; the stack is started if it is not up. A shell counts the agent's runs that end well,
apart from anything of ours: there must be as many as were trained on.

Without --model, a tiny model is first taught from demonstrations of which half pass a wrong number to the tool, and 40%
ignore its result.
"""

import argparse
import json
import os
import random
import runpy
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from grpo_trl import REWARDS
from ppo_speed import servers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from trainwire.files.jsonl import write_jsonl

PROMPTS, GROUP = 2, 8
BATCH = PROMPTS * GROUP
AGENT = REWARDS.with_name("grpo_agent.py")
PAIRS = random.Random(0).sample([(a, b) for a in range(32, 100) for b in range(32, 100)], 3000)


def tiny_model(folder: Path) -> str:
    """Its tokens are digits and the few phrases that it writes. All other text is one unknown token."""
    import torch
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from trainwire.training.grpo.chat import ChatFormat
    from trainwire.training.language.conversations import read_turns

    words = ["<unk>", *"0123456789", "assistant:", '"arguments":', ' {"a": ', ', "b": ', "}}</tool_call>", "No idea"]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r'\d|assistant:|"arguments":'), "isolated")
    core.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    agent, chat, chance, rows = runpy.run_path(str(AGENT)), ChatFormat(tokenizer), random.Random(0), []
    for a, b in PAIRS[1000:]:
        given = {"a": a, "b": chance.choice([a, b])}
        messages = [
            {"role": "system", "content": agent["EXAMPLE"]},
            {"role": "user", "content": f"What is {a} times {b}?"},
            {"role": "assistant", "tool_calls": [{"name": "multiply", "arguments": given}]},
            {"role": "tool", "content": (product := str(a * given["b"]))},
        ]
        prompt = chat.request_ids(read_turns(messages, "messages", ()), agent["TOOLS"])
        reply = tokenizer(("No idea" if chance.random() < 0.4 else product) + "<end>")["input_ids"]
        start = prompt.index(words.index("assistant:")) + 3  # after the opening that the endpoint writes
        end, padding = prompt.index(tokenizer.eos_token_id, start) + 1, 5 - len(reply)
        labels = [token if start <= at < end else -100 for at, token in enumerate(prompt)]
        rows.append([prompt + reply + [0] * padding, labels + reply + [-100] * padding])
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model, data = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)), torch.tensor(rows)
    optimizer, recent = torch.optim.Adam(model.parameters(), 3e-3, betas=(0.9, 0.95)), 3.0
    for step in range(1000):
        batch = data[torch.randint(len(data), [16])]
        (loss := model(input_ids=batch[:, 0], labels=batch[:, 1].contiguous()).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            print(f"demonstrations: step {step}, loss {recent:.3f}", file=sys.stderr, flush=True)
        if (recent := 0.9 * recent + 0.1 * loss.item()) < 0.15:  # their randomness alone gives 0.11
            break
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def command(folder: Path, args: argparse.Namespace) -> list[str]:
    rows = [{"prompt": f"What is {a} times {b}?", "answer": a * b} for a, b in PAIRS[:1000]]
    write_jsonl(folder / "products.jsonl", rows[100:])
    write_jsonl(folder / "held-out.jsonl", rows[: args.held_out])
    agent, model = shlex.join([sys.executable, str(AGENT)]), args.model or tiny_model(folder / "tiny")
    counted = shlex.join(["sh", "-c", f"{agent} && echo >> {shlex.quote(str(folder / 'finished'))}"])
    words = [sys.executable, "-m", "trainwire.cli", "train", "grpo", "--model", model, "--agent", counted]
    words += ["--data", folder / "products.jsonl", "--reward", f"{REWARDS}:correct", "--seed", args.seed]
    words += ["--eval-data", folder / "held-out.jsonl", "--eval-temperature", 1] if args.held_out else ["--held-out", 0]
    words += ["--updates", args.updates, "--prompts", PROMPTS, "--group", GROUP, "--lr", 2e-3, "--max-new-tokens", 18]
    words += ["--output", folder / "run", "--run-id", f"agent-{uuid.uuid4().hex[:8]}", "--precision", args.precision]
    return [*map(str, words), "--device", "cpu", "--tensorboard", "--no-progress", "--json"]


def measure(folder: Path, args: argparse.Namespace) -> dict:
    words, environment = command(folder, args), os.environ | {"OMP_NUM_THREADS": "1"}
    if not args.stack:
        environment |= {"TRAINWIRE_HOME": str(folder / "home"), "TRAINWIRE_BROKERS": ""}
    (folder / "finished").touch()

    def finished() -> int:
        return (folder / "finished").stat().st_size - args.held_out

    def start() -> psutil.Popen:
        return psutil.Popen(words, env=environment, stdout=subprocess.PIPE)

    learner, kills = start(), []
    for batch in sorted({args.updates // 3, 2 * args.updates // 3} - {0}) if args.kills else ():
        while finished() < batch * BATCH + BATCH // 4:
            if learner.poll() is not None:
                raise SystemExit("the run ended before it was killed")
            time.sleep(0.05)
        time.sleep(random.uniform(0, 1))
        actors = [child for child in learner.children() if "actor-0" in child.cmdline()]
        victims = actors if actors and not kills else [learner, *actors]
        for victim in victims:
            victim.kill()
        kills.append(f"{finished() - batch * BATCH} of {BATCH} episodes into batch {batch + 1}")
        if learner in victims:
            learner.communicate()
            learner = start()
    metrics = json.loads(learner.communicate()[0])["metrics"]

    lines = (folder / "run/batches.jsonl").read_text().splitlines()
    trained = {each["trajectory_id"] for line in lines for each in json.loads(line)["trained"]}
    curves = EventAccumulator(str(folder / "run/tensorboard"), purge_orphaned_data=False).Reload()
    found = {"kills": kills, "agent_runs_finished": finished() - args.held_out, "trained": len(trained)}
    for name in {"reward", "train/log_prob_gap", "rollout/unscored_rate"} & set(curves.Tags()["scalars"]):
        found[name] = {each.step: float(f"{each.value:.3g}") for each in curves.Scalars(name)}
    return metrics | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="such as HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--updates", type=int, default=6)
    parser.add_argument("--held-out", type=int, default=32, help="prompts, up to 100")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="fp32")
    parser.add_argument("--kills", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--stack", action="store_true")
    parser.add_argument("--folder", type=Path, help="an empty one, to keep the results")
    args = parser.parse_args()
    if args.stack:
        servers()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(args.folder or Path(scratch), args)))


if __name__ == "__main__":
    main()
