// Times, numbers and links as the page writes them.

export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const links = {
  run: (id, query = {}) => withQuery(`#/runs/${encodeURIComponent(id)}`, query),
  triage: (q) => withQuery("#/failures", { q }),
  diagnosis: (id) => `#/diagnoses/${encodeURIComponent(id)}`,
  node: (id) => `#/graph?node=${encodeURIComponent(id)}`,
  search: (text) => `#/graph?q=${encodeURIComponent(text)}`,
};

export const absolute = (hash) => location.href.split("#")[0] + hash;

export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} days`;
}

export function ago(ts) {
  const seconds = Date.now() / 1000 - ts;
  return seconds < 60 ? "just now" : `${duration(seconds).replace(/ h .*/, " h")} ago`;
}

/** The time of day, with the date unless it is today's. */
export function clock(ts) {
  const date = new Date(ts * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

export const percent = (share) => `${Math.round(share * 100)}%`;

/** A value in full. One that was a 32-bit float loses the digits that it never had. */
export function exact(value, digits = 12) {
  if (value == null) return "not finite";
  const rounded = (count) => Number(value.toPrecision(count));
  const shortest = Math.fround(value) === value && [6, 7, 8, 9].find((count) => Math.fround(rounded(count)) === value);
  const size = Math.abs(value);
  let count = Math.min(shortest || digits, digits);
  while (count < 17 && size < 1e15 && Number.isInteger(rounded(count)) && rounded(count) !== value) count++; // 0.9999998 is not 1
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return rounded(count).toExponential().replace("+", "");
  return (rounded(count) + 0).toLocaleString("en", { maximumSignificantDigits: 17 });
}

/** For a caption: six digits, and millions abbreviated. */
export function brief(value) {
  const [scale, unit] = [[1e12, "T"], [1e9, "G"], [1e6, "M"]].find(([scale]) => Math.abs(value) >= scale && Math.abs(value) < 1e15) ?? [];
  return scale ? `${Number((value / scale).toPrecision(5))}${unit}` : exact(value, 6);
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1).trimEnd()}…` : text);
