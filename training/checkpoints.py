"""Atomic checkpoints without pickle, and the lock that gives their folder one writer. Imports torch only on use.

A run's folder has a subfolder for each version:

    v00000012/weights.safetensors     the model, readable by any safetensors tool
    v00000012/optimizer.safetensors   the optimiser's tensors
    v00000012/checkpoint.json         format, version, state, the rest of the optimiser, and the files' hashes
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainwire.common.atomic import atomic_directory, remove_directory
from trainwire.common.locks import lock_file
from trainwire.errors import TrainwireError

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
KEPT = 2
MANIFEST = "checkpoint.json"
WEIGHTS = "weights.safetensors"
OPTIMIZER = "optimizer.safetensors"

_log = logging.getLogger(__name__)


class CorruptCheckpoint(TrainwireError):
    """A checkpoint's files are not what was written."""


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose hashes have been verified. Tensors are read on request, to the CPU."""

    path: Path
    version: int
    state: dict[str, Any]
    _optimizer: Any = field(default=None, repr=False)

    def weights(self) -> dict[str, Tensor]:
        return _load_tensors(self.path / WEIGHTS)

    def optimizer(self) -> Any:
        """What was given as `optimizer`, or None."""
        return _join(self._optimizer, _load_tensors(self.path / OPTIMIZER))


def save_checkpoint(
    folder: Path,
    version: int,
    weights: Mapping[str, Tensor],
    *,
    optimizer: Any = None,
    state: Mapping[str, Any] | None = None,
    keep: int | None = KEPT,
) -> Checkpoint:
    """Write a version atomically and durably, then remove all but the newest `keep`, if that is given.

    `optimizer` is any nesting of dicts, lists, tuples, tensors and plain values, such as the `state_dict()` of an
    optimiser and a scheduler. `state` is JSON. A folder has one writer at a time: see `writer_lock`.
    """
    if version < 0 or (keep is not None and keep < 1):
        raise ValueError(f"version must be 0 or more and keep 1 or more, not {version} and {keep}")
    tensors: dict[str, Tensor] = {}
    manifest = {"format": FORMAT, "version": version, "state": state or {}, "optimizer": _split(optimizer, tensors)}
    path = folder / f"v{version:08d}"
    try:
        with atomic_directory(path) as draft:
            files = {WEIGHTS: weights, OPTIMIZER: tensors}
            manifest["sha256"] = {name: _write(draft / name, pack_weights(part)) for name, part in files.items()}
            (draft / MANIFEST).write_text(json.dumps(manifest))
    except OSError as error:
        raise TrainwireError(f"cannot write the checkpoint {path}: {error}") from error
    if keep is not None:
        remove_old_checkpoints(folder, version, keep)
    return Checkpoint(path, version, dict(state or {}), manifest["optimizer"])


def remove_old_checkpoints(folder: Path, version: int, keep: int = KEPT) -> None:
    """Remove all but the newest `keep` up to `version`."""
    try:
        for old in [other for number, other in _versions(folder) if number <= version][keep:]:
            remove_directory(old)
    except OSError as error:
        raise TrainwireError(f"cannot remove an old checkpoint from {folder}: {error}") from error


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest intact checkpoint, or None if none was ever written. A damaged one is skipped with a warning."""
    damage = []
    for _, path in _versions(folder):
        try:
            checkpoint = _read(path)
        except CorruptCheckpoint as error:
            damage.append(str(error))
            continue
        for reason in damage:
            _log.warning("%s; using version %d instead", reason, checkpoint.version)
        return checkpoint
    if damage:  # starting again would overwrite what may still be recovered
        raise CorruptCheckpoint(f"{damage[0]}, and no older one is intact: restore it, or move {folder} away")
    return None


def load_checkpoint(path: Path) -> Checkpoint:
    """One checkpoint by its path, or the newest in a run's folder."""
    checkpoint = _read(path) if (path / MANIFEST).exists() else latest_checkpoint(path)
    if checkpoint is None:
        raise TrainwireError(f"there is no checkpoint in {path}")
    return checkpoint


def check_resumable(source: object, saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Raise if a setting in `current` differs from the one that `source` was saved with."""
    for name, value in current.items():
        if saved.get(name) != value:
            raise TrainwireError(
                f"cannot resume from {source}: its {name} is {saved.get(name)!r}, not {value!r}; "
                "give the same settings to resume, or another --run-id and --output to start a new run"
            )


@contextmanager
def writer_lock(folder: Path, name: str = ".lock") -> Iterator[str]:
    """Raise if another process trains into this folder. Yields an id that all holders on this host share."""
    try:
        folder.mkdir(parents=True, exist_ok=True)  # with the usual mode: `lock_file` would make it private
        lock = lock_file(folder / name, wait=False)
        if not (status := os.fstat(lock.fileno())).st_nlink:  # its last holder has just deleted it
            lock.close()
            raise BlockingIOError
    except BlockingIOError:
        raise TrainwireError(f"another process is training into {folder}: stop it, or use another run") from None
    except OSError as error:
        raise TrainwireError(f"cannot keep checkpoints in {folder}: {error}") from error
    with lock:
        yield f"{socket.gethostname()}:{folder.resolve()}#{status.st_ino}"


def pack_weights(weights: Mapping[str, Tensor], header: dict[str, str] | None = None) -> bytes:
    """Safetensors bytes. Each tensor is copied, as the format refuses tied weights and views."""
    import safetensors.torch

    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in weights.items()}
    return safetensors.torch.save(copies, header)


def weights_header(weights: bytes) -> dict[str, str]:
    """The header that `pack_weights` was given."""
    return dict(json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")]).get("__metadata__", {}))


def _versions(folder: Path) -> list[tuple[int, Path]]:
    """Newest first."""
    found = [(int(path.name[1:]), path) for path in folder.glob("v*") if re.fullmatch(r"v[0-9]{8,}", path.name)]
    return sorted(found, reverse=True)


def _read(path: Path) -> Checkpoint:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise TrainwireError(f"{path} is in format {manifest['format']}, not {FORMAT}: upgrade Trainwire")
        for name in (WEIGHTS, OPTIMIZER):
            if _digest(path / name) != manifest["sha256"][name]:
                raise CorruptCheckpoint(f"the checkpoint {path} is damaged: {name} does not match its hash")
        return Checkpoint(path, manifest["version"], manifest["state"], manifest["optimizer"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise CorruptCheckpoint(f"the checkpoint {path} is damaged: {type(error).__name__}: {error}") from error
    except OSError as error:
        raise TrainwireError(f"cannot read the checkpoint {path}: {error}") from error


def _split(value: Any, tensors: dict[str, Tensor]) -> Any:
    """JSON for a nested value, with its tensors moved to `tensors`. Tags preserve tuples and non-string keys."""
    from torch import Tensor

    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[key, _split(item, tensors)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return {"list" if isinstance(value, list) else "tuple": [_split(item, tensors) for item in value]}
    return value


def _join(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": items}:
            return {key: _join(item, tensors) for key, item in items}
        case {"list": items}:
            return [_join(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_join(item, tensors) for item in items)
    return value


def _write(path: Path, data: bytes) -> str:
    path.write_bytes(data)
    return hashlib.sha256(data).hexdigest()


def _load_tensors(path: Path) -> dict[str, Tensor]:
    import safetensors.torch

    return safetensors.torch.load_file(path)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
