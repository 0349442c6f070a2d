// The live list of runs. Those that wait for a person or need attention are asked for apart, so none is crowded out.

import { get, latestOnly, poll } from "./api.js";
import { debounced, empty, fill, h, pager, prose, whenChanged } from "./dom.js";
import { Filters } from "./filters.js";
import { ago, links } from "./format.js";

const [FIRST, PAGE] = [8, 30]; // runs of a group that others follow, and of a page
const VIEWS = {
  "": ["All runs", {}],
  attention: ["Needs attention", { attention: true }],
  approval: ["Waiting for approval"],
  running: ["Running", { status: "running" }],
  failed: ["Failed", { status: "failed" }],
  silent: ["No heartbeat", { status: "silent" }],
  stopped: ["Stopped", { status: "stopped" }],
  finished: ["Finished", { status: "finished" }],
  untracked: ["Logs only", { status: "untracked" }],
};

const lastActivity = (run) => Math.max(run.diagnosis?.ts ?? 0, run.end_ts ?? 0, run.start_ts ?? 0);

/** How a run is doing, in a tone and a line. */
export function condition(run) {
  const { status, title } = run.diagnosis ?? {};
  if (status === "fault") return { tone: "bad", text: title };
  if (status === "unknown" || run.status === "failed") return { tone: "bad", text: "Failed, cause unknown" };
  if (run.status === "silent") return { tone: "warn", text: "No heartbeat" };
  if (status === "inconclusive") return { tone: "warn", text: "Inconclusive" };
  if (run.status === "stopped") return { tone: "done", text: "Stopped" };
  const text = status ? "Recovered" : [run.framework, run.algorithm, run.env].filter(Boolean).join(" · ");
  return { tone: run.status === "running" ? "live" : "done", text: text || (run.status === "running" ? "No fault so far" : "No fault found") };
}

export class RunList {
  #groups = null; // each with its `view`, its `runs`, and whether it has `more`
  #approvals = [];
  #offset = 0;
  #selected = null;
  #waiting = null;
  #stopping = new AbortController();
  #filters = new Filters();
  #body = h("nav", { "aria-label": "Runs" });
  #text = h("input", { type: "search", placeholder: "Find a run", "aria-label": "Find a run", maxlength: 200 });
  #view = h("select", { "aria-label": "Status" }, Object.entries(VIEWS).map(([value, [name]]) => h("option", { value }, name)));
  element = h("", this.#filters.element, h(".find", this.#text, this.#view), this.#body);

  constructor(outage) {
    const { signal } = this.#stopping;
    const show = (groups) => {
      outage.hidden = true;
      this.#groups = groups;
      this.#draw();
    };
    const showOutage = whenChanged((message) => fill(outage, h("strong", "Not live. "), prose(message), ". Trying again…"));
    this.refresh = latestOnly(() => this.#load(), show, (error) => {
      showOutage(error.message);
      outage.hidden = signal.aborted;
    });
    this.#text.addEventListener("input", debounced(signal, () => this.#turnTo(0)));
    for (const control of [this.#view, this.#filters]) control.addEventListener("change", () => this.#turnTo(0));
    poll(signal, this.refresh);
    // These come from Kafka, and the list must outlive its outages.
    poll(signal, async () => {
      this.#approvals = await get("approvals");
      if (this.#groups) this.#draw();
    }, () => (this.#approvals = []));
  }

  stop() {
    this.#stopping.abort();
  }

  select(runId) {
    this.#selected = runId;
    if (this.#groups) this.#draw();
  }

  /** The id of the list's first run, once there is one. */
  mostUrgent(whileNone) {
    return new Promise((resolve) => {
      const sayNone = whenChanged(whileNone);
      this.#waiting = ([first]) => (first ? resolve(first) : sayNone());
      if (this.#groups) this.#draw();
    });
  }

  step(by) {
    const ids = this.#ids();
    const next = ids[ids.indexOf(this.#selected) + by];
    if (!next) return;
    location.hash = links.run(next);
    this.select(next);
    this.#body.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  #turnTo(offset, view = this.#view.value) {
    [this.#offset, this.#view.value] = [offset, view];
    this.#view.classList.toggle("is-set", Boolean(view));
    return this.refresh().then(() => this.element.parentElement?.scrollTo(0, 0));
  }

  #load() {
    const [chosen, offset] = [this.#view.value, this.#offset];
    const group = async (view) => {
      const size = view === chosen ? PAGE : FIRST;
      const runs = await get("runs", { ...this.#filters.values, ...VIEWS[view][1], q: this.#text.value.trim(), limit: size + 1, offset });
      return { view, offset, isPaged: view === chosen, runs: runs.slice(0, size), more: runs.length > size };
    };
    return Promise.all((chosen === "approval" ? [] : chosen || offset ? [chosen] : ["attention", "running", ""]).map(group));
  }

  #ids() {
    return [...this.#body.querySelectorAll(".item")].map((item) => item.dataset.run);
  }

  #draw() {
    const seen = new Set();
    const once = (rows) => rows.filter(({ id }) => !seen.has(id) && seen.add(id));
    const waiting = this.#approvals.map(({ action }) => ({ id: action.run_id, status: "waits", when: ago(action.ts), tone: "warn", text: action.text }))
      .filter(({ id }) => id.toLowerCase().includes(this.#text.value.trim().toLowerCase()));
    const row = (run) => ({ id: run.run_id, status: run.status, when: ago(lastActivity(run)), ...condition(run) });
    const groups = [
      { view: "approval", rows: once(["", "approval", "attention"].includes(this.#view.value) ? waiting : []) },
      ...this.#groups.map(({ runs, ...group }) => ({ ...group, count: runs.length, rows: once(runs.map(row)) })),
    ];
    this.#paint(groups, this.#selected, this.#filters.isSet || Boolean(this.#text.value || this.#view.value));
    this.#waiting?.(this.#ids());
  }

  #paint = whenChanged((groups, selected, isNarrowed) => {
    const item = ({ id, status, when, tone, text }) =>
      h(`a.item.${tone}`, { href: links.run(id), "aria-current": id === selected && "true", "data-key": `run:${id}`, "data-run": id, title: `${id}: ${status}. ${text}` },
        h("span.dot"), h("strong", id), h("time", when), h("span.detail", text));
    const section = ({ view, rows, count, more, offset, isPaged }) => [
      rows.length > 0 && h("h2", view ? VIEWS[view][0] : "Latest"),
      rows.map(item),
      isPaged ? pager(offset, PAGE, count, more, (to) => this.#turnTo(to), ["Newer", "Older"])
        : more && h("p.note", h("button.small", { onclick: () => this.#turnTo(0, view), "data-key": view }, view === "running" ? "All that are running" : "All that need attention")),
    ];
    fill(this.#body, groups.map(section),
      !groups.some(({ rows }) => rows.length) && (isNarrowed ? empty("No run matches", "Clear the filters to see all.") : empty("No runs yet")));
  });
}
