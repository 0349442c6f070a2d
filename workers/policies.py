"""Publishes a checkpoint's weights as a policy, and fetches a published one."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from trainwire.common.atomic import atomic_write
from trainwire.errors import TrainwireError
from trainwire.kafka.blobs import BlobStore
from trainwire.kafka.consumer import BatchReader
from trainwire.kafka.producer import EventWriter
from trainwire.schemas import Policy
from trainwire.training.checkpoints import Checkpoint, pack_weights


class PolicyPublisher:
    """Puts each checkpoint's weights in the blob store and publishes them on `policies`. Keeps the newest few."""

    def __init__(self, run_id: str, output: Path, keep: int, header: Mapping[str, str] | None = None) -> None:
        self._run_id, self._keep = run_id, keep
        self._index = output / "checkpoints" / "announced.txt"  # so that a restart can remove older blobs too
        self._blobs = BlobStore()
        # The run id keeps two runs with equal weights from sharing a blob, which either might then remove.
        self._header = {"run_id": run_id, **(header or {})}

    def publish(self, checkpoint: Checkpoint) -> None:
        ref = self._blobs.put(pack_weights(checkpoint.weights(), self._header))
        refs = self._index.read_text().split() if self._index.exists() else []
        refs = [*(other for other in refs if other != ref), ref]
        with EventWriter() as writer:
            digest, name = ref.removeprefix("sha256:"), self._run_id
            writer.send(
                Policy(run_id=name, ts=time.time(), policy_id=name, version=checkpoint.version, uri=ref, sha256=digest)
            )
        for old in refs[: -self._keep]:
            self._blobs.delete(old)
        with atomic_write(self._index) as file:
            file.write("\n".join(refs[-self._keep :]).encode())


def fetch_weights(policy: Policy, reader: BatchReader, store: BlobStore) -> tuple[Policy, bytes]:
    """That policy with its weights, or a newer one from `reader` if they are gone."""
    while True:
        try:
            return policy, store.get(f"sha256:{policy.sha256}")
        except TrainwireError:
            if not (newer := reader.drain()):  # the learner deletes weights that it has replaced
                raise
            policy = newer[-1].event
