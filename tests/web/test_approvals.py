"""Approving over HTTP, against the stack's own gate."""

from dataclasses import replace

from trainwire.remediation.actions import heartbeat
from trainwire.remediation.actions.signing import Signer


def answer(api, action, word, role="approve", **body):
    return api.client.post(f"/v1/actions/{action.action_id}/{word}", json=body, headers=api.headers(role))


def steps(api, action):
    moments = api.client.get("/v1/timeline", params={"run_id": action.run_id}).json()
    return [(m["action"]["state"], m["action"]["actor"]) for m in moments if m["action_id"] == action.action_id]


def test_a_high_risk_action_needs_two_tokens_and_each_is_named(api, awaiting, eventually):
    action = awaiting("drain-node", "gpu-hardware", way="host")
    assert answer(api, action, "approve", approver="another").status_code == 422
    assert answer(api, action, "approve", note="it is the third time").json()["reason"] == "it is the third time"
    again = answer(api, action, "approve")
    assert again.status_code == 409 and "needs somebody else" in again.json()["detail"]
    assert answer(api, action, "approve", "owner").status_code == 201
    eventually(lambda: len(steps(api, action)) == 5)
    assert steps(api, action)[2:] == [("endorsed", "only-approve"), ("endorsed", "owner"), ("approved", "gate")]


def test_a_denial_is_final_and_a_forged_step_is_neither_shown_nor_approvable(api, awaiting, send):
    action = awaiting()
    forger = Signer("another key")
    forged = forger.step(replace(action, number=2), "awaiting-approval", "gate")
    send(forger.step(action, "approved", "gate"), forger.sign(replace(action, number=2)), forged)
    assert answer(api, forged, "approve").status_code == 404
    assert answer(api, action, "deny").status_code == 201
    assert answer(api, action, "approve", "owner").status_code == 409
    assert [state for state, _ in steps(api, action)] == ["proposed", "awaiting-approval", "denied"]
    assert steps(api, forged) == []


def test_an_action_whose_executor_is_silent_is_refused_until_it_is_heard_again(api, awaiting, send):
    action = awaiting()
    assert steps(api, action)[-1][0] == "awaiting-approval"
    api.app.state.backend.actions.delivered[action.action_id] -= heartbeat.HEARTBEAT_TIMEOUT_S
    refusal = answer(api, action, "approve")
    assert refusal.status_code == 409 and "(run@node-7:41) has died or is cut off" in refusal.json()["detail"]
    assert steps(api, action)[-1][0] == "expired"
    send(action)
    assert answer(api, action, "approve").status_code == 201
