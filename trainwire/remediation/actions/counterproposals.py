"""Other values for an action that awaits approval, from a coding agent. The agent signs nothing and approves nothing.

It leaves a file in the home. The action's executor proposes the values to the gate, as a new action.
"""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainwire.common.atomic import write_private
from trainwire.errors import TrainwireError
from trainwire.redact import redact
from trainwire.remediation.actions.gate import ACTION_TTL_S
from trainwire.schemas import Action
from trainwire.sdk.values import encodable

MARK = ". The values are a coding agent's"
MAX_REASON = 300


def request_path(home: Path, action: Action) -> Path:
    return home / "counterproposals" / f"{action.action_id}.json"


def leave_request(home: Path, action: Action, values: dict[str, Any], reason: str) -> None:
    if action.mode != "approve":
        raise TrainwireError("other values can be proposed only for a run under `--fix approve`")
    if not values or not values.keys() <= action.parameters.keys():
        names = ", ".join(action.parameters) or "none"
        raise TrainwireError(f"give values for what {action.playbook} changes in this run: {names}")
    write_private(request_path(home, action), json.dumps({"values": values, "reason": reason}))


def take_request(home: Path, proposal: Action, number: int) -> Action | None:
    """The unsigned proposal that a request asks for, once. It takes only values: the gate checks their bounds."""
    path = request_path(home, proposal)
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        text = path.read_bytes()
        path.unlink()
        request, now = json.loads(text), time.time()
        values = {name: request["values"].get(name, value) for name, value in proposal.parameters.items()}
        reason = encodable(" ".join(redact(request["reason"]).split())[:MAX_REASON])
        words = f"{proposal.text.partition(MARK)[0]}{MARK}, which says: {reason}"
        if proposal.mode == "approve":
            return replace(proposal, parameters=values, text=words, number=number, ts=now, expires=now + ACTION_TTL_S)
    return None
