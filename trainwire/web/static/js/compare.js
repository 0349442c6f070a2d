// A run beside another: what changed, likeliest cause first, and their curves overlaid.

import { get, latestOnly, poll } from "./api.js";
import { attemptOf, ChartGrid, keyOf, launchesOf, ordered, unitOf, xsOf } from "./charts.js";
import { card, empty, failure, fill, h, prose, whenChanged } from "./dom.js";
import { exact, links } from "./format.js";
import { condition } from "./runs.js";

export function showComparison(body, runId, query, signal) {
  const [changed, legend] = [h(""), h(".legend")];
  const grid = new ChartGrid(signal, 6);
  const curves = card("Curves", legend, grid.element);
  curves.hidden = true;
  const chooser = runChooser(runId, query.get("with"));
  fill(body, chooser, card("What changed", changed), curves).classList.add("comparison");
  fill(changed, h("p.muted", "Comparing…"));

  const drawChanges = whenChanged((diff) => fill(changed, changeList(diff)));
  const drawCurves = whenChanged((sides, parting) => {
    const [good, bad] = sides.map(({ series, attempts }) => new Map(series.map((each) =>
      [keyOf(each), launchesOf(each).findLast(({ since }) => attemptOf(since, attempts) === attemptOf(0, attempts))])));
    const shared = ordered(sides[1].series, parting?.name ?? "").map(keyOf).filter((key) => good.get(key) && bad.get(key));
    fill(legend, sides.map(({ id }, n) => h("span", h(`i.tone-${n ? "cause" : "run"}`), id)));
    curves.hidden = false;
    grid.show(shared.map((key) => overlaid(key, [good.get(key), bad.get(key)], parting)),
      () => !shared.length && empty("No metric is in both runs"));
  });
  poll(signal, async () => {
    const diff = await get("diff", { bad: runId, good: query.get("with") });
    const sides = await Promise.all([diff.good, diff.bad].map(async (id) => {
      const [{ attempts, status }, { series }] = await Promise.all([get(`runs/${encodeURIComponent(id)}`), get("series", { run_id: id })]);
      return { id, attempts, status, series };
    }));
    if (signal.aborted) return;
    chooser.elements.other.placeholder = `${diff.good} (the last good run)`;
    drawChanges(diff);
    drawCurves(sides, diff.changes.find(({ kind }) => kind === "curve"));
    return !diff.complete ? 200 : sides.some(({ status }) => status === "running") ? 5000 : 30000;
  }, (error) => fill(changed, error.status === 404 && !query.get("with")
    ? empty("Choose a run to compare with", "No earlier run of the same script ended well.") : failure(error)));
}

function runChooser(runId, chosen) {
  const options = h("datalist", { id: "other-runs" });
  const suggest = latestOnly((q) => get("runs", { q, limit: 20 }), (runs) =>
    fill(options, runs.filter((run) => run.run_id !== runId).map((run) => h("option", { value: run.run_id }, condition(run).text))), () => fill(options));
  const go = () => (location.hash = links.run(runId, { view: "compare", with: input.value.trim() }));
  const input = h("input", {
    name: "other", id: "other", list: "other-runs", value: chosen, placeholder: "A run's id", autocomplete: "off", maxlength: 200,
    onfocus: () => suggest(""), oninput: ({ inputType }) => (inputType && inputType !== "insertReplacementText" ? suggest(input.value) : go()),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    go();
  };
  return h("form.toolbar", { onsubmit }, h("label", { for: "other" }, "Compare with"), input, options, h("button", "Compare"));
}

const shown = (value) => (value == null ? h("span.muted", "unset") : h("code", typeof value === "number" ? exact(value, 17) : String(value) || '""'));

function changeList({ good, bad, changes, may_matter: count }) {
  const [facts, parting] = [changes.filter(({ kind }) => kind !== "curve"), changes.find(({ kind }) => kind === "curve")];
  const table = (rows) => h("table.changes",
    h("thead", h("tr", h("th", "What"), h("th", h("a", { href: links.run(good) }, good)), h("th", bad))),
    h("tbody", rows.map((row) => h("tr", h("td", h("strong", row.name), " ", h("span.muted", row.kind)), h("td", shown(row.good)), h("td", shown(row.bad))))));
  return [
    count > 1 && h("p.muted", "The likeliest cause is first."),
    count > 0 ? table(facts.slice(0, count)) : h("p", facts.length ? "Nothing that is likely to matter." : "They show no difference in settings, packages, code or hardware."),
    facts.length > count && h("details", { open: !count }, h("summary", "Unlikely to matter", h("span.count", facts.length - count)), table(facts.slice(count))),
    parting && h("p.parting", prose(`\`${parting.name}\` parts at step ${exact(parting.step)}: `), shown(parting.good), ` in ${good}, and `, shown(parting.bad), " here."),
  ];
}

function overlaid(key, launches, parting) {
  const common = unitOf(launches);
  const unit = common === "time" ? "second" : common;
  const lines = launches.map((launch, n) => ({
    xs: unit === "second" ? launch.ts.map((ts) => ts - (launch.since || launch.ts[0])) : xsOf(launch, unit),
    values: launch.values, tone: n ? "cause" : "run", label: n ? "this run" : "the other",
  }));
  const isMarked = key === parting?.name && ["step", "report"].includes(unit);
  return { key, unit, lines, mark: isMarked ? { x: parting.step, label: "they part", said: "they part at", tone: "bad" } : null };
}
