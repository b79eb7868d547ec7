// The HTTP API, and who is logged in.

const RANKS = ["viewer", "operator", "administrator"];

export const session = { name: null, role: null, csrf_token: null, has_door: false, has_fleet: false };
export const may = (role) => RANKS.indexOf(session.role) >= RANKS.indexOf(role);

export class ApiError extends Error {
  constructor(status, body) {
    super(body?.detail ?? `the server answered ${status}`);
    Object.assign(this, { status, body });
  }
}

/** A path under /api. Empty values of the query are left out, and a list repeats its name. */
export function url(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return `/api${path}${search && "?"}${search}`;
}

async function send(method, path, { query, json, body, signal } = {}) {
  const headers = { "X-CSRF-Token": session.csrf_token ?? "", ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(url(path, query), { method, headers, signal, body: json ? JSON.stringify(json) : body }).catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError(0, { detail: "the terminal cannot be reached" });
  });
  if (response.ok) return response;
  if (response.status === 401 && session.role) dispatchEvent(new Event("logged-out"));
  throw new ApiError(response.status, await response.json().catch(() => null));
}

export async function api(method, path, options) {
  const response = await send(method, path, options);
  return response.status === 204 ? null : response.json();
}

export const get = (path, query, signal) => api("GET", path, { query, signal });

export async function download(method, path, options) {
  const response = await send(method, path, options);
  const link = document.createElement("a");
  link.download = response.headers.get("Content-Disposition").match(/filename="(.+)"/)[1];
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/** Runs `step` again and again until the page is left. It rests while the tab is hidden. */
export async function poll(signal, ms, step, failed) {
  while (!signal.aborted) {
    try {
      if (!document.hidden) await step();
    } catch (error) {
      if (!signal.aborted) failed(error);
      await pause(1000);
    }
    await pause(ms);
  }
}

/** Calls `receive` with each entry of the audit log after number `after`, until the page is left. */
export function follow(signal, after, receive) {
  let source;
  function connect() {
    source?.close();
    // A browser has six connections for a site. Hidden tabs must not hold them all when somebody locks down.
    if (signal.aborted || document.hidden) return;
    source = new EventSource(url("/events/stream", { after }));
    source.onmessage = ({ data }) => {
      const entry = JSON.parse(data);
      after = entry.seq;
      receive(entry);
    };
    source.onerror = () => { // it retries a broken connection by itself, but not a refusal such as "busy"
      if (source.readyState === EventSource.CLOSED) setTimeout(connect, 3000);
    };
  }
  signal.addEventListener("abort", connect);
  document.addEventListener("visibilitychange", connect, { signal });
  connect();
}
