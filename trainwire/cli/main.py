"""The `trainwire` command. Each subcommand is a module with `configure(parser)` and `main(args) -> int`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

from trainwire.errors import TrainwireError

COMMANDS = {
    "diagnose": "say why the run in a log broke",
    "run": "run a command, watch it, and diagnose it if it fails",
    "watch": "follow the logs and metrics of a job that is already running, and diagnose it",
    "wait": "wait until a run ends, has a fault, or waits for approval",
    "diff": "compare a good run with a bad one, likeliest cause first",
    "triage": "group the runs that failed alike, and show the settings that they share",
    "rollouts": "list, filter and search a run's completions",
    "mcp": "serve a coding agent the tools to investigate runs, over MCP on standard input and output",
    "skill": "print or install the instructions that teach a coding agent these commands",
    "playbooks": "list the playbooks, or serve those that act on hosts",
    "approve": "list the actions that await approval, or approve or deny one",
    "faults": "browse the fault catalogue",
    "eval": "score the diagnoses on labelled logs, or on faults injected into real runs",
    "up": "start Kafka, Neo4j, the processors and the API",
    "down": "stop them",
    "status": "show whether they are healthy",
    "processor": "run one more stream processor, on this host or another",
    "env": "print the settings that reach them",
    "invite": "print the one setting that a job on another machine needs, or list or revoke those",
    "prune": "remove old runs from the topics, the graph and the blob store",
    "backup": "save the events, the graph, the blobs, your own files and the keys to one file",
    "restore": "put a backup into an empty home",
    "token": "add, list and revoke the API's tokens",
    "runs": "list the runs and their diagnoses",
    "audit": "show who decided on each action, on which evidence, and with what result",
    "report": "show how soon faults are diagnosed and cured, and how often actions work",
    "explain": "plan what to check and change in a run that broke",
    "ingest": "add source code, documents or past logs to the graph",
    "graph": "count, export, import and remove what has been ingested, or check a run's settings",
    "replay": "print the stored events of a topic",
    "dead-letters": "list the messages that could not be processed, or send them again",
    "export": "write trajectories, samples or a trace to a file",
    "import": "send trajectories, samples or a framework's rollouts from files to their topic",
    "train": "train with a recipe",
    "worker": "run an actor or a learner of a training",
    "repair": "propose a diff that makes a failing test pass",
    "seed-bugs": "make repair tasks by putting bugs into repositories that pass their tests",
    "ask": "answer a question about an image, with a trained vision model",
    "demo": "train a PPO agent that diverges, diagnose it, and heal it",
}
EXTRAS = {
    "server": {
        "aiokafka",
        "bs4",
        "docutils",
        "markdown_it",
        "mdit_py_plugins",
        "protego",
        "cramjam",
        "cryptography",
        "fastapi",
        "faust",
        "neo4j",
        "rattler",
        "uvicorn",
    },
    "mcp": {"anyio", "mcp"},
    "ansible": {"ansible_runner"},
    "semantic": {"sentence_transformers"},
    "vision": {"faiss", "PIL"},
    "train": {
        "accelerate",
        "fsspec",
        "gymnasium",
        "matplotlib",
        "numpy",
        "peft",
        "pyarrow",
        "safetensors",
        "stable_baselines3",
        "threadpoolctl",
        "torch",
        "tqdm",
        "transformers",
    },
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        args = _parser(argv[0] if argv else "").parse_args(argv)
        code: int = args.main(args)
        sys.stdout.flush()
        return code
    except TrainwireError as error:
        return _fail(str(error))
    except ModuleNotFoundError as error:
        extra = next((extra for extra, modules in EXTRAS.items() if error.name in modules), None)
        if extra is None:
            raise
        return _fail(f'this needs the {extra} extra: run `pip install ".[{extra}]"` in the Trainwire checkout')
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python would raise again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trainwire", description="Says why a training run broke.")
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.set_defaults(main=lambda args: _without_command(parser, args))
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:  # importing every command would slow the start of each
            module = import_module(f"trainwire.cli.{name.replace('-', '_')}{'_' * iskeyword(name)}")
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def _without_command(parser: argparse.ArgumentParser, args: argparse.Namespace) -> int:
    from importlib.metadata import version

    print(version("trainwire") if args.version else parser.format_help().rstrip())
    return 0 if args.version else 2


def _fail(message: str) -> int:
    from trainwire.redact import redact

    print(f"trainwire: {redact(message)}", file=sys.stderr)
    return 2
