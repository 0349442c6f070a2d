// A grid of charts, and how a run's series become their lines: one for each launch, with the fault's onset marked.

import { Chart, place } from "./chart.js";
import { fill, h, whenChanged } from "./dom.js";

const LEADING_ROLES = ["reward", "loss", "reward_term", "step_kl", "kl", "grad_norm", "entropy", "negated_entropy", "value_loss", "policy_loss"];

export class ChartGrid {
  #grid = h(".charts");
  #foot = h(".foot");
  #charts = new Map();
  #showsAll = false;
  element = h("", this.#grid, this.#foot);

  /** Only the `first` are drawn, until the reader asks for all. */
  constructor(signal, first) {
    Object.assign(this, { signal, first });
  }

  /** Each of `wanted` has a `key`, and what `Chart.show` takes. `notes` makes what goes under them. */
  show(wanted, notes) {
    const shown = wanted.slice(0, this.#showsAll ? Infinity : this.first);
    for (const [key, chart] of this.#charts) {
      if (shown.some((each) => each.key === key)) continue;
      chart.destroy();
      this.#charts.delete(key);
    }
    for (const { key } of shown) this.#charts.set(key, this.#charts.get(key) ?? new Chart(key, this.signal));
    this.#arrange(shown.map(({ key }) => key)); // moving a chart would end a drag on it
    for (const each of shown) this.#charts.get(each.key).show(each);
    const toggle = () => {
      this.#showsAll = !this.#showsAll;
      this.show(wanted, notes);
    };
    fill(this.#foot,
      wanted.length > this.first && h("button.small", { onclick: toggle, "data-key": "all-charts" }, this.#showsAll ? "Show fewer" : `Show all ${wanted.length}`),
      notes(this.#showsAll));
  }

  #arrange = whenChanged((keys) => fill(this.#grid, keys.map((key) => this.#charts.get(key).element)));
}

export const keyOf = ({ name, rank }) => (rank ? `${name} (rank ${rank})` : name);

/** Most telling first. Those whose names are in `quoted` lead. */
export function ordered(series, quoted) {
  const isQuoted = (name) => new RegExp(`(?<![\\w/])${name.replace(/\W/g, "\\$&")}(?![\\w/])`).test(quoted);
  const weight = ({ name, role, rank, values }) => {
    const known = LEADING_ROLES.indexOf(role);
    const usual = known >= 0 ? known + 1 : /^sys\/(rss_bytes|cpu_percent|.*(memory_used|memory_available|util))/.test(name) ? 30 : name.startsWith("sys/") ? 40 : 20;
    const isNamed = isQuoted(name) || isQuoted(role === "reward_term" ? name.split("/")[1] ?? name : name.split("/").at(-1));
    const isIdle = (name.startsWith("sys/") || role === "learning_rate") && values.every((value) => value === values[0]);
    return (isNamed ? usual / 100 : usual) + (rank ? 100 : 0) + (isIdle ? 25 : 0);
  };
  return series.map((each) => [weight(each), each]).sort(([a], [b]) => a - b).map(([, each]) => each);
}

/** The number of the attempt, from 0, in which a launch began. */
export const attemptOf = (since, attempts) => (since ? Math.max(0, attempts.findLastIndex(({ start_ts: start }) => start <= since)) : Math.max(0, attempts.length - 1));

export function launchesOf(series) {
  return series.launches.map((launch, n) => {
    const part = (name) => series[name]?.slice(launch.index, series.launches[n + 1]?.index);
    return { ...launch, ts: part("ts"), steps: part("steps"), values: part("values"), lines: part("lines") };
  });
}

/** What all these launches can be drawn against. Steps may be missing, or begin again with each epoch. */
export function unitOf(launches) {
  const runsForward = (xs) => xs?.every((x, i) => x != null && (i === 0 || x >= xs[i - 1])) && (xs.length === 1 || xs.at(-1) > xs[0]);
  if (launches.every(({ steps }) => runsForward(steps))) return launches.some((launch) => launch.is_counted) ? "report" : "step";
  return launches.every(({ lines }) => runsForward(lines)) ? "line" : "time";
}

export const xsOf = (launch, unit) => ({ time: launch.ts, line: launch.lines })[unit] ?? launch.steps;

/** By its step if that is known, or else by its line. Lines that were read together share one time, which comes last. */
export function faultMark(launches, unit, onset) {
  const launch = launches.find(({ stream }) => stream === onset.stream) ?? launches.at(-1);
  const xs = xsOf(launch, unit);
  let x = xs[launch.ts.findLastIndex((ts) => ts <= onset.ts)];
  if (launch.stream === onset.stream && launch.lines && onset.line) x = xs[launch.lines.findIndex((line) => line >= onset.line)] ?? xs.at(-1);
  if (["step", "report"].includes(unit) && onset.step != null && onset.step >= xs[0] && onset.step <= xs.at(-1)) x = onset.step;
  return x == null ? null : { x, label: unit === "time" ? "fault" : `fault, ${place(unit, x)}`, said: "the fault began at", tone: "bad" };
}
