// Requests, the token, and polling.

import { withQuery } from "./format.js";

export const KEY = "trainwire.token";
const POLL_MS = 3000;

/** What belongs to the person who is signed in. `draft` is a pasted log, which survives a look at the graph. */
export const session = { me: null, draft: "", can: (role) => session.me?.roles.includes(role) ?? false };

export function setToken(token) {
  if (token) localStorage.setItem(KEY, token);
  else localStorage.removeItem(KEY);
}

export const hasToken = () => Boolean(localStorage.getItem(KEY));

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const posting = (body) => ({ method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });

export const get = async (path, query = {}) => (await request(withQuery(path, query), {})).json();

export const post = async (path, body) => (await request(path, posting(body))).json();

/** Saves a route's answer as a file. A plain link could not carry the token. */
export async function download(name, path, query, body = null) {
  const response = await request(withQuery(path, query), body ? posting(body) : {});
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

async function request(path, options) {
  const headers = { ...options.headers, Authorization: `Bearer ${localStorage.getItem(KEY)}` };
  let response;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(60000) });
  } catch {
    throw new ApiError(0, "Trainwire does not answer: see `trainwire status`");
  }
  if (response.ok) return response;
  const detail = (await response.json().catch(() => null))?.detail ?? `The server answered ${response.status}`;
  if (response.status === 401 && session.me) dispatchEvent(new CustomEvent("tokenrefused"));
  throw new ApiError(response.status, detail);
}

/** Calls `work` now, and again a while after each call ends, until `signal` aborts. A hidden tab does not poll. */
export async function poll(signal, work, onError = () => {}) {
  for (let first = true; !signal.aborted; first = false) {
    let pause = document.hidden ? 300 : POLL_MS;
    try {
      if (first || !document.hidden) pause = (await work()) ?? POLL_MS;
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
      if (!signal.aborted) onError(error);
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** Wraps `ask` so that a slow answer to an older question never replaces the answer to a newer one. */
export function latestOnly(ask, show, onError) {
  let newest = 0;
  return async (...question) => {
    const mine = ++newest;
    try {
      const answer = await ask(...question);
      if (mine === newest) show(answer, ...question);
    } catch (error) {
      if (mine === newest) onError(error);
    }
  };
}
