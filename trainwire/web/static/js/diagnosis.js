// A diagnosis as a card: what happened, the fix and the place, and then what shows it.

import { copyButton, h, prose, source } from "./dom.js";
import { absolute, exact, links, percent } from "./format.js";
import { fileName, frameList, stackList } from "./stacks.js";

const FIXES_SHOWN = 2;
const NOTES = { history: "In other runs", raise_site: "Where it was raised", setting: "Settings to look at", docs: "In the documentation" };

/** A stored diagnosis comes with its `details`, from `GET /v1/evidence`. That of a pasted log has none, and no id. */
export function diagnosisCard(diagnosis, details = null, feedback = null) {
  const { status, summary, faults, worth_reading: lines, notes = [], incident_id: id } = diagnosis;
  const share = id && h("span.last", copyButton(absolute(links.diagnosis(id)), "Copy link"));
  const summaryLine = summary && h("p.summary", prose(summary)); // a diagnosis stored by an older release has none
  if (status === "healthy") {
    return h("section.card.verdict.good", { "aria-label": "Diagnosis" },
      h("h2.title", id ? "The run recovered" : "No fault found"),
      h("p.muted", id ? "Its symptoms have passed. The timeline shows what was advised and done." : summary));
  }
  if (status === "inconclusive") {
    return h("section.card.verdict.medium", { "aria-label": "Diagnosis" }, h("h2.title", "Inconclusive"), summaryLine);
  }
  const top = status === "fault" ? faults[0] : null;
  const fix = diagnosis.fix ?? top?.actions[0];
  const quote = (items) => evidence(items, details && ((item) => logLink(diagnosis, details, item)));
  const shown = top ? top.evidence : lines;
  const stacks = details && stackList(details);
  const isInStacks = stacks && shown.every(({ line }) => !line); // those lines only sum the stacks up
  return h(top ? "section.card.verdict" : "section.card.verdict.medium", { "aria-label": "Diagnosis", "data-severity": top?.severity },
    h(".eyebrow",
      h("h2.fault", top ? top.title : "It failed, and the cause is unknown"),
      top && h("span", `${top.severity} severity, ${percent(top.confidence)} confident`),
      top && h("a.mono", { href: links.node(`Fault:${top.id}`), title: "Show in the graph" }, top.id),
      share),
    summaryLine,
    fix && fixBox(plainFix(fix)),
    where(diagnosis, details),
    id && diagnosis.blamed && h("p.where", h("strong", "Next"), h("span", h("a", { href: links.run(diagnosis.run_id, { view: "compare" }) }, "Compare with the last good run"))),
    stacks,
    examples(diagnosis, details?.onset?.since),
    shown.length > 0 && !(isInStacks && diagnosis.ranks.length) && [h("h3", top ? "Evidence" : "Worth reading"), quote(shown)],
    details?.traceback.length > 0 && [h("h3", "Traceback"), frameList(details.traceback)],
    top && background({ ...top, actions: top.actions.filter((text) => text !== fix) }),
    noted(notes),
    others(top ? "Also seen" : "Weak leads", faults.slice(top ? 1 : 0), faults, quote),
    feedback);
}

export const fixBox = (content) => h(".fix", h("strong", "Fix"), content);

const plainFix = (text) => [h("span", prose(text)), copyButton(text.replaceAll("`", ""))];

function where({ location, ranks = [], host }, details) {
  const who = ranks.length > 0 && `${ranks.length > 1 ? "ranks" : "rank"} ${ranks.slice(0, 8).join(", ")}${ranks.length > 8 ? ` and ${ranks.length - 8} more` : ""}${host ? ` of ${host}` : ""}`;
  if (!location) return who && h("p.where", h("strong", "Where"), h("span", who));
  const line = location.line == null ? "" : `:${location.line}`;
  const frames = details ? [...details.traceback, ...details.stacks.flatMap((stack) => stack.frames)] : [];
  const code = frames.find((frame) => frame.file === location.file && frame.line === location.line)?.code;
  return h("p.where", h("strong", "Where"),
    h("span", h("code", { title: location.file }, fileName(location.file) + line), " in ", h("code", location.function), who && `, on ${who}`, code && h("span.code", code)),
    copyButton(location.file + line, "Copy path"));
}

function logLink({ run_id: runId }, details, { line, text, source: from }) {
  const known = details.lines.find((each) => each.line === line && each.text === text && (!from || each.source === from));
  return links.run(runId, { view: "log", around: line, source: known?.source ?? from, since: known?.since, quote: [...text].slice(0, 80).join("") });
}

function evidence(items, linkOf) {
  const row = (item) => [h("span.number", String(item.line ?? "·")), h("span.text", item.text)];
  return h(".evidence", { role: "list", "aria-label": "Evidence" }, items.map((item, index) => [
    item.source && item.source !== items[index - 1]?.source && h(".from", item.source),
    h("", { role: "listitem" }, linkOf && item.line
      ? h("a.line", { href: linkOf(item), title: "Open the log at this line", draggable: "false" }, row(item), h("span.open", { "aria-hidden": "true" }))
      : h(".line", row(item))),
  ]));
}

function examples({ examples: items = [], run_id: runId, incident_id: id }, since) {
  const one = ({ step, text, prompt, group, reward, note }) => h("article.example",
    h("p.facts", [step != null && `step ${exact(step)}`, reward != null && `reward ${exact(reward, 5)}`, note && prose(note)].filter(Boolean).map((fact) => h("span", fact)),
      id && (group || prompt) && h("span", h("a", { href: links.run(runId, { view: "rollouts", step, group, since, example: [...text].slice(0, 120).join("") }) }, "Open its group"))),
    prompt && h("p.sample.muted", prompt), h("p.sample", text));
  return items.length > 0 && [h("h3", "Examples"), items.map(one)];
}

function background(fault) {
  const listed = (title, items, draw) =>
    items.length > 0 && h("details", h("summary", title, h("span.count", items.length)), h("ul", items.map((item) => h("li", draw(item)))));
  return [
    h(".advice", fixList(fault.actions.map(plainFix))),
    listed("Usual causes", fault.root_causes, prose),
    listed("How to confirm it", fault.checks, prose),
    listed("Sources", fault.sources, (url) => source(url)),
  ];
}

export function fixList(fixes) {
  const items = fixes.map((fix) => h("li", fix));
  const later = items.slice(FIXES_SHOWN);
  return items.length > 0 && [
    h("h3", "What else to try"),
    h("ol.fixes", items.slice(0, FIXES_SHOWN)),
    later.length > 0 && h("details", h("summary", "More fixes", h("span.count", later.length)), h("ol.fixes.later", later)),
  ];
}

/** What ingested code and documents add. */
function noted(notes) {
  const one = (note) => [
    h("p", prose(note.text), note.sources.map((url) => [" ", source(url)])),
    note.code && h(".evidence",
      h(".from", note.place),
      note.condition && h(".line", h("span.number", "if"), h("span.text", note.condition)),
      h(".line", h("span.number", "·"), h("span.text", note.code))),
  ];
  return Object.entries(NOTES).map(([kind, title]) => {
    const some = notes.filter((note) => note.kind === kind);
    return some.length > 0 && [h("h3", title), some.map(one)];
  });
}

function others(title, faults, all, quote) {
  const one = (fault) => {
    const cause = all.find((each) => each.id === fault.caused_by);
    const why = cause ? `a consequence of ${cause.id}` : percent(fault.confidence);
    return h("details.other", h("summary", fault.title, h("span.muted", why)), quote(fault.evidence), background(fault));
  };
  return faults.length > 0 && [h("h3", title), faults.map(one)];
}
