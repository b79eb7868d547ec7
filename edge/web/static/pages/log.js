// The audit log, newest first. New entries arrive by themselves.
import { download, follow, get, may, session } from "../api.js";
import { fill, h } from "../dom.js";
import { detailsOf, personOf, reasonOf, TONES, typeOf } from "../entries.js";
import { button, card, choice, counted, dialog, empty, failure, field, heading, moment, muted, notice, row, table, tableRow, toast, valuesOf, words } from "../ui.js";

const PAGE = 50;
const MOST_ROWS = 2000;

export default async function log({ query, signal }) {
  const person_id = query.get("person_id");
  const headings = ["Time", ...(session.has_fleet ? ["Door"] : []), "Event", "What", "Person", "Details"];
  const results = h("div", { class: "log" });
  const older = button("Older entries", () => load(next));
  const filters = h("div", { class: "fields", onchange: () => load().catch((error) => fill(results, failure(error))) },
    choice("Event", "type", [["", "All"], ...Object.keys(TONES).map((type) => [type, words(type)])]),
    session.has_fleet && field("Door", "door", { value: query.get("door"), placeholder: "Its whole name" }),
    field("Reason", "reason", { placeholder: "Such as suspended" }),
    field("From", "since", { type: "datetime-local" }),
    field("Until", "until", { type: "datetime-local" }));
  let next, latest, shown;

  function where() {
    const { type, door, reason, since, until } = valuesOf(filters);
    const iso = (local) => local && new Date(local).toISOString();
    return { type, person_id, door: door?.trim(), reason: reason.trim().toLowerCase().replaceAll(" ", "_"), since: iso(since), until: iso(until) };
  }
  async function load(before) {
    const asked = (latest = where());
    const page = await get("/events", { ...asked, before, limit: PAGE }, signal);
    if (asked !== latest) return;
    if (before) results.querySelector("tbody").append(...page.events.map((entry) => tableRow(headings, cells(entry))));
    else fill(results, page.events.length ? table(headings, page.events.map(cells)) : empty("No entry fits."));
    next = page.next;
    older.hidden = !next;
    if (!before) shown = page.events[0]?.seq ?? 0;
  }
  function arrive(entry) {
    const { type, door, reason, since, until } = latest;
    const time = new Date(entry.time).toISOString();
    const fits = [[type, entry.type], [door, entry.door], [reason, entry.reason], [person_id, entry.person_id]].every(([wanted, found]) => !wanted || wanted === found);
    if (!fits || entry.seq <= shown || (since && time < since) || (until && time >= until)) return;
    const rows = results.querySelector("tbody");
    if (rows && rows.children.length < MOST_ROWS) rows.prepend(tableRow(headings, cells(entry)));
    else load().catch(() => {});
  }
  async function verify() {
    const { ok, entries, problem } = await get("/events/verify");
    if (ok) toast(`the chain is intact: ${counted(entries, "entry", "entries")}`);
    else dialog("The log is not intact", notice("bad", problem), { verb: "Close" });
  }

  const { events: [newest] } = await get("/events", { limit: 1 });
  await load();
  follow(signal, newest?.seq ?? 0, arrive);
  const exporter = (text, format, kind) => button(text, () => download("GET", "/events/export", { query: { ...where(), format } }), kind);
  return [
    heading("Audit log", may("administrator") && button("Verify", verify), may("operator") && [exporter("Export JSON", "jsonl"), exporter("Export CSV", "csv", "primary")]),
    card(null, person_id && notice("info", h("span", {}, "These are one person's events. ", h("a", { href: "#/log" }, "Show everybody's"))), filters, results, row(older)),
  ];
}

const cells = (entry) => [h("time", {}, moment(entry.time)), ...(session.has_fleet ? [entry.door] : []), typeOf(entry), reasonOf(entry), personOf(entry), detailsOf(entry) && muted(detailsOf(entry))];
