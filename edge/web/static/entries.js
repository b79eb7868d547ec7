// How entries of the audit log read.
import { may } from "./api.js";
import { h } from "./dom.js";
import { explain } from "./faces.js";
import { feed } from "./feed.js";
import { badge, moment, words } from "./ui.js";

export const TONES = {
  granted: "good", denied: "bad", opened: "", closed: "", forced: "bad", held: "warn", tamper: "bad", exit: "", unused: "",
  undelivered: "warn", panel_granted: "good", panel_denied: "bad", panel_silent: "warn", mode: "warn", fault: "warn",
  recovered: "good", admin: "info", started: "", stopped: "",
};

export const typeOf = (entry) => badge(words(entry.type), TONES[entry.type]);
export const reasonOf = (entry) => explain(entry.reason);

export function personOf({ erased, person_id, name }) {
  if (!person_id) return null;
  if (erased) return h("i", { class: "muted" }, "erased");
  return h("a", { href: may("viewer") ? `#/person/${person_id}` : `#/log?person_id=${person_id}` }, name ?? "this person");
}

/** The latest entries that fit `query`, kept current. */
export function recent(query) {
  const when = (time) => (new Date(time).toDateString() === new Date().toDateString() ? new Date(time).toLocaleTimeString() : moment(time));
  const what = (entry) => (entry.type === "granted" && !query.person_id && personOf(entry)) || reasonOf(entry);
  const line = (entry) => h("li", {}, typeOf(entry), h("span", {}, what(entry)), h("time", {}, when(entry.time)));
  return feed((get) => get("/events", query), ({ events }) => h("ul", { class: "recent" }, events.map(line)), { everyMs: 1000 });
}

export function detailsOf({ details }) {
  const { actor, message, score, threshold, changes, templates, patterns, part, attempt, ...rest } = details;
  const shown = (value) => (value == null || value.length === 0 ? "none" : typeof value === "object" ? JSON.stringify(value) : value);
  return [
    message,
    score != null && `score ${score.toFixed(2)}, needs ${threshold.toFixed(2)}`,
    changes && Object.entries(JSON.parse(changes)).map(([name, [was, is]]) => `${name.replaceAll("_", " ")}: ${shown(was)} → ${shown(is)}`),
    Object.entries(rest).map(([name, value]) => name.replaceAll("_", " ") + (value === true ? "" : `: ${value}`)),
    actor && `by ${actor}`,
  ].flat().filter(Boolean).join(" · ");
}
