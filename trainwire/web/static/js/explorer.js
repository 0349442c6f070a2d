// Searching the graph, and walking it from a result.

import { get, latestOnly } from "./api.js";
import { debounced, empty, failure, fill, h } from "./dom.js";
import { links } from "./format.js";
import { look } from "./graph-layout.js";
import { GraphView, PAGE } from "./graph.js";

const EXAMPLES = ["out of memory", "lr", "proximal policy optimization", "watchdog caught a collective timeout"];

export function showExplorer({ page, list, search, filters, query, signal }) {
  document.title = "Graph · Trainwire";
  const graph = new GraphView(signal, { fillsPage: true, filters });
  const stage = h("section.card.fills", { "aria-label": "Graph" }, graph.element);
  const results = h("nav", { "aria-label": "Results" });
  let centre = query.get("node");

  const open = (id) => {
    centre = id;
    history.replaceState(null, "", `${links.node(id)}&${new URLSearchParams({ q: search.value })}`);
    for (const item of results.querySelectorAll("a")) item.ariaCurrent = item.dataset.node === id ? "true" : null;
    if (!stage.isConnected) fill(page, stage);
    graph.show(() => get("graph/expand", { node: id, ...filters.values, limit: PAGE }), id);
  };
  const item = ({ node, matched }) => {
    const { label, tone } = look(node);
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      open(node.id);
    };
    const detail = [label, node.properties.framework || node.properties.scope, matched !== "name" && `by ${matched}`];
    return h("a.item", { href: links.node(node.id), onclick, "data-node": node.id, title: node.name },
      h(`span.dot.tone-${tone}`), h("strong", node.name.replaceAll("`", "")), h("span.detail", detail.filter(Boolean).join(" · ")));
  };
  const find = latestOnly(
    () => (search.value.trim() ? get("graph/search", { q: search.value, ...filters.values }) : null),
    (hits, keepsCentre) => {
      if (signal.aborted) return;
      const advice = filters.isSet ? "Try other words, or clear the filters." : "Try other words.";
      fill(results, !hits ? empty("Nothing searched yet", "Press / and type.")
        : hits.length ? [h("h2", "Results", h("span.count", hits.length)), hits.map(item)] : empty("Nothing found", advice));
      const kept = keepsCentre && centre;
      if (kept) results.querySelector(`[data-node="${CSS.escape(centre)}"]`)?.setAttribute("aria-current", "true");
      else if (hits?.length) open(hits[0].node.id);
      else {
        centre = null;
        history.replaceState(null, "", links.search(search.value));
        fill(page, hits ? empty("Nothing found", advice) : invitation());
      }
    },
    (error) => fill(results, failure(error)));

  search.addEventListener("input", debounced(signal, find), { signal });
  filters.addEventListener("change", () => {
    const isBrowsing = !search.value.trim(); // otherwise the best result may now be another
    if (centre && isBrowsing) open(centre);
    find(isBrowsing);
  }, { signal });

  search.value = query.get("q") ?? "";
  fill(list, filters.element, results);
  fill(page, invitation());
  if (centre) open(centre);
  else if (!search.value) search.focus();
  find(true);
}

function invitation() {
  return empty("Search the knowledge graph", "By name, by alias or by meaning. Try ",
    EXAMPLES.map((text, index) => [index ? ", " : "", h("a", { href: links.search(text) }, text)]), ".");
}
