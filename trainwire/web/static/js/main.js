// Signs in, and shows the view that the address names.

import { get, hasToken, KEY, session, setToken } from "./api.js";
import { empty, failure, fill, h, prose } from "./dom.js";
import { showExplorer } from "./explorer.js";
import { Filters } from "./filters.js";
import { links } from "./format.js";
import { showPaste } from "./paste.js";
import { showDiagnosis, showRun } from "./run.js";
import { RunList } from "./runs.js";
import { setUpTheme } from "./theme.js";
import { showTriage } from "./triage.js";

const element = (id) => document.getElementById(id);
const [main, list, search] = [element("main"), element("list"), element("search").firstElementChild];
let leaving = new AbortController();
let runList = null;
let graphFilters = null;

function parsed() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [view, id = ""] = path.split(/\/(.*)/s);
  try {
    return { view, id: decodeURIComponent(id), query: new URLSearchParams(query) };
  } catch {
    return { view, id, query: new URLSearchParams(query) }; // a bare % in a link that was typed
  }
}

function route() {
  if (location.hash.startsWith("#token=") || !session.me) return start();
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const { view, id, query } = parsed();
  const section = ["graph", "paste", "failures"].includes(view) ? view : "runs";
  for (const link of document.querySelectorAll("[data-view]")) link.ariaCurrent = link.dataset.view === section ? "page" : null;
  const page = h(".view");
  fill(main, page).scrollTop = 0;
  document.title = "Trainwire";
  if (view === "graph") return showExplorer({ page, list, search, filters: graphFilters, query, signal });
  search.value = "";
  if (!list.contains(runList.element)) fill(list, runList.element);
  const select = (runId) => signal.aborted || runList.select(runId);
  select(null);
  if (view === "paste") showPaste(page, signal);
  else if (view === "failures") showTriage(page, query, signal);
  else if (view === "diagnoses" && id) showDiagnosis(page, id, signal, select);
  else if (view === "runs" && id) showRun(page, id, query, signal, select);
  else showMostUrgent(page, signal);
}

async function showMostUrgent(page, signal) {
  fill(page, empty("Loading the runs…"));
  const runId = await runList.mostUrgent(() => fill(page, welcome()));
  if (!signal.aborted) location.replace(links.run(runId));
}

function welcome() {
  return empty("No runs to show", prose("Start one with `trainwire run -- python train.py`, and it appears here at once. "),
    "Or ", h("a", { href: "#/paste" }, "paste the log"), " of one that has broken.");
}

async function start() {
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/"); // out of the address bar, and out of any link that is shared
  }
  forget();
  if (!hasToken()) return signIn();
  try {
    session.me = await get("me");
  } catch (error) {
    return signIn(error.status === 401 ? new Error("That token is unknown, or has been revoked.") : error);
  }
  if (!session.can("read")) return signIn(new Error(`The token "${session.me.name}" lacks the read role.`));
  document.body.classList.add("is-signed-in");
  element("sign-out").title = `Signed in as ${session.me.name}: ${session.me.roles.join(", ")}`;
  runList?.stop();
  [runList, graphFilters] = [new RunList(element("outage")), new Filters()];
  route();
}

/** Leaves nothing of one person's for the next who signs in on this tab. */
function forget() {
  Object.assign(session, { me: null, draft: "" });
  leaving.abort();
  runList?.stop();
  [search.value, document.title] = ["", "Trainwire"];
  for (const part of [main, list, element("toast")]) fill(part);
}

function signIn(error) {
  forget();
  document.body.classList.remove("is-signed-in");
  element("outage").hidden = true;
  const token = h("input", { type: "password", id: "token", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(token.value.trim().replace(/^TRAINWIRE_TOKEN=/, ""));
    start();
  };
  fill(main, h("form.card.sign-in", { onsubmit },
    h("h1", "Sign in"),
    h("p.muted", prose("Paste your token. On the machine that runs Trainwire, `trainwire env` prints one.")),
    h("label", { for: "token" }, "Token"), token,
    error && failure(error),
    h("button.primary", "Sign in")));
  token.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !session.me) return;
  if (event.target.closest("input, textarea, select")) return;
  const action = { "/": () => (main.querySelector("[data-search]") ?? search).focus(), j: () => runList.step(1), k: () => runList.step(-1) }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

setUpTheme(element("theme"));
element("skip").addEventListener("click", () => main.focus());
element("sign-out").addEventListener("click", () => {
  setToken(null);
  history.replaceState(null, "", "#/");
  signIn();
});
element("search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = links.search(search.value);
});
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
addEventListener("storage", ({ key }) => (key ?? KEY) === KEY && start()); // signed in or out on another tab
addEventListener("tokenrefused", () => signIn(new Error("Your token has been revoked or replaced.")));
start();
