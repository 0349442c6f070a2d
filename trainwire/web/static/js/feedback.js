// Saying whether a diagnosis was right, and if not, what the fault was.

import { get, post, session } from "./api.js";
import { fill, h, sender } from "./dom.js";

const UNLISTED = "unlisted";

/** `said` is this person's feedback on the incident so far, oldest first. */
export function feedbackRow({ incident_id: id, status, faults }, said) {
  const row = h(".feedback");
  if (!session.can("write")) return fill(row, h("span.muted", "Saying whether this was right needs a token with the write role."));
  const named = status === "fault" ? faults[0].id : null;
  const outcome = h("span", { role: "status" });
  const note = h("input", { type: "text", placeholder: "Note (optional)", "aria-label": "Note", maxlength: 2000 });
  const send = sender(row, outcome, async (fault, success) => recorded(await post(`diagnoses/${encodeURIComponent(id)}/feedback`, { success, fault, note: note.value })));

  function recorded({ fault, success }) {
    const text = fault === UNLISTED ? "the cause is not in the catalogue" : fault === named || !success ? `${fault} was ${success ? "right" : "wrong"}` : `it was ${fault}`;
    note.value = "";
    fill(row, fill(outcome, `Recorded: ${text}.`), !success && h("button", { onclick: askWhich }, "Say what it was"), h("button.quiet", { onclick: ask }, "Change"));
  }

  function ask() {
    if (!named) return askWhich();
    fill(row, h("strong", "Was this right?"), note,
      h("button", { onclick: () => send(named, true) }, "Yes"), h("button", { onclick: () => send(named, false) }, "No"), fill(outcome));
  }

  function askWhich() {
    const choice = h("select", { "aria-label": "The fault" }, h("option", { value: UNLISTED }, "None of these: see the note"));
    get("faults").then((titles) => choice.append(...Object.keys(titles).sort().map((fault) => h("option", { value: fault }, `${fault}: ${titles[fault]}`))),
      (error) => fill(outcome, error.message));
    const submit = () => (choice.value === UNLISTED && !note.value.trim() ? fill(outcome, "Choose the fault, or describe it in the note.") : send(choice.value, true));
    fill(row, h("strong", "What was it?"), choice, note, h("button", { onclick: submit }, "Send"), fill(outcome));
  }

  if (said.length) recorded(said.at(-1));
  else ask();
  return row;
}
