"""What the detectors take from the `trajectories` topic, which jobs' rollouts share with training data."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trainwire.schemas import Trajectory
from trainwire.schemas.codec import leading_run_id
from trainwire.schemas.completions import Rollout, Source, as_rollout
from trainwire.streams.runtime.stage import Delivery


@dataclass(frozen=True, kw_only=True)
class RolloutReport(Source):
    """A rollout with the fields of its stream. Training data has no numbers, so its `seq` is 0."""

    run_id: str
    id: str
    rollout: Rollout


def report_of(trajectory: Trajectory, partition: int, ts: float) -> RolloutReport | None:
    """Nothing is fetched from the blob store. Raises ValueError for a malformed completion."""
    if trajectory.ref is not None or not trajectory.run_id:
        return None
    if any(column.ref for column in trajectory.columns.values()):
        trajectory = replace(trajectory, columns={n: c for n, c in trajectory.columns.items() if not c.ref})
    # Training data is spread over the partitions, which may have different processors.
    source = Source.of(trajectory) or Source(stream=f"trajectories-{partition}", seq=0, since=0.0, ts=ts)
    return RolloutReport(**vars(source), run_id=trajectory.run_id, id=trajectory.id, rollout=as_rollout(trajectory))


def keyed_by_run(delivery: Delivery) -> Delivery:
    """Training data has a key for each event, and fair queueing and dead letters need the run: the first field."""
    run_id = leading_run_id("trajectories", delivery.value)
    return delivery if run_id is None else delivery._replace(key=run_id)
