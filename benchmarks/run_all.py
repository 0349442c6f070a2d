"""Runs the benchmarks one after another, on a stack of their own, and keeps what each prints in build/benchmarks/."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from trainwire.infra import stack
from trainwire.infra.processes import ProcessHandle
from trainwire.settings import Settings

HERE = Path(__file__).resolve().parent
LIBRARIES = "stable_baselines3 gymnasium ray.rllib"


@dataclass(frozen=True)
class Benchmark:
    calls: tuple[str, ...] = ("",)  # the script's arguments, or a `trainwire` command
    on_stack: bool = False  # the others start their own, or need none
    needs: str = ""  # in the data folder
    model: str = ""  # that writes plans


BENCHMARKS = {
    "reader_speed": Benchmark(),
    "flight_recorder": Benchmark(),
    "invited_jobs": Benchmark(),
    "stream_speed": Benchmark(),
    "start_time": Benchmark(),
    "api_latency": Benchmark(),
    "one_run": Benchmark(),
    "live_runs": Benchmark(),
    "code_extraction": Benchmark((f"speed {LIBRARIES}", f"defaults {LIBRARIES}")),
    "detector_delays": Benchmark(),
    "healthy_runs": Benchmark(),
    "guilty_rank": Benchmark(("faults", "healthy", "ray", "cost")),
    "rollout_faults": Benchmark(),
    "rollout_speed": Benchmark(),
    "changed_runs": Benchmark(),
    "cluster": Benchmark(),
    "healing": Benchmark(("--sources {data}/sources --folder {scratch}/healing",), needs="sources"),
    "repair_rewards": Benchmark(("{data}/humanevalpack.jsonl",), needs="humanevalpack.jsonl"),
    "latency": Benchmark(on_stack=True),
    "sdk_cost": Benchmark(on_stack=True),
    "rollout_cost": Benchmark(on_stack=True),
    "run_overhead": Benchmark(on_stack=True),
    "replay_speed": Benchmark(("--rounds 5",), on_stack=True),
    "ppo_speed": Benchmark(on_stack=True),
    "ppo_returns": Benchmark(on_stack=True),
    "grpo_trl": Benchmark(),
    "grpo_agent": Benchmark(("", "--stack"), on_stack=True),
    "ppo_tasks": Benchmark(on_stack=True),
    "sft_loss": Benchmark(on_stack=True),
    "plan_validity": Benchmark(on_stack=True, model="HuggingFaceTB/SmolLM2-360M-Instruct"),
    "raise_sites": Benchmark(
        (f"trainwire ingest code {LIBRARIES}", "make {scratch}/errors", "score {scratch}/errors"), on_stack=True
    ),
    "doc_triples": Benchmark(("score {data}/drawn.jsonl {data}/labels.txt",), on_stack=True, needs="labels.txt"),
    "repair_family": Benchmark(on_stack=True),
    "repair_seeded": Benchmark(("{data}/bugs.jsonl",), needs="bugs.jsonl"),
    "vision_fashion": Benchmark(),
    "repair_humaneval": Benchmark(("{data}/humanevalpack.jsonl",), needs="humanevalpack.jsonl"),
    "vision_signs": Benchmark(on_stack=True),
    "vision_vqa_rad": Benchmark(("{data}/vqa-rad",), on_stack=True, needs="vqa-rad"),
}


def run(name: str, places: dict[str, Path], record: Path) -> bool:
    env = os.environ | {"TRAINWIRE_LLM": BENCHMARKS[name].model}
    with record.open("w", encoding="utf-8") as kept:
        for call in BENCHMARKS[name].calls:
            words = [word.format(**places) for word in shlex.split(call)]
            program = ["-m", "trainwire.cli", *words[1:]] if "trainwire" in words else [HERE / f"{name}.py", *words]
            command = [sys.executable, "-u", *program]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                    kept.write(line)
            if process.returncode:
                return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Benchmarks: {', '.join(BENCHMARKS)}.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these")
    parser.add_argument("--data", type=Path, default=Path("build/data"), help="datasets that some of them need")
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    (records := Path("build/benchmarks")).mkdir(parents=True, exist_ok=True)
    for variable in [name for name in os.environ if name.startswith("TRAINWIRE_") and name != "TRAINWIRE_CACHE"]:
        del os.environ[variable]  # they would load the user's own servers
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRAINWIRE_HOME"] = f"{scratch}/home"
        try:
            for name in [name for name in BENCHMARKS if name in (args.names or BENCHMARKS)]:
                benchmark, started = BENCHMARKS[name], time.monotonic()
                if benchmark.needs and not (args.data / benchmark.needs).exists():
                    results[name] = f"not run: it needs {args.data / benchmark.needs}"
                    continue
                print(f"\n== {name}", flush=True)
                if benchmark.on_stack:
                    stack.up(Settings.load(), owner=ProcessHandle.of(os.getpid()))
                passed = run(name, {"data": args.data, "scratch": Path(scratch)}, records / f"{name}.txt")
                results[name] = f"{'ran' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s"
        finally:
            stack.down(Settings.load())
    print("", *(f"{name:18}{result}" for name, result in results.items()), sep="\n")
    return any(result.startswith("FAILED") for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
