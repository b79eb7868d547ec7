// How entries of the audit log read.
import { may } from "./api.js";
import { h } from "./dom.js";
import { explain } from "./faces.js";
import { feed } from "./feed.js";
import { button } from "./forms.js";
import { badge, moment, row, table, words } from "./ui.js";

const PAGE = 50;
const MOST_ROWS = 1000;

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

/** A table of the entries that fit, kept current. Each request asks for all that follows the newest entry in hand, so none can be missed. */
export function entries(where, headings, cells) {
  let [shown, room] = [{ events: [], more: false }, PAGE];

  async function load(get) {
    const fresh = await get("/events", { ...where, after: shown.events[0]?.seq, limit: shown.events.length ? MOST_ROWS : room });
    let [events, more] = fresh.next ? [fresh.events, true] : [[...fresh.events, ...shown.events], shown.more];
    if (more && events.length < room) {
      const older = await get("/events", { ...where, before: events.at(-1).seq, limit: Math.min(room - events.length, MOST_ROWS) });
      [events, more] = [[...events, ...older.events], Boolean(older.next)];
    }
    const most = Math.max(room, MOST_ROWS);
    return { events: events.slice(0, most), more: more || events.length > most };
  }
  function draw({ events, more }) {
    shown = { events, more };
    const older = () => {
      room = events.length + PAGE;
      return element.reload();
    };
    return [table(headings, events.map(cells), "No entry fits."), more && row(button("Older entries", older))];
  }
  const element = feed(load, draw, { everyMs: 1000 });
  return element;
}

export function detailsOf({ details }) {
  const { actor, message, score, threshold, changes, templates, patterns, part, attempt, picture, ...rest } = details;
  const shown = (value) => (value == null || value.length === 0 ? "none" : typeof value === "object" ? JSON.stringify(value) : value);
  return [
    message,
    score != null && `score ${score.toFixed(2)}, needs ${threshold.toFixed(2)}`,
    changes && Object.entries(JSON.parse(changes)).map(([name, [was, is]]) => `${name.replaceAll("_", " ")}: ${shown(was)} → ${shown(is)}`),
    Object.entries(rest).map(([name, value]) => name.replaceAll("_", " ") + (value === true ? "" : `: ${value}`)),
    actor && `by ${actor}`,
  ].flat().filter(Boolean).join(" · ");
}
