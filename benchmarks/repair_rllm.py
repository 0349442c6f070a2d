"""Validates our settings, and plays both agents in rLLM's own workflow loop. It needs rLLM and verl, and no GPU.

    python benchmarks/repair_rllm.py humanevalpack.jsonl

rLLM is not on PyPI, so this is no test. A scripted engine stands in for the model: it gives the true fix, and as the
planner it starts with a reply that is no action. The trainer is not started.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from trainwire.training.repair import Patch, rllm_launch
from trainwire.training.repair.data import load_examples
from trainwire.training.repair.patch_api import PatchServer
from trainwire.training.repair.planner import format_action
from trainwire.training.repair.recipe import EpisodeSettings, RepairSettings
from trainwire.training.settings import flatten


class Scripted:
    def __init__(self, replies: list[str]) -> None:
        self.replies = iter(replies)

    async def get_model_response(self, messages: list[dict], **options: object) -> object:
        from rllm.engine.rollout.rollout_engine import ModelOutput

        return ModelOutput(text=next(self.replies), prompt_ids=[1], completion_ids=[2], logprobs=[-0.5])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="tasks with answers")
    dataset = parser.parse_args().dataset
    server = PatchServer(SimpleNamespace(generate=lambda *request: Patch.parse("no patch")))
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(1) as executor, server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["RLLM_HOME"] = home
        from rllm.data.dataset import DatasetRegistry

        from trainwire.training.repair.rllm_bridge import RepairWorkflow

        settings = RepairSettings(rules=EpisodeSettings(agent="cgm"), dataset=dataset, model_path="unused", lora_rank=0)
        rllm_launch.validate(rllm_launch.overrides_for(settings, "unused", "check", 3, Path(home)))
        for agent, steps, reward in (("cgm", 1, 1.0), ("planner", 2, 0.9)):
            rules = EpisodeSettings(agent=agent, patch_url=server.url)
            settings = RepairSettings(rules=rules, dataset=dataset, model_path="unused")
            example = load_examples(settings)[0][0]
            rllm_launch.register("check", "train", [example])
            (row,) = DatasetRegistry.load_dataset("trainwire-check", "train").get_data()
            planned = ["no action", format_action(type="repair", patch=example.answer), format_action(type="submit")]
            engine = Scripted(planned if agent == "planner" else [example.answer])
            workflow = RepairWorkflow(flatten(settings), rollout_engine=engine, executor=executor)
            episode = asyncio.run(workflow.run_with_termination_handling(row, "check:0"))
            assert "error" not in episode.info, episode.info["error"]["traceback"]
            (trajectory,) = episode.trajectories
            assert [(step.response_ids, step.logprobs) for step in trajectory.steps] == [([2], [-0.5])] * steps
            assert abs(trajectory.reward - reward) < 1e-9, trajectory.reward
            print(f"{agent}: reward {trajectory.reward:g}, {steps} steps, {trajectory.info['fallbacks']} fallbacks")
        server.shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(main())
