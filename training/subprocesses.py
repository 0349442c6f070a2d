"""Ends the processes that run a user's or a model's code."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress


def kill_group(child: subprocess.Popen[bytes]) -> None:
    """Ends a child that has a session of its own, and all that it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
