"""Gathers a run's results, one by one or by group."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice

from trainwire.schemas import Sample, Trajectory


@dataclass(frozen=True)
class Result:
    """An agent's trajectory for a sample."""

    sample_id: str
    trajectory: Trajectory


@dataclass(frozen=True)
class Group:
    """The results of the attempts at one sample. `failed` has the ids of those that were set aside with none."""

    group_id: str
    results: list[Result]
    failed: list[str] = field(default_factory=list)


class ResultQueue:
    """Returns each sample's first result once. Results and samples may be added in any order, and again."""

    def __init__(self) -> None:
        self._waiting: dict[str, Trajectory] = {}  # by sample, oldest first
        self._ended: set[str] = set()  # the samples whose result has come, or whose group has gone without it
        self._groups: dict[str, tuple[int, tuple[str, ...]]] = {}  # the size and known members of those not returned
        self._returned: set[str] = set()  # groups

    def __len__(self) -> int:
        return len(self._waiting)

    def expect(self, sample: Sample) -> None:
        """A sample with no group is a group of one."""
        if (name := sample.group_id or sample.sample_id) not in self._returned:
            size, members = self._groups.get(name, (0, ()))
            if sample.sample_id not in members:
                self._groups[name] = max(size, sample.group_size), (*members, sample.sample_id)

    def add(self, trajectory: Trajectory) -> None:
        if trajectory.sample_id is not None and trajectory.sample_id not in self._ended:
            self._ended.add(trajectory.sample_id)
            self._waiting[trajectory.sample_id] = trajectory

    def take_results(self, limit: int | None) -> list[Result]:
        return [Result(name, self._waiting.pop(name)) for name in list(islice(self._waiting, limit))]

    def take_groups(self, limit: int | None, failed: Collection[str]) -> list[Group]:
        whole = (
            name
            for name, (size, members) in self._groups.items()
            if len(members) >= size and all(member in self._ended or member in failed for member in members)
        )
        return [self._take_group(name) for name in list(islice(whole, limit))]

    def _take_group(self, name: str) -> Group:
        members = sorted(self._groups.pop(name)[1], key=lambda member: (len(member), member))
        failed = [member for member in members if member not in self._ended]
        self._ended.update(failed)
        self._returned.add(name)
        found = [(member, self._waiting.pop(member)) for member in members if member in self._waiting]
        return Group(name, [Result(member, replace(played, group_id=name)) for member, played in found], failed)
