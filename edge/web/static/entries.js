// How entries of the audit log read.
import { explain } from "./faces.js";
import { h } from "./dom.js";
import { badge, words } from "./ui.js";

export const TONES = {
  granted: "good", denied: "bad", opened: "", closed: "", forced: "bad", held: "warn", tamper: "bad", exit: "", unused: "",
  undelivered: "warn", panel_granted: "good", panel_denied: "bad", panel_silent: "warn", mode: "warn", fault: "warn",
  recovered: "good", admin: "info", started: "", stopped: "",
};

export const typeOf = (entry) => badge(words(entry.type), TONES[entry.type]);
export const reasonOf = (entry) => explain(entry.reason);

export function personOf({ erased, person_id, name }) {
  if (!person_id) return null;
  return erased ? h("i", { class: "muted" }, "erased") : h("a", { href: `#/person/${person_id}` }, name ?? "this person");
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
