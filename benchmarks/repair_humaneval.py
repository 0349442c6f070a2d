"""pass@1 of patch models on all 164 tasks of HumanEvalFix, none of which they were trained on. No prompt is cut.

python benchmarks/repair_humaneval.py humanevalpack.jsonl [MODEL...] [--folder DIR]
"""

import argparse
import tempfile
from pathlib import Path

from intervals import interval
from repair_seeded import MODEL, play, rules

from trainwire.training.repair import CodeFuseCGMDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path, help="HumanEvalPack's Python file")
    parser.add_argument("models", nargs="*", default=[MODEL], help="such as patch/sft/model of repair_seeded.py")
    parser.add_argument("--folder", type=Path, help="keep the replies here")
    arguments = parser.parse_args()
    tasks, settings = list(CodeFuseCGMDataset(arguments.dataset)), rules(max_lines=200, max_new_tokens=128)
    with tempfile.TemporaryDirectory() as scratch:
        for number, model in enumerate(arguments.models):
            rows = play((arguments.folder or Path(scratch)) / f"humaneval-{number}.jsonl", model, tasks, settings)
            passed = [row["passed"] for row in rows]
            print(f"{model}: {sum(passed)} of {len(passed)}, {interval(passed, [row['id'] for row in rows])}")


if __name__ == "__main__":
    main()
