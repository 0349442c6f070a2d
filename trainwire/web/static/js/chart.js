// One small chart of one or more lines. It zooms by dragging, and reads out exact values.

import uPlot from "../vendor/uplot-1.6.32.js";
import { fill, h } from "./dom.js";
import { brief, clock, exact } from "./format.js";
import { needsLog, tickLabels, ticks, valueScale } from "./scales.js";
import { colour } from "./theme.js";

const FONT = "10.5px Inter, system-ui, sans-serif";
const LETTER = 6.4; // pixels

/** A place on an x axis in this unit: "step", "report", "line", "second" or "time". */
export const place = (unit, x) => (unit === "time" ? clock(x) : `${unit} ${exact(Math.floor(x))}`);

export class Chart {
  #plot = null;
  #data = null;
  #scale = null;
  #zoom = null;
  #isLog = null; // as the reader chose
  #value = h("span.value");
  #tip = h(".tip", { hidden: true });
  #log = h("button.toggle", { title: "Logarithmic scale", onclick: () => this.#redraw(() => (this.#isLog = !this.#scale.isLog)) }, "log");
  #reset = h("button.toggle", { hidden: true, onclick: () => this.#redraw(() => (this.#zoom = null)) }, "Reset zoom");
  #canvas = h(".plot", { role: "img", ondblclick: () => this.#reset.click() });
  #watcher = new ResizeObserver(() => this.#plot?.setSize(this.#size()));

  /** `onPick` gets the x of a click. */
  constructor(name, signal, onPick = null) {
    Object.assign(this, { name, onPick });
    this.element = h("figure.chart", h("figcaption", h("span.name", { title: name }, name.split(/(?<=[/_])/).map((part) => [part, h("wbr")])), this.#reset, this.#log, this.#value), this.#canvas, this.#tip);
    this.#watcher.observe(this.#canvas);
    addEventListener("themechange", () => this.#plot?.redraw(true, true), { signal });
    signal.addEventListener("abort", () => this.destroy());
  }

  /** Each of `lines` is `{xs, values, tone, label}`, and the last is the main one. `mark` is `{x, label, said, tone}`. */
  show({ lines, unit, mark = null }) {
    if (unit !== this.#data?.unit) this.#zoom = null;
    this.#data = { lines: lines.map((line) => ({ ...line, xs: rising(line.xs) })), unit, mark };
    const { values } = lines.at(-1);
    this.#canvas.ariaLabel = `${this.name}, from ${exact(values[0])} to ${exact(values.at(-1))}${mark ? `; ${mark.said} ${place(unit, mark.x)}` : ""}`;
    fill(this.#value, brief(values.at(-1))).classList.toggle("bad", values.at(-1) == null);
    this.#redraw();
  }

  destroy() {
    this.#watcher.disconnect();
    this.#plot?.destroy();
    this.#plot = null;
  }

  #range() {
    const { lines } = this.#data;
    const [min, max] = this.#zoom ?? [Math.min(...lines.map(({ xs }) => xs[0])), Math.max(...lines.map(({ xs }) => xs.at(-1)))];
    return max > min ? [min, max] : [min - 1, max + 1];
  }

  /** uPlot is given heights from 0 to 1, because its own scales fail on very large values. */
  #redraw(change) {
    change?.();
    const [{ lines }, [min, max]] = [this.#data, this.#range()];
    const visible = lines.map(({ xs, values }) => values.filter((value, i) => value != null && xs[i] >= min && xs[i] <= max));
    this.#scale = valueScale(visible.flat(), this.#isLog ?? needsLog(visible));
    this.#log.ariaPressed = this.#scale.isLog;
    this.#reset.hidden = !this.#zoom;
    const data = uPlot.join(lines.map(({ xs, values }) => [xs, values.map((value) => (value == null ? null : this.#scale.height(value)))]));
    if (this.#plot?.series.length !== data.length) {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(), data, this.#canvas);
      this.#plot.over.addEventListener("click", () => this.onPick?.(this.#plot.data[0][this.#plot.cursor.idx]));
    } else this.#plot.setData(data);
    this.#plot.setScale("x", { min, max });
    this.#plot.redraw(false, true);
  }

  #size() {
    return { width: Math.max(120, this.#canvas.clientWidth), height: this.#canvas.clientHeight || 124 };
  }

  #xLabels(xs) {
    return this.#data.unit === "time" ? xs.map((x) => clock(x).slice(-8)) : tickLabels(xs);
  }

  #xTicks(plot) {
    const room = plot.bbox.width / uPlot.pxRatio;
    for (let count = Math.max(2, Math.floor(room / 40)); ; count--) {
      const found = ticks(...this.#range(), count, { isWhole: true, isTime: this.#data.unit === "time" });
      if (count === 1 || this.#xLabels(found).join("   ").length * LETTER <= room) return found;
    }
  }

  #options() {
    const axis = { stroke: () => colour("muted"), font: FONT, ticks: { show: false }, gap: 3 };
    const line = (_, index) => ({
      stroke: () => colour(this.#data.lines[index].tone), width: 1.5,
      points: { show: true, size: 4, fill: () => colour(this.#data.lines[index].tone), filter: (plot) => alone(plot.data[index + 1]) },
    });
    const zoom = (plot) => {
      const { left, width } = plot.select;
      if (width < 6) return;
      plot.setSelect({ left: 0, width: 0 }, false);
      this.#redraw(() => (this.#zoom = [plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]));
    };
    return {
      ...this.#size(),
      padding: [14, 22, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { setScale: false }, bind: { dblclick: () => null } },
      scales: { x: { time: false, range: () => this.#range() }, y: { range: () => [0, 1] } },
      axes: [
        { ...axis, size: 20, grid: { show: false }, splits: (plot) => this.#xTicks(plot), values: (_, xs) => this.#xLabels(xs) },
        {
          ...axis, space: 10, grid: { stroke: () => colour("line"), width: 1 },
          size: () => Math.max(4, ...this.#scale.labels.map((label) => label.length)) * LETTER + 8,
          splits: () => this.#scale.ticks.map(this.#scale.height), values: () => this.#scale.labels,
        },
      ],
      series: [{}, ...this.#data.lines.map(line)],
      hooks: { draw: [(plot) => this.#annotate(plot)], setCursor: [(plot) => this.#readOut(plot)], setSelect: [zoom] },
    };
  }

  #readOut({ cursor, data }) {
    this.#tip.hidden = cursor.idx == null;
    if (this.#tip.hidden) return;
    const [x, { lines, unit }] = [data[0][cursor.idx], this.#data];
    const reading = ({ xs, values, tone, label }) => {
      const index = xs.findIndex((each) => each >= x);
      const where = index >= 0 && place(unit, xs[index]) !== place(unit, x) && ` (${place(unit, xs[index])})`;
      return index >= 0 && x >= xs[0] && h("", lines.length > 1 && [h(`i.swatch.tone-${tone}`), `${label} `], h("strong", exact(values[index])), where);
    };
    fill(this.#tip, h(".muted", place(unit, x)), lines.map(reading)).classList.toggle("left", cursor.left > this.#canvas.clientWidth / 2.6);
  }

  /** The mark, and a tick under each value that is not finite. */
  #annotate(plot) {
    const { ctx, bbox: { left, top, width, height } } = plot;
    const [pixel, at, { lines, mark }] = [uPlot.pxRatio, (x) => plot.valToPos(x, "x", true), this.#data];
    const isShown = (x) => at(x) >= left - 1 && at(x) <= left + width + 1;
    ctx.save();
    for (const { xs, values, tone } of lines) {
      ctx.fillStyle = colour(tone === "faint" ? tone : "bad");
      for (const x of xs.filter((each, i) => values[i] == null && isShown(each))) ctx.fillRect(at(x) - pixel, top + height - 4 * pixel, 2 * pixel, 4 * pixel);
    }
    if (mark && isShown(mark.x)) {
      const x = at(mark.x);
      ctx.fillStyle = colour(mark.tone);
      ctx.fillRect(x - pixel / 2, top, 1.5 * pixel, height);
      ctx.font = `600 ${10 * pixel}px Inter, system-ui, sans-serif`;
      [ctx.textAlign, ctx.textBaseline] = ["center", "bottom"];
      const half = ctx.measureText(mark.label).width / 2;
      ctx.fillText(mark.label, Math.max(half, Math.min(x, ctx.canvas.width - half)), top - pixel);
      ctx.globalAlpha = 0.08;
      if (mark.tone === "bad") ctx.fillRect(x, top, Math.max(0, left + width - x), height);
    }
    ctx.restore();
  }
}

/** Values of one step are spread within it, so that none hides another. */
function rising(xs) {
  const spread = [...xs];
  for (let first = 0, end = 1; end <= xs.length; end++) {
    if (xs[end] === xs[first]) continue;
    const room = Math.min(1, (xs[end] ?? Infinity) - xs[first]) / 2;
    for (let i = first; i < end; i++) spread[i] += (room * (i - first)) / (end - first);
    first = end;
  }
  return spread;
}

/** The points to draw as dots: all of a few, and otherwise those that no line reaches. */
function alone(heights) {
  const own = heights.map((height, index) => [height, index]).filter(([height]) => height !== undefined);
  return own.filter(([height], i) => height != null && (own.length < 12 || (own[i - 1]?.[0] == null && own[i + 1]?.[0] == null))).map(([, index]) => index);
}
