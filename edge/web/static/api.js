// The HTTP API, and who is logged in. Pages read through feed.js, and write through `change` in forms.js.

const RANKS = ["viewer", "operator", "administrator"];
export const LONG_MS = 600_000; // for uploads, downloads and whatever reads a whole gallery or log

export const session = { name: null, role: null, csrf_token: null, has_door: false, has_fleet: false };
export const may = (role) => RANKS.indexOf(session.role) >= RANKS.indexOf(role);
export const mayAudit = (role) => session.role === "auditor" || may(role);

/** `status` is 0 where no answer came. */
export class ApiError extends Error {
  constructor(status, body) {
    super(body?.detail ?? `the server answered ${status}`);
    Object.assign(this, { status, body, fields: body?.fields, passing: status === 0 || status >= 500 });
  }
}

/** Empty values are left out, and a list repeats its name. */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
}

const readJson = (response) => (response.status === 204 ? null : response.json());

/** `path` is under /api. The time limit covers the reply's body too. */
export async function api(method, path, { query = {}, json, body, signal, limitMs = 30_000, read = readJson } = {}) {
  const headers = { "X-CSRF-Token": session.csrf_token ?? "", ...(json && { "Content-Type": "application/json" }) };
  const limit = AbortSignal.any([AbortSignal.timeout(limitMs), ...(signal ? [signal] : [])]);
  try {
    const response = await fetch(`/api${path}?${queryString(query)}`, { method, headers, signal: limit, body: json ? JSON.stringify(json) : body });
    if (response.ok) return await read(response);
    if (response.status === 401 && session.role) dispatchEvent(new Event("session-ended"));
    throw new ApiError(response.status, await response.json().catch(() => null));
  } catch (error) {
    if (error instanceof ApiError || signal?.aborted) throw error;
    throw new ApiError(0, { detail: limit.aborted ? "the terminal does not answer" : "the terminal cannot be reached" });
  }
}

export function download(method, path, options) {
  async function read(response) {
    const link = document.createElement("a");
    link.download = response.headers.get("Content-Disposition").match(/filename="(.+)"/)[1];
    link.href = URL.createObjectURL(await response.blob());
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
  return api(method, path, { ...options, limitMs: LONG_MS, read });
}

export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
