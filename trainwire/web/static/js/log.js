// A run's log, of any length. Only a window of it is on the page, and scrolling moves the window.

import { get, poll } from "./api.js";
import { attemptOf } from "./charts.js";
import { debounced, empty, failure, fill, h, highlighted } from "./dom.js";
import { clock, counted, links } from "./format.js";

const PAGE = 200;
const WINDOW = 1200; // lines
const NEAR = 400; // pixels from an end of the window, at which the next page is read
const ERROR = /Traceback \(most recent call last\)|\b\w*(Error|Exception)\b:|\b(ERROR|CRITICAL|FATAL)\b/;

export function logLine(runId, line, search = "", keep = {}) {
  const title = `${line.source}, ${clock(line.ts)}. Click to show it with the lines around it.`;
  return h(ERROR.test(line.text) ? ".row.error" : ".row", { "data-position": line.position },
    h("a.number", { href: links.run(runId, { view: "log", at: line.position, ...keep }), title, tabindex: search ? null : -1 }, String(line.line)),
    h("span.text", highlighted(line.text, search)));
}

export class LogView {
  #view = null; // what is shown: its filters, and the positions of its two ends
  #rows = h(".rows");
  #earlier = h(".edge");
  #later = h(".edge");
  #status = h("span.muted", { role: "status" });
  #box = h(".log", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off", onscroll: () => this.#onScroll() }, this.#earlier, this.#rows, this.#later);
  #search = h("input.grows", { type: "search", placeholder: "Search the log", "aria-label": "Search the log", maxlength: 1000, "data-search": true });
  #rank = h("input.short", { type: "number", min: 0, placeholder: "Rank", "aria-label": "Rank" });
  #stream = h("select", { "aria-label": "Stream", hidden: true }, h("option", { value: "" }, "All streams"));
  #follow = h("input", { type: "checkbox" });
  #streams = [];

  /** `run` is as the page last heard of it. `query` may name a line (`around` or `at`), and filters. */
  constructor(body, run, query, signal) {
    Object.assign(this, { run, signal });
    const wrap = h("input", { type: "checkbox", checked: true, onchange: () => this.#box.classList.toggle("unwrapped", !wrap.checked) });
    const jump = (label, place) => h("button", { onclick: () => this.#open(place) }, label);
    fill(body,
      h(".toolbar", this.#search, this.#rank, this.#stream, jump("Start", { after: 0 }), jump("End", { before: Number.MAX_SAFE_INTEGER }),
        h("label", this.#follow, "Follow"), h("label", wrap, "Wrap"), this.#status),
      this.#box).classList.add("fills");
    [this.#search.value, this.#rank.value] = [query.get("q") ?? "", query.get("rank") ?? ""];
    if (query.get("stream")) this.#stream.append(h("option", { value: query.get("stream"), selected: true }, query.get("stream")));
    const refilter = () => {
      history.replaceState(null, "", links.run(run.run_id, { view: "log", ...this.#filters() }));
      this.#open({});
    };
    // A jump right after typing already has the new filters, and must not be undone.
    const refilterIfNew = () => JSON.stringify(this.#filters()) !== JSON.stringify(this.#view?.filters) && refilter();
    for (const control of [this.#search, this.#rank, this.#stream]) control.addEventListener("input", debounced(signal, refilterIfNew));
    this.#follow.addEventListener("change", () => this.#follow.checked && this.#open({ before: Number.MAX_SAFE_INTEGER }));
    this.#listStreams().then(() => this.#open(Object.fromEntries(["around", "source", "since", "quote", "at"].map((name) => [name, query.get(name)]))));
    poll(signal, async () => {
      const view = this.#view;
      if (view?.failed) await this.#open(view.place);
      else if (view && view.after >= view.total && (this.#follow.checked || this.#isNearEnd())) await this.#extend("after");
      return this.#follow.checked ? 1000 : undefined;
    });
  }

  #filters() {
    return { q: this.#search.value, rank: /^\d+$/.test(this.#rank.value) ? this.#rank.value : "", stream: this.#stream.value };
  }

  async #listStreams() {
    const chosen = this.#stream.value;
    this.#streams = await get("logs/streams", { run_id: this.run.run_id }).catch(() => this.#streams); // reading the log reports it
    const { attempts } = this.run;
    const label = ({ source, since, lines }) => [source, attempts.length > 1 && `attempt ${attemptOf(since, attempts) + 1}`, counted(lines, "line")].filter(Boolean).join(", ");
    fill(this.#stream, this.#stream.firstChild, this.#streams.map((each) => h("option", { value: each.stream, selected: each.stream === chosen }, label(each))));
    this.#stream.hidden = this.#streams.length < 2 && !chosen;
  }

  async #open(place) {
    const filters = this.#filters();
    const view = (this.#view = { place, filters, isBusy: true });
    const isAtEnd = place.before != null || (!filters.q && [place.around, place.at, place.after].every((each) => each == null));
    fill(this.#status, "Reading…");
    try {
      const page = await get("logs", { run_id: this.run.run_id, ...filters, ...place, limit: PAGE });
      if (view !== this.#view || this.signal.aborted) return;
      Object.assign(view, page, { isBusy: false });
      this.#follow.checked = isAtEnd && (this.#follow.checked || this.run.status === "running");
      fill(this.#rows, this.#drawn(page.lines));
      view.isLost = (place.around ?? place.at) != null && page.anchor == null;
      this.#describe();
      const anchor = this.#rows.querySelector(`[data-position="${page.anchor}"]`);
      if (anchor) anchor.ariaCurrent = "true";
      // A traceback comes before its error, so most of the room is above the line.
      this.#box.scrollTop = anchor ? anchor.offsetTop - 0.7 * this.#box.clientHeight : isAtEnd || view.isLost ? this.#box.scrollHeight : 0;
      this.#onScroll();
    } catch (error) {
      if (view !== this.#view) return;
      view.failed = true;
      fill(this.#rows, failure(error));
      fill(this.#status);
    }
  }

  /** Reads the page on one `side` of the window, "before" or "after", and drops lines on the other. */
  async #extend(side) {
    const view = this.#view;
    if (view.isBusy) return;
    view.isBusy = true;
    try {
      const page = await get("logs", { run_id: this.run.run_id, ...view.filters, [side]: view[side], limit: this.#follow.checked ? WINDOW : PAGE });
      if (view !== this.#view || this.signal.aborted) return;
      if (this.#follow.checked && side === "after" && page.complete && page.total - page.after > WINDOW) return void this.#open({ before: Number.MAX_SAFE_INTEGER });
      const hasMoved = page[side] !== view[side];
      Object.assign(view, { [side]: page[side], total: page.total, isBusy: false });
      this.#add(side, page.lines);
      if (page.lines.some(({ stream }) => !this.#streams.some((each) => each.stream === stream))) this.#listStreams();
      if (hasMoved) this.#onScroll();
    } catch (error) {
      view.isBusy = false;
      if (view === this.#view) fill(this.#status, error.message);
    }
  }

  #add(side, lines) {
    const [view, rows] = [this.#view, this.#rows];
    const kept = side === "after" ? rows.lastElementChild : rows.firstElementChild;
    const top = kept?.offsetTop;
    rows[side === "after" ? "append" : "prepend"](...this.#drawn(lines, side === "after" ? kept?.line : null));
    while (rows.childElementCount > Math.max(WINDOW, lines.length + 1)) {
      (side === "after" ? rows.firstChild : rows.lastChild).remove();
      if (side === "after") view.before = rows.firstChild.line.position;
      else view.after = rows.lastChild.line.position + 1;
    }
    this.#describe();
    if (this.#follow.checked) this.#box.scrollTop = this.#box.scrollHeight;
    else if (kept) this.#box.scrollTop += kept.offsetTop - top;
  }

  #drawn(lines, last = null) {
    const { q, rank, stream } = this.#view.filters;
    const { run_id: runId, attempts } = this.run;
    const sources = new Set(this.#streams.filter(({ name }) => name !== "trainwire.stacks").map(({ source }) => source));
    return lines.map((line, index) => {
      const [row, previous, attempt] = [logLine(runId, line, q, { rank, stream }), lines[index - 1] ?? last, attemptOf(line.since, attempts)];
      if (previous && attemptOf(previous.since, attempts) !== attempt) row.dataset.divider = `Attempt ${attempt + 1}, started ${clock(line.since)}`;
      if (sources.size > 1 && !stream) row.append(h("span.from", line.stream !== previous?.stream && line.source));
      return Object.assign(row, { line });
    });
  }

  #describe() {
    const { before, after, total, filters, isLost } = this.#view;
    const [count, isFiltered] = [this.#rows.childElementCount, Object.values(filters).some(Boolean)];
    const isWhole = before == null && after >= total;
    const found = isFiltered && `${count.toLocaleString("en")}${isWhole ? "" : " or more"} of `;
    fill(this.#status, isLost && h("strong.warn", "That line is not in the stored log. "), found, counted(total, "line"), filters.q && count > 0 && ". A line's number shows its context.");
    fill(this.#earlier, before != null && (isFiltered ? "Searching…" : "Reading…"));
    fill(this.#later, after < total ? (isFiltered ? `Searching… ${Math.floor((100 * after) / total)}%` : "Reading…")
      : !count && isWhole && (total ? empty("No line matches") : empty("No log", "This run has sent no lines, or they have expired.")));
  }

  #isNearEnd(within = NEAR) {
    return this.#box.scrollTop + this.#box.clientHeight > this.#box.scrollHeight - within;
  }

  #onScroll() {
    const view = this.#view;
    if (!view?.lines) return;
    if (!this.#isNearEnd(40)) this.#follow.checked = false;
    if (this.#isNearEnd() && view.after < view.total) this.#extend("after");
    else if (this.#box.scrollTop < NEAR && view.before != null) this.#extend("before");
  }
}
