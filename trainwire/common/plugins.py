"""What other installed packages add through entry points."""

from importlib.metadata import entry_points
from typing import Any

from trainwire.errors import TrainwireError


def plugin_targets(group: str) -> dict[str, str]:
    """The `module:attribute` of each name in the group. Nothing is imported."""
    return {entry.name: entry.value for entry in entry_points(group=group)}


def load_plugin(group: str, name: str) -> Any:
    """None if no package has the name."""
    entries = {entry.value: entry for entry in entry_points(group=group, name=name)}
    if len(entries) > 1:
        raise TrainwireError(f"{group} has {name!r} twice, as {' and '.join(sorted(entries))}: uninstall one")
    for target, entry in entries.items():
        try:
            return entry.load()
        except (ImportError, AttributeError) as error:
            raise TrainwireError(f"cannot load {target}, which {group} has as {name!r}: {error}") from error
    return None
