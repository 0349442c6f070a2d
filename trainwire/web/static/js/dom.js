// Building elements. Strings only ever become text nodes, so nothing from a log can be markup.

/** `h("p.note", {title: "…", onclick: f}, "text", child)`. Children that are null or false are left out. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

/** Redraws only when the data has changed, so that polling disturbs neither the focus nor a selection. */
export function whenChanged(draw) {
  let last;
  return (...data) => {
    const now = JSON.stringify(data);
    if (now === last) return;
    last = now;
    const focused = document.activeElement?.dataset.key;
    draw(...data);
    if (focused) document.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
}

/** Calls `work` once the typing pauses, unless `signal` has aborted by then. */
export function debounced(signal, work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || work(), 180);
  };
}

/** Wraps `send` so that the row's buttons do nothing meanwhile, nor on a double click. An error goes to `outcome`. */
export function sender(row, outcome, send) {
  row.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
  return async (...answer) => {
    const buttons = row.querySelectorAll("button");
    for (const button of buttons) button.disabled = true;
    await send(...answer).catch((error) => fill(outcome, failure(error)));
    for (const button of buttons) button.disabled = false;
  };
}

/** A button that is off while its `work` runs, and reports an error in a toast. */
export function actionButton(label, work) {
  const button = h("button.small", { type: "button" }, label);
  button.addEventListener("click", async () => {
    button.disabled = true;
    await work().catch((error) => toast(error.message));
    button.disabled = false;
  });
  return button;
}

/** For a page of `count` items from `offset` on. `turnTo` gets another offset. */
export function pager(offset, size, count, hasMore, turnTo, [back, on]) {
  const button = (label, isOff, to) => h("button.small", { disabled: isOff, onclick: () => turnTo(to), "data-key": `page:${label}` }, label);
  return (offset > 0 || hasMore) && h("p.pager",
    button(back, !offset, Math.max(0, offset - size)), h("span.muted", `${offset + 1}–${offset + count}`), button(on, !hasMore, offset + size));
}

/** The text, with each occurrence of `search` marked, in any case. */
export function highlighted(text, search) {
  if (!search) return text;
  return text.split(new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i")).map((part, index) => (index % 2 ? h("mark", part) : part));
}

export function card(title, ...children) {
  return h("section.card", { "aria-label": title }, h("h2", title), children);
}

export function empty(title, ...advice) {
  return h(".empty", h("strong", title), h("p", advice));
}

export function failure(error) {
  return h("p.failure", { role: "alert" }, prose(error.message));
}

let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 2500);
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Browsers offer that API only over HTTPS and on localhost.
    const [focused, area] = [document.activeElement, document.body.appendChild(h("textarea.unseen", text))];
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    focused?.focus();
    if (!copied) return toast("The browser refused to copy: select the text instead");
  }
  toast("Copied");
}

export function copyButton(text, label = "Copy") {
  return h("button.small", { type: "button", title: text, onclick: () => copy(text) }, label);
}

/** Text whose `backticked` parts are code, each copied by a click. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) =>
    index % 2 ? h("code.copyable", { title: "Click to copy", onclick: () => copy(part) }, part) : part);
}

/** A link if it is a web address. A catalogue of the user's own may cite anything. */
export function source(url, label = url.replace(/^https?:\/\/(www\.)?/i, "")) {
  if (!/^https?:\/\//i.test(url)) return h("span", url);
  return h("a", { href: url, target: "_blank", rel: "noreferrer", title: url }, label);
}
