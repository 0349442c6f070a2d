// The graph, with a panel that shows the chosen node and expands it. The panel does all that the mouse can.

import cytoscape from "../vendor/cytoscape-3.35.1.js";
import { get, latestOnly } from "./api.js";
import { copyButton, failure, fill, h, prose, source } from "./dom.js";
import { clock, links, percent, shortened } from "./format.js";
import { arrange, labelOf, look, styles } from "./graph-layout.js";

export const PAGE = 20;
const MARGIN = 18;
const UNSHOWN = new Set(["id", "name", "title", "text", "message", "url", "run_id", "event_id", "incident_id", "revision", "source", "severity"]);

export class GraphView {
  #cy;
  #nodes = new Map();
  #offsets = new Map(); // how many of a node's neighbours are drawn; Infinity once all are
  #canvas = h(".canvas", { role: "img", "aria-label": "The graph. The list of nodes beside it offers the same." });
  #legend = h(".legend");
  #picker = h("select", { "aria-label": "Node", onchange: ({ target }) => this.#choose(target.value) });
  #details = h(".details", h("p.muted", "Loading…"));
  #problem = h("");

  /** Inside a page that scrolls, the wheel is left to the page. */
  constructor(signal, { fillsPage = false, filters = null } = {}) {
    this.filters = filters;
    const zoom = (by) => this.#cy.zoom({ level: this.#cy.zoom() * by, renderedPosition: { x: this.#cy.width() / 2, y: this.#cy.height() / 2 } });
    const control = (label, text, onclick) => h("button.small", { "aria-label": label, onclick }, text);
    const controls = h(".controls", control("Zoom in", "+", () => zoom(1.3)), control("Zoom out", "−", () => zoom(1 / 1.3)), control("Fit", "Fit", () => this.#fit()));
    this.element = h(fillsPage ? ".graph.whole" : ".graph",
      h(".stage", this.#canvas, h(".under", this.#legend, controls)), h(".inspector", this.#picker, this.#details, this.#problem));
    this.#cy = cytoscape({
      container: this.#canvas, style: styles(), layout: { name: "preset", fit: false },
      minZoom: 0.15, maxZoom: 2.5, userZoomingEnabled: fillsPage, boxSelectionEnabled: false,
    });
    this.#cy.on("tap", "node", ({ target }) => this.#choose(target.id()));
    this.#cy.on("dbltap", "node", ({ target }) => this.#expand(target.id()));
    // Cytoscape remembers where its canvas is, and does not notice when the page moves it.
    this.#canvas.addEventListener("pointerdown", () => this.#cy.resize(), { capture: true });
    const watcher = new ResizeObserver(() => this.#fit());
    watcher.observe(this.#canvas);
    addEventListener("themechange", () => this.#cy.style(styles()), { signal });
    signal.addEventListener("abort", () => {
      watcher.disconnect();
      this.#cy.destroy();
    });
  }

  /** Replaces the drawing by what `load` returns. `centre` is the node whose neighbours those are, if any.
   *  The panel opens on the node `opens`, or if that is a type such as "LogEvent:", on the first node of the type. */
  show = latestOnly((load) => load(), (found, _, centre, opens = centre) => {
    if (this.#cy.destroyed()) return;
    this.#cy.elements().remove();
    this.#nodes.clear();
    this.#offsets.clear();
    if (centre) this.#offsets.set(centre, found.more ? PAGE : Infinity);
    this.#add(found);
    const first = (found.nodes.find(({ id, type }) => [id, `${type}:`].includes(opens)) ?? found.nodes[0])?.id;
    if (first) this.#choose(first);
  }, (error) => fill(this.#details, failure(error)));

  async #expand(id) {
    const offset = this.#offsets.get(id) ?? 0;
    if (offset === Infinity) return;
    try {
      const found = await get("graph/expand", { node: id, ...this.filters?.values, limit: PAGE, offset });
      if (this.#cy.destroyed()) return;
      this.#offsets.set(id, found.more ? offset + PAGE : Infinity);
      const hadFocus = this.#details.contains(document.activeElement);
      this.#add(found);
      this.#choose(id);
      if (hadFocus) this.#picker.focus();
    } catch (error) {
      fill(this.#problem, failure(error));
    }
  }

  #add({ nodes, edges }) {
    for (const node of nodes.filter(({ id }) => !this.#nodes.has(id))) {
      this.#nodes.set(node.id, node);
      const { column, tone, width } = look(node);
      this.#cy.add({ group: "nodes", data: { id: node.id, type: node.type, label: labelOf(node, width), column, tone, width } });
    }
    for (const edge of edges) {
      const id = JSON.stringify([edge.source, edge.type, edge.target]);
      if (!this.#cy.hasElementWithId(id)) this.#cy.add({ group: "edges", data: { ...edge, id } });
    }
    arrange(this.#cy);
    const all = [...this.#nodes.values()].sort((a, b) => look(a).column - look(b).column);
    fill(this.#picker, all.map((node) => h("option", { value: node.id }, `${look(node).label}: ${shortened(node.name, 60)}`)));
    const kinds = new Map(all.map(look).map(({ label, severity, tone }) => [severity ? `${label}, ${severity}` : label, tone]));
    fill(this.#legend, [...kinds].map(([label, tone]) => h("span", h(`i.tone-${tone}`), label)));
    fill(this.#problem);
    this.element.classList.toggle("is-tall", this.#cy.nodes().boundingBox().h > 380);
    this.#fit();
  }

  #fit() {
    if (!this.#canvas.clientWidth) return;
    this.#cy.resize().fit(undefined, MARGIN);
    if (this.#cy.zoom() > 1.1) this.#cy.zoom(1.1).center();
  }

  #choose(id) {
    const [node, drawn] = [this.#nodes.get(id), this.#cy.getElementById(id)];
    this.#cy.elements().unselect().removeClass("near");
    drawn.select().connectedEdges().addClass("near");
    this.#picker.value = id;
    const { properties } = node;
    const text = properties.text ?? properties.message;
    const page = { TrainingRun: links.run(properties.run_id), Diagnosis: links.diagnosis(properties.incident_id) }[node.type];
    const offset = this.#offsets.get(id) ?? 0;
    const facts = Object.entries(properties).filter(([name, value]) => !UNSHOWN.has(name) && !(name === "confidence" && value === 1));
    fill(this.#details,
      node.type !== "LogEvent" && h("h3", properties.url ? source(properties.url) : prose(node.name)),
      text && (node.type === "LogEvent" ? h("p.mono", text) : h("p", prose(text))),
      h(".buttons",
        offset !== Infinity && h("button.small.primary", { onclick: () => this.#expand(id) }, offset ? "Expand more" : "Expand"),
        node.type === "Action" && text && copyButton(text.replaceAll("`", ""), "Copy fix"),
        page && h("a", { href: page }, "Open"),
        h("span.muted", `${node.degree.toLocaleString("en")} ${node.degree === 1 ? "link" : "links"}`)),
      h("dl.properties", facts.map(([name, value]) => [h("dt", name.replace(/_ts$/, "").replaceAll("_", " ")), h("dd", valueOf(name, value))])));
  }
}

function valueOf(name, value) {
  if (name === "confidence") return percent(value);
  return /(^|_)ts$/.test(name) ? clock(value) : [value].flat().join(" ");
}
