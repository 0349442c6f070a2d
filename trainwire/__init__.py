"""Send a training job's logs and metrics to Trainwire, and read events back."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainwire.agents.client import AgentAdapter, LocalAgentClient
    from trainwire.agents.results import Group, Result
    from trainwire.agents.server import TrainerServer
    from trainwire.errors import TrainwireError
    from trainwire.files.jsonl import write_jsonl
    from trainwire.kafka.consumer import replay, subscribe
    from trainwire.schemas import Sample, Trajectory, TrajectoryStep
    from trainwire.sdk.controls import Controls
    from trainwire.sdk.handler import LogHandler
    from trainwire.sdk.run import Run, init

__all__ = [
    "AgentAdapter",
    "Controls",
    "Group",
    "LocalAgentClient",
    "LogHandler",
    "Result",
    "Run",
    "Sample",
    "TrainerServer",
    "TrainwireError",
    "Trajectory",
    "TrajectoryStep",
    "init",
    "replay",
    "subscribe",
    "write_jsonl",
]

# Loaded on first use: every command imports this package, and most need no Kafka client.
_MODULES = {
    "AgentAdapter": "agents.client",
    "Controls": "sdk.controls",
    "Group": "agents.results",
    "LocalAgentClient": "agents.client",
    "LogHandler": "sdk.handler",
    "Result": "agents.results",
    "Run": "sdk.run",
    "Sample": "schemas",
    "TrainerServer": "agents.server",
    "TrainwireError": "errors",
    "Trajectory": "schemas",
    "TrajectoryStep": "schemas",
    "init": "sdk.run",
    "replay": "kafka.consumer",
    "subscribe": "kafka.consumer",
    "write_jsonl": "files.jsonl",
}

if not TYPE_CHECKING:  # a type checker would take __getattr__ to mean that any name exists

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'trainwire' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"trainwire.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
