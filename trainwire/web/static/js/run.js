// One run's heading and its views: the overview, the log, the rollouts, and a comparison with another run.

import { download, get, poll } from "./api.js";
import { showComparison } from "./compare.js";
import { actionButton, copyButton, empty, fill, h, prose, whenChanged } from "./dom.js";
import { absolute, ago, clock, counted, duration, links } from "./format.js";
import { LogView } from "./log.js";
import { Overview } from "./overview.js";
import { showRollouts } from "./rollouts.js";
import { condition } from "./runs.js";

const STATUS = { untracked: "logs only", silent: "no heartbeat" };
const VIEWS = { "": "Overview", log: "Log", rollouts: "Rollouts", compare: "Compare" };

export function showDiagnosis(page, incident, signal, select) {
  const found = new AbortController();
  signal.addEventListener("abort", () => found.abort());
  // A link from an alert can be opened a moment before the graph has the diagnosis.
  poll(found.signal, async () => {
    const { run_id: runId } = await get(`diagnoses/${encodeURIComponent(incident)}`);
    found.abort();
    if (!signal.aborted) showRun(page, runId, new URLSearchParams(), signal, select, incident);
  }, (error) => fill(page, empty("Cannot show this diagnosis", prose(error.message))));
}

export function showRun(page, runId, query, signal, select, chosenIncident = null) {
  select(runId);
  document.title = `${runId} · Trainwire`;
  const view = Object.hasOwn(VIEWS, query.get("view")) ? query.get("view") : "";
  const [head, body] = [h("header.head"), h(".stack.body")];
  const tabs = h("nav.tabs", { "aria-label": "This run" }, Object.entries(VIEWS).map(([name, label]) =>
    h("a", { href: links.run(runId, { view: name }), "aria-current": name === view && "page" }, label)));
  const drawHead = whenChanged((run, facts) => fill(head, heading(run, facts)));
  const run = {}; // the views see its updates
  let overview;

  fill(page, empty("Loading…"));
  poll(signal, async () => {
    Object.assign(run, await get(`runs/${encodeURIComponent(runId)}`));
    if (signal.aborted) return;
    drawHead(run, factsOf(run));
    if (!head.isConnected) {
      fill(page, head, tabs, body);
      if (view === "log") new LogView(body, run, query, signal);
      else if (view === "rollouts") showRollouts(body, run, query, signal);
      else if (view === "compare") showComparison(body, runId, query, signal);
      else overview = new Overview(body, runId, chosenIncident, signal);
    }
    await overview?.update(run);
  }, (error) => head.isConnected || fill(page, empty("Cannot show this run", prose(error.message))));
}

function factsOf({ attempts, end_ts: end, ...run }) {
  const [first, last] = [attempts[0]?.start_ts, attempts.at(-1)?.start_ts];
  return [
    run.framework, run.algorithm, run.env,
    run.git_sha && `commit ${run.git_sha.slice(0, 7)}`,
    run.seed != null && `seed ${run.seed}`,
    first && `started ${clock(first)}`,
    attempts.length > 1 && `${counted(attempts.length, "attempt")}, the last from ${clock(last)}`,
    last && end && `ended ${ago(end)}, after ${duration(end - last)}`,
  ].filter(Boolean);
}

function heading(run, facts) {
  const how = run.status !== "failed" ? "" : run.signal ? `, signal ${run.signal}` : `, exit ${run.exit_code}`;
  const tone = run.status === "running" ? "live" : ["finished", "stopped"].includes(run.status) ? "done" : condition(run).tone;
  return [
    h(".line", h("h1", run.run_id), h(`span.pill.${tone}`, h("span.dot"), (STATUS[run.status] ?? run.status) + how),
      h(".buttons.last",
        copyButton(absolute(links.run(run.run_id)), "Copy link to run"),
        actionButton("Download report", () => download(`${run.run_id}.html`, "report", { run_id: run.run_id })))),
    h("p.facts", facts.map((fact) => h("span", fact))),
  ];
}
