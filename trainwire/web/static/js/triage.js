// The recent failures, grouped by how they failed, with what separates each group from the runs that worked.

import { get, latestOnly, poll } from "./api.js";
import { copyButton, debounced, empty, failure, fill, h, prose, whenChanged } from "./dom.js";
import { counted, links } from "./format.js";

const RUNS_SHOWN = 8;

export function showTriage(page, query, signal) {
  document.title = "Failures · Trainwire";
  const groups = h(".stack.groups", empty("Grouping…"));
  const text = h("input", { type: "search", value: query.get("q"), placeholder: "Only runs whose id holds…", "aria-label": "Part of the runs' ids", maxlength: 200 });
  const draw = whenChanged((found, error) => fill(groups, error ? failure(error) : found.length ? found.map(group) : empty("No recent run has failed")));
  const refresh = latestOnly(() => get("triage", { q: text.value.trim() }), (found) => draw(found), ({ message }) => draw(null, { message }));
  text.addEventListener("input", debounced(signal, () => {
    history.replaceState(null, "", links.triage(text.value.trim()));
    refresh();
  }));
  fill(page,
    h("header.head", h("h1", "Failures"), h("p.muted", "Runs that failed alike, among the latest 200 and those that need attention. The largest group is first.")),
    h(".toolbar", text), groups);
  poll(signal, async () => (await refresh(), 10000));
}

function group({ summary, runs, common, fault, fix }) {
  const listed = (ids) => h("p.chips", ids.map((id) => h("a", { href: links.run(id) }, id)));
  const values = Object.entries(common).map(([name, value]) => h("code", /^[<>]= /.test(value) ? `${name} ${value}` : `${name} = ${value ?? "unset"}`));
  return h("section.card.verdict.bad", { "aria-label": "Group" },
    h(".eyebrow", h("span.badge", counted(runs.length, "run")), fault && h("a.mono", { href: links.node(`Fault:${fault}`) }, fault),
      h("a.last", { href: links.run(runs[0], { view: "compare" }) }, "What changed")),
    h("h2.summary", summary),
    values.length > 0 && h("p.buttons.common", runs.length > 1 ? "All have" : "It has", values, "and no run that worked does."),
    fix && h(".fix", h("strong", "Fix"), h("span", prose(fix)), copyButton(fix.replaceAll("`", ""))),
    listed(runs.slice(0, RUNS_SHOWN)),
    runs.length > RUNS_SHOWN && h("details", h("summary", "More runs", h("span.count", runs.length - RUNS_SHOWN)), listed(runs.slice(RUNS_SHOWN))));
}
