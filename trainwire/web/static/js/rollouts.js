// A run's completions: by step, group and reward, or by a search. A click on the chart of rewards chooses a step.

import { get, poll } from "./api.js";
import { Chart } from "./chart.js";
import { attemptOf } from "./charts.js";
import { card, debounced, empty, failure, fill, h, highlighted, pager, prose, whenChanged } from "./dom.js";
import { counted, exact, links } from "./format.js";

const PAGE = 64;
const LONG = 900; // characters, from which a text is folded
const TONES = ["cause", "action", "symptom", "check", "low", "critical", "setup"];

export function showRollouts(body, run, query, signal) {
  if (query.has("since")) query.set("attempt", attemptOf(Number(query.get("since")), run.attempts) + 1); // an example's
  const field = (spec, name, label, more) => h(spec, { name, "aria-label": label, placeholder: label, title: label, value: query.get(name), ...more });
  const choice = (name, label, options) => h("select", { name, "aria-label": label }, options.map(([value, text]) => h("option", { value, selected: value === query.get(name) }, text)));
  const goTo = (step) => {
    form.elements.step.value = step;
    restart();
  };
  const [previous, next] = [["Previous step", "‹", "previous_step"], ["Next step", "›", "next_step"]].map(([label, text, name]) =>
    h("button", { type: "button", "aria-label": label, title: label, onclick: () => goTo(found[name]) }, text));
  const form = h("form.toolbar", { onsubmit: (event) => event.preventDefault() },
    field("input.grows", "q", "Search prompts and completions", { type: "search", maxlength: 1000, "data-search": true }),
    h("span.joined", h("label", "Step", field("input.short", "step", "Step", { type: "number", placeholder: "any" })), previous, next),
    h("label", "Group", field("input.short", "group", "Group", { maxlength: 200, placeholder: "any" })),
    choice("function", "Reward", [["", "Total reward"], ...query.getAll("function").map((name) => [name, name])]),
    h("label", "from", field("input.short", "min_reward", "Lowest reward", { type: "number", step: "any", placeholder: "any" })),
    h("label", "to", field("input.short", "max_reward", "Highest reward", { type: "number", step: "any", placeholder: "any" })),
    choice("sort", "Order", [["", "In order"], ["best", "Best first"], ["worst", "Worst first"]]),
    run.attempts.length > 1 && choice("attempt", "Attempt", [["", "Latest attempt"], ...run.attempts.slice(0, -1).map((_, n) => [String(n + 1), `Attempt ${n + 1}`])]),
    h("label", h("input", { type: "checkbox", name: "errors", value: "true", checked: query.has("errors") }), "Only errors"));
  const chart = new Chart("Mean reward at each step", signal, (x) => x != null && goTo(Math.floor(x)));
  const [legend, results] = [h(".legend"), h(".stack.completions", empty("Reading…"))];
  const outline = card("Rewards", chart.element, legend);
  outline.hidden = true;
  fill(body, outline, form, results).classList.add("rollouts");

  let [found, offset, asking] = [null, 0, new AbortController()];
  let opensLatest = [...query.keys()].every((name) => name === "view");
  const drawChart = whenChanged((steps, functions, chosen) => {
    outline.hidden = !steps.length;
    if (!steps.length) return;
    const line = (label, tone, value) => ({ label, tone, xs: steps.map(({ step }) => step), values: steps.map((each) => value(each) ?? null) });
    const terms = functions.length > 1 ? functions.slice(0, TONES.length) : [];
    const lines = [...terms.map((name, n) => line(name, TONES[n], ({ rewards }) => rewards[name])), line("total", "run", ({ reward }) => reward)];
    chart.show({ lines, unit: "step", mark: chosen ? { x: Number(chosen), label: `step ${chosen}`, said: "showing", tone: "muted" } : null });
    fill(legend, lines.map(({ label, tone }) => h("span", h(`i.tone-${tone}`), label)), h("span", "Click a step to read its completions."));
  });
  const drawResults = whenChanged((page, search, from, problem) => fill(results, problem ? failure(problem) : listing(page, search, query.get("example"),
    pager(from, PAGE, page.completions.length, page.matched > from + PAGE, (to) => restart(to), ["Previous", "Next"]))));

  function restart(from = 0) {
    asking.abort();
    [asking, offset] = [new AbortController(), from];
    const mine = AbortSignal.any([asking.signal, signal]);
    const chosen = Object.fromEntries(new FormData(form));
    if (!opensLatest) history.replaceState(null, "", links.run(run.run_id, { view: "rollouts", ...chosen, example: query.get("example") }));
    const { step, attempt, ...filters } = chosen;
    const number = Number(attempt || run.attempts.length);
    const span = { since: number > 1 ? run.attempts[number - 1].start_ts : null, until: run.attempts[number]?.start_ts };
    poll(mine, async () => {
      const page = await get("rollouts", { run_id: run.run_id, ...filters, ...span, first_step: step, last_step: step, offset, limit: opensLatest ? 0 : PAGE });
      if (mine.aborted) return;
      found = page;
      if (opensLatest && page.complete && page.total) {
        opensLatest = false;
        return goTo(page.last_step ?? "");
      }
      const select = form.elements.function;
      select.append(...page.functions.filter((name) => ![...select.options].some(({ value }) => value === name)).map((name) => h("option", { value: name }, name)));
      [previous.disabled, next.disabled] = [page.previous_step == null, page.next_step == null];
      drawChart(page.steps, page.functions, step);
      const { completions, matched, total, episodes, complete } = page;
      drawResults({ completions, matched, total: run.status === "running" ? Math.sign(total) : total, episodes, complete, isLive: run.status === "running" }, filters.q, offset);
      return page.complete ? 5000 : 100;
    }, ({ message }) => drawResults(null, null, 0, { message }));
  }

  // The latest step is only where the view opens. A search is of the whole run, unless the reader chose a step.
  let hasChosenStep = query.has("step");
  const refilter = debounced(signal, () => restart());
  form.addEventListener("input", ({ target }) => {
    opensLatest = false;
    hasChosenStep ||= target.name === "step";
    if (["q", "errors"].includes(target.name) && !hasChosenStep) form.elements.step.value = "";
    refilter();
  });
  for (const control of [previous, next, chart.element]) control.addEventListener("click", () => (hasChosenStep = true));
  signal.addEventListener("abort", () => asking.abort());
  restart();
}

function listing({ completions, matched, total, episodes, complete, isLive }, search, example, pages) {
  if (!total && complete) {
    return episodes ? empty("No completions", prose(`This run's ${counted(episodes, "episode")} hold no text. \`trainwire export\` writes them to a file.`))
      : empty("No rollouts", prose("This attempt has sent no completions. With TRL, set `log_completions=True`, or add Trainwire's callback."));
  }
  const groups = [];
  for (const row of completions) {
    const last = groups.at(-1)?.[0];
    if (["step", "split", "group", "prompt"].every((name) => last?.[name] === row[name])) groups.at(-1).push(row);
    else groups.push([row]);
  }
  const isExample = ({ text }) => Boolean(example) && text.startsWith(example);
  return [
    h("p.muted", { role: "status" }, isLive ? counted(matched, "completion") : `${matched.toLocaleString("en")} of ${counted(total, "completion")}`, !complete && ", and reading more…"),
    !matched && complete && empty("No completion matches"),
    groups.map((rows) => h("section.card.group", { "aria-label": "Group" },
      h(".eyebrow", h("strong", `Step ${exact(rows[0].step)}`), rows[0].group && h("span", `group ${rows[0].group}`), rows[0].split === "eval" && h("span", "evaluation")),
      rows[0].prompt && h(".prompt", folded(rows[0].prompt, search, true)),
      rows.map((row) => completion(row, search, isExample(row))))),
    pages,
  ];
}

function completion({ text, reward, rewards, advantage, tokens, truncated, error, extras }, search, isExample) {
  const figure = (value) => (value == null ? "none" : exact(value, 5));
  const facts = Object.entries(rewards).map(([name, value]) => `${name} ${figure(value)}`);
  facts.push(advantage != null && `advantage ${advantage > 0 ? "+" : ""}${exact(advantage, 3)}`, tokens != null && counted(tokens, "token"), truncated && "truncated");
  return h(`article.completion${advantage > 0 ? ".good" : advantage < 0 ? ".bad" : ".done"}`, { "aria-current": isExample && "true" },
    h("span.reward", { title: `Reward: ${reward ?? "none"}` }, figure(reward)),
    h("",
      text.trim() ? folded(text, search, false) : h("p.muted", "(empty)"),
      error && h("p.failure", highlighted(error, search)),
      h("p.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
      Object.keys(extras).length > 0 && h("details", h("summary.muted", "Other columns"),
        h("dl.properties", Object.entries(extras).map(([name, value]) => [h("dt", name), h("dd.mono", JSON.stringify(value))])))));
}

/** A long text shows the part that matches the search; or else its start, or a prompt's end, which has the question. */
function folded(text, search, fromEnd) {
  if (text.length <= LONG * 1.2) return h("p.sample", highlighted(text, search));
  const match = search ? text.toLowerCase().indexOf(search.toLowerCase()) : -1;
  const start = Math.max(0, Math.min(match >= 0 ? match - LONG / 3 : fromEnd ? Infinity : 0, text.length - LONG));
  const part = `${start ? "…" : ""}${text.slice(start, start + LONG)}${start + LONG < text.length ? "…" : ""} `;
  const element = h("p.sample", highlighted(part, search),
    h("button.small", { onclick: () => fill(element, highlighted(text, search)) }, `Show all ${counted(text.length, "character")}`));
  return element;
}
