// A run's diagnosis, metrics, timeline and graph, kept up to date. Each part loads, and fails, by itself.

import { get, poll, session } from "./api.js";
import { approval, cure, lastCure, waiting } from "./approval.js";
import { diagnosisCard, fixBox, fixList } from "./diagnosis.js";
import { card, copyButton, failure, fill, h, prose, whenChanged } from "./dom.js";
import { feedbackRow } from "./feedback.js";
import { links } from "./format.js";
import { GraphView } from "./graph.js";
import { logLine } from "./log.js";
import { Metrics } from "./metrics.js";
import { fixDetails, planCard, similarCard } from "./plan.js";
import { stackList } from "./stacks.js";
import { timeline } from "./timeline.js";

const DIAGNOSIS_DUE_S = 60; // after a run's end
const LAST_LINES = 8;
const NO_EVIDENCE = { onset: null, lines: [], traceback: [], stacks: [] };

const isFailure = (diagnosis) => ["fault", "unknown"].includes(diagnosis?.status);

export class Overview {
  #approvals = h(".stack.approvals");
  #answer = h("");
  #feedback = h("");
  #entries = h("");
  #lastLines = h("");
  #steps = h("");
  #similar = h("");
  #setup = h("");
  #planning = new AbortController();

  constructor(body, runId, chosenIncident, signal) {
    Object.assign(this, { runId, chosenIncident, signal, metrics: new Metrics(signal), graph: new GraphView(signal) });
    const chartProblem = h("");
    fill(body,
      this.#approvals,
      h(".columns", h(".stack", this.#answer),
        h(".stack", card("Metrics", this.metrics.element, chartProblem), card("Timeline", this.#entries))),
      card("From evidence to fix", this.graph.element),
      h(".columns", h(".stack", this.#steps), h(".stack", this.#similar, this.#setup)));
    poll(signal, async () => {
      const data = await get("series", { run_id: runId });
      if (signal.aborted) return;
      fill(chartProblem);
      this.metrics.update({ data });
      return data.complete ? undefined : 100;
    }, (error) => fill(chartProblem, failure(error)));
    poll(signal, async () => this.#drawLastLines((await get("logs", { run_id: runId, limit: LAST_LINES })).lines),
      (error) => this.#lastLines.firstChild ?? fill(this.#lastLines, card("End of the log", failure(error))));
  }

  async update(run) {
    const incident = this.chosenIncident ?? run.diagnosis?.incident_id;
    const listing = get("timeline", { run_id: this.runId }).catch((error) => void (this.#entries.querySelector("ol") ?? fill(this.#entries, failure(error))));
    const [diagnosis, evidence] = await Promise.all([
      incident ? get(`diagnoses/${encodeURIComponent(incident)}`) : null,
      incident || run.status !== "finished" ? get("evidence", { run_id: this.runId, incident_id: incident }) : NO_EVIDENCE,
    ]);
    if (this.signal.aborted) return;
    const isOverdue = run.status === "failed" && Date.now() / 1000 - run.end_ts > DIAGNOSIS_DUE_S;
    const isEarlier = incident !== run.diagnosis?.incident_id;
    // A stop's own errors may have been taken for a fault, until the stop was known.
    const shown = diagnosis?.status === "healthy" && !isEarlier && ["stopped", "failed"].includes(run.status) ? null : diagnosis;
    this.#drawAnswer(shown, evidence, shown ? null : isOverdue ? "undiagnosed" : run.status, isEarlier);
    this.#drawSetup(run.command, run.config);
    const openIncident = isFailure(diagnosis) ? incident : null; // only a failure has a graph of its own
    this.#drawGraph(openIncident, diagnosis?.status === "fault" && diagnosis.faults[0].id, diagnosis?.revision);
    this.metrics.update({ context: { attempts: run.attempts, onset: evidence.onset, quoted: openIncident ? diagnosis.summary || JSON.stringify(diagnosis.faults[0]?.evidence ?? "") : "" } });

    const list = await listing;
    if (!list || this.signal.aborted) return;
    this.#drawTimeline(list);
    this.#drawApprovals(waiting(list), lastCure(list, this.chosenIncident ?? openIncident, this.chosenIncident ? 0 : run.attempts.at(-1)?.start_ts));
    const mine = list.map((entry) => entry.feedback).filter((said) => said && said.incident_id === incident && !said.action_id && said.author === session.me.name);
    const asked = openIncident && { incident_id: incident, status: diagnosis.status, faults: diagnosis.faults.slice(0, 1).map(({ id }) => ({ id })) };
    this.#drawFeedback(asked, () => mine);
  }

  #drawAnswer = whenChanged((diagnosis, evidence, status, isEarlier) => {
    fill(this.#answer,
      isEarlier && h("p.notice", "This is not the run's latest state. ", h("a", { href: links.run(this.runId) }, "Show the latest")),
      diagnosis ? diagnosisCard(diagnosis, evidence, this.#feedback) : noDiagnosis(status, evidence));
    if (isFailure(diagnosis)) this.#entries.parentElement.before(this.#lastLines); // in the shorter column
    else this.#answer.after(this.#lastLines);
    this.#followPlan(diagnosis);
  });

  // The row keeps track of its own answers, so it is made anew only for another question.
  #drawFeedback = whenChanged((diagnosis, said) => fill(this.#feedback, diagnosis && feedbackRow(diagnosis, said())));

  #drawSetup = whenChanged((command, config) => fill(this.#setup, settings(command, config)));

  #drawApprovals = whenChanged((actions, cured) => fill(this.#approvals, actions.map(approval), cured && cure(cured)));

  #drawLastLines = whenChanged((lines) => fill(this.#lastLines, lines.length > 0 && card("End of the log",
    h("a.corner", { href: links.run(this.runId, { view: "log" }) }, "Open the log"),
    h(".log.brief", lines.map((line) => logLine(this.runId, line))))));

  #drawTimeline = whenChanged((list) => {
    const old = this.#entries.querySelector("ol");
    const place = old && old.scrollTop + old.clientHeight < old.scrollHeight - 4 ? old.scrollTop : 1e9; // or follow the newest
    fill(this.#entries, timeline(list)).firstChild.scrollTop = place;
  });

  /** It opens on the diagnosed fault. A weak lead is no diagnosis, so with none it opens on the evidence. */
  #drawGraph = whenChanged((incident, fault) => (incident
    ? this.graph.show(() => get(`diagnoses/${encodeURIComponent(incident)}/graph`), null, fault ? `Fault:${fault}` : "LogEvent:")
    : this.graph.show(() => get("graph/expand", { node: `TrainingRun:${this.runId}` }), null, "TrainingRun:")));

  /** The plan comes after the diagnosis is on the page, and then fits that card's fixes to this run. */
  #followPlan(diagnosis) {
    this.#planning.abort();
    const mine = (this.#planning = new AbortController());
    fill(this.#steps);
    fill(this.#similar);
    if (!isFailure(diagnosis)) return;
    const draw = whenChanged((plan) => {
      const top = diagnosis.status === "fault" && diagnosis.faults[0].id;
      const fixes = plan.steps.filter((step) => step.kind === "fix" && step.fault === top);
      const [lead, advice] = [".fix", ".advice"].map((part) => this.#answer.querySelector(`.verdict > ${part}`));
      const first = lead && fixes.find(({ text }) => text === (diagnosis.fix ?? diagnosis.faults[0].actions[0]));
      if (first?.impact?.change) lead.replaceWith(fixBox(fixDetails(first)));
      if (advice && fixes.length) fill(advice, fixList(fixes.filter((step) => step !== first).map(fixDetails)));
      fill(this.#steps, planCard(plan, advice ? fixes : []));
      fill(this.#similar, top && similarCard(plan));
    });
    poll(AbortSignal.any([mine.signal, this.signal]), async () => {
      const plan = await get(`diagnoses/${encodeURIComponent(diagnosis.incident_id)}/plan`);
      if (!mine.signal.aborted) draw(plan);
      if (plan.model?.state !== "writing" && !plan.notices.length) mine.abort();
    }, (error) => this.#steps.querySelector(".fixes") ?? fill(this.#steps, card("Plan", failure(error))));
  }
}

function noDiagnosis(status, evidence) {
  const watched = evidence.stacks.length ? ["medium", "The job has paused", "Its stacks show no fault so far. This page updates by itself."]
    : ["good", "No fault so far", "Its logs and metrics are being watched. This page updates by itself."];
  const [tone, title, text] = {
    failed: ["medium", "It failed, and there is no diagnosis yet", "One follows within seconds."],
    undiagnosed: ["medium", "It failed, and there is no diagnosis", "Read the end of its log. If `trainwire status` shows the processors down, one follows when they are back."],
    silent: ["medium", "The run has gone silent", "No heartbeat for over a minute: its process was killed, or its machine cannot reach Kafka."],
    stopped: ["done", "Stopped on request", "Until then, nothing in this attempt's logs or metrics showed a fault."],
    finished: ["good", "No fault found", "The run finished, and nothing in this attempt's logs or metrics showed a fault."],
  }[status] ?? watched;
  return h(`section.card.verdict.${tone}`, { "aria-label": "Diagnosis" }, h("h2.title", title), h("p.muted", prose(text)), stackList(evidence));
}

function settings(command, config) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const line = command.map(quoted).join(" ");
  const entries = Object.entries(config);
  return (line || entries.length > 0) && card("Settings",
    line && h(".command", h("code", line), copyButton(line)),
    entries.length > 0 && h("dl.properties.scrolls", { tabindex: 0 }, entries.map(([name, value]) => [h("dt", name), h("dd.mono", JSON.stringify(value))])));
}
