// A box to paste a log into.

import { download, get, latestOnly, post, session } from "./api.js";
import { actionButton, card, failure, fill, h } from "./dom.js";
import { GraphView, PAGE } from "./graph.js";
import { diagnosisCard } from "./diagnosis.js";

export function showPaste(page, signal) {
  document.title = "Paste a log · Trainwire";
  const result = h(".stack", { "aria-live": "polite" });
  const graph = new GraphView(signal);
  const box = h("textarea.mono", {
    "aria-label": "Log", spellcheck: "false", autocomplete: "off", wrap: "off", rows: 11, required: true,
    placeholder: "A traceback, a whole log, or a CSV or JSON file of metrics",
  }, session.draft);
  const ask = latestOnly((text) => post("diagnose", { text }), (answer, text) => {
    const node = answer.status === "fault" && `Fault:${answer.faults[0].id}`;
    fill(result, answer.notices.map((notice) => h("p.notice", notice)),
      h(".buttons", h("span.last", actionButton("Download report", () => download("report.html", "report", {}, { text })))),
      diagnosisCard(answer), node && card("Around this fault", graph.element));
    if (node) graph.show(() => get("graph/expand", { node, limit: PAGE }), node);
  }, (error) => fill(result, failure(error)));
  const diagnose = () => {
    if (!box.value.trim()) return;
    fill(result, h("p.muted", "Reading…"));
    ask(box.value);
  };
  box.addEventListener("input", (event) => {
    session.draft = box.value;
    if (!box.value.trim()) fill(result);
    if (event.inputType === "insertFromPaste") diagnose();
  });
  box.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && diagnose());
  const onsubmit = (event) => {
    event.preventDefault();
    diagnose();
  };
  fill(page,
    h("header.head", h("h1", "Paste a log"), h("p.muted", "It is diagnosed as soon as you paste it, and is not stored.")),
    h("form.paste", { onsubmit }, box, h(".buttons", h("button.primary", "Diagnose"), h("span.muted", h("kbd", "Ctrl"), " ", h("kbd", "Enter")))),
    result);
  box.focus();
  diagnose();
}
