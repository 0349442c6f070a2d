// The charts of one attempt at a run. Other attempts are lines of their own, in grey.

import { attemptOf, ChartGrid, faultMark, keyOf, launchesOf, ordered, unitOf, xsOf } from "./charts.js";
import { empty, h, prose, whenChanged } from "./dom.js";

export class Metrics {
  #data = null;
  #context = null;
  #showsOthers = null; // as the reader chose

  constructor(signal) {
    this.grid = new ChartGrid(signal, 4);
    this.element = this.grid.element;
  }

  /** `context` has the run's `attempts`, the fault's `onset` or null, and the text in which metrics are `quoted`. */
  update({ data = this.#data, context = this.#context }) {
    [this.#data, this.#context] = [data, context];
    if (data && context) this.#draw(data, context, this.#showsOthers);
  }

  #draw = whenChanged(({ series, complete, truncated }, { attempts, onset, quoted }, choice) => {
    const current = attemptOf(onset?.since, attempts);
    const all = ordered(series, quoted).map((each) => {
      const launches = launchesOf(each).map((launch) => ({ ...launch, attempt: attemptOf(launch.since, attempts) }));
      return { key: keyOf(each), own: launches.filter(({ attempt }) => attempt === current), others: launches.filter(({ attempt }) => attempt !== current) };
    });
    const hasOthers = all.some(({ others }) => others.length);
    const isResumed = all.some(({ own, others }) => own[0]?.steps[0] > (others[0]?.steps[0] ?? Infinity));
    const showsOthers = choice ?? isResumed;
    const wanted = all.flatMap(({ key, own, others }) => {
      const launches = [...(showsOthers ? others : []), ...own];
      const unit = unitOf(launches);
      const lines = launches.map((launch) =>
        ({ xs: xsOf(launch, unit), values: launch.values, tone: launch.attempt === current ? "run" : "faint", label: `attempt ${launch.attempt + 1}` }));
      return lines.length ? [{ key, unit, lines, mark: onset && own.length ? faultMark(own, unit, onset) : null }] : [];
    });
    const toggle = () => {
      this.#showsOthers = !showsOthers;
      this.update({});
    };
    this.grid.show(wanted, (showsAll) => [
      hasOthers && h("button.small", { onclick: toggle, "data-key": "attempts" }, showsOthers ? "Hide other attempts" : "Show other attempts"),
      hasOthers && h("span.muted", `Attempt ${current + 1} of ${attempts.length}`, showsOthers && ", with the others in grey"),
      !complete && h("span.muted", "Reading more…"),
      complete && !series.length && empty("No metrics", prose("The job has sent none and printed none. Call `run.log({...})`, or add Trainwire's callback.")),
      truncated && showsAll && h("span.muted", "The run has more metrics than are charted."),
    ]);
  });
}
