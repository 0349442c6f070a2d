// A playbook's action as a card: one that waits for a person, with the two answers, or one that cured the run.

import { post, session } from "./api.js";
import { fill, h, sender, toast } from "./dom.js";
import { clock, links, percent } from "./format.js";

const WAYS = { restart: "Restarts the job", live: "Changes the running job", stop: "Stops the job", host: "Runs Ansible" };
const BEGUN = ["executing", "verified", "failed", "undone"];

/** The proposals in a run's timeline whose actions still wait, each with the action as it stands. */
export function waiting(entries) {
  const steps = entries.filter((entry) => entry.action?.playbook);
  return steps.filter(({ action }) => action.state === "awaiting-approval" && action.expires > Date.now() / 1000).flatMap(({ action, action_id: id }) => {
    const answers = steps.filter((step) => step.action_id === id).map((step) => step.action).filter((step) => !["proposed", "awaiting-approval"].includes(step.state));
    return answers.every((step) => step.state === "endorsed") ? [{ ...action, id, approvers: answers.map((step) => step.actor) }] : [];
  });
}

export function changes({ parameters, previous }) {
  return Object.entries(parameters).map(([name, value]) =>
    h("code", name in previous ? `${name} ${previous[name]} → ${value}` : `${name} ${value}`));
}

export function approval(action) {
  const { approvers, approvals_needed: needed } = action;
  return h("section.card.verdict.medium.approval", { "aria-label": "Approval" },
    h(".eyebrow",
      h("span.badge", "Waiting for approval"),
      h("span", `${action.risk} risk`),
      h("span", `${approvers.length} of ${needed} approvals`, approvers.length > 0 && ` (${approvers.join(", ")})`),
      h("span", `until ${clock(action.expires)}`)),
    h("h2.title", action.text),
    h("p.buttons", h("span", `${WAYS[action.way]} on ${action.host}, for ${action.fault} (${percent(action.confidence)} confident).`), changes(action)),
    answers(action));
}

/** The last remedy that was begun, for `incident` if one is given, if it was verified `since` then. A stop is no cure. */
export function lastCure(entries, incident, since = 0) {
  const last = entries.findLast(({ action }) =>
    action?.playbook && BEGUN.includes(action.state) && (!incident || action.incident_id === incident));
  return last?.outcome === "verified" && last.ts >= since ? last.action : undefined;
}

export function cure(action) {
  return h("section.card.verdict.good.approval", { "aria-label": "Cure" },
    h(".eyebrow",
      h("span.badge", action.way === "host" ? "Done on the host" : "Healed"),
      h("span", `by ${action.playbook} at ${clock(action.ts)}`),
      h("a.mono", { href: links.node(`Fault:${action.fault}`), title: "Show in the graph" }, action.fault)),
    h("h2.title", action.text),
    h("p.buttons", changes(action)),
    h("p.muted", `Verified: ${action.reason}`));
}

function answers({ id, approvers }) {
  const row = h(".feedback");
  if (!session.can("approve")) return fill(row, h("span.muted", "Answering needs a token with the approve role."));
  const outcome = h("span", { role: "status" });
  const note = h("input", { type: "text", placeholder: "Why (optional)", "aria-label": "Why", maxlength: 1000 });
  const send = sender(row, outcome, async (answer, done) => {
    await post(`actions/${id}/${answer}`, { note: note.value });
    fill(row, fill(outcome, done));
    toast(done);
  });
  const hasApproved = approvers.some((name) => name.toLowerCase() === session.me.name.toLowerCase());
  return fill(row, note,
    hasApproved ? h("span.muted", "You have approved it. Somebody else must too.") : h("button.primary", { onclick: () => send("approve", "Approved") }, "Approve"),
    h("button", { onclick: () => send("deny", "Denied") }, "Deny"), outcome);
}
