// A traceback, and the stacks of a hang by the ranks that share them. The user's own frames stand out.

import { h } from "./dom.js";
import { counted, duration } from "./format.js";

const GROUPS_OPEN = 4;

export const fileName = (path) => path.split(/[/\\]/).at(-1);

function frame({ file, line, function: name, code, library }) {
  return h(library ? ".frame.library" : ".frame", { title: file },
    h("span.place", library && `${library}: `, fileName(file), line != null && `:${line}`, ` in ${name}`), code && h("span.code", code));
}

/** Outermost first. Frames of libraries in a row are folded, but for the last one. */
export function frameList(frames) {
  const runs = [];
  frames.forEach((each, index) => {
    if (each.library && runs.at(-1)?.[0].library && index < frames.length - 1) runs.at(-1).push(each);
    else runs.push([each]);
  });
  return h(".frames", runs.map((run) => (run.length < 2 ? frame(run[0])
    : h("details", h("summary", `${counted(run.length, "frame")} in ${[...new Set(run.map(({ library }) => library))].join(", ")}`), run.map(frame)))));
}

export function stackList({ stacks, silent_for: seconds }) {
  const one = ({ who, host, doing, frames, is_at_fault: isAtFault, is_waiting: isWaiting }, index) =>
    h(`details.stack-group.${isAtFault ? "bad" : isWaiting ? "done" : "warn"}`, { open: index < GROUPS_OPEN },
      h("summary", h("strong", who || "The job"), ` ${doing}`, host && h("span.muted", `on ${host}`), isAtFault && h("span.badge", "at fault")),
      frameList(frames));
  return stacks.length > 0 && h("section", { "aria-label": "Stacks" },
    h("h3", seconds == null ? "Where the ranks spend their time" : `Stacks, after ${duration(seconds)} with no progress`), stacks.map(one));
}
