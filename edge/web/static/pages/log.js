// The audit log, newest first. New entries arrive by themselves.
import { api, download, LONG_MS, mayAudit } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { detailsOf, entries, personOf, reasonOf, TONES, typeOf } from "../entries.js";
import { explain, REASONS } from "../faces.js";
import { button, choice, dialog, field, fields, form, invalid, valuesOf } from "../forms.js";
import { card, counted, heading, muted, note, notice, time, words } from "../ui.js";

const HEADINGS = ["Time", "Door", "Event", "Reason", "Person", "Details"];

export default function log({ query }) {
  const [person_id, results, reasons] = [query.get("person_id"), slot({ class: "slot log" }), h("datalist", { id: "reasons" })];
  const filters = form(show, fields(
    choice("Event", "type", [["", "All"], ...Object.keys(TONES).map((type) => [type, words(type)])], { value: query.get("type") }),
    field("Reason", "reason", { value: query.has("reason") ? explain(query.get("reason")) : null, list: "reasons" }),
    !person_id && field("Person", "person", { type: "search", maxlength: 200 }),
    field("Door", "door", { value: query.get("door"), placeholder: "Its whole name" })), fields(
    field("From", "since", { type: "date" }),
    field("From this time", "since_time", { type: "time", step: 1 }),
    field("Until", "until", { type: "date" }),
    field("Until this time", "until_time", { type: "time", step: 1 })), reasons);
  filters.classList.add("filters");
  filters.addEventListener("change", () => filters.requestSubmit());

  function where() {
    const { type, reason, person, door, ...dates } = valuesOf(filters);
    return { type, reason: reasonCode(reason), person, person_id, door: door.trim(), since: moment(dates, "since"), until: moment(dates, "until") };
  }
  const exporter = (text, format, kind) => button(text, () => download("GET", "/events/export", { query: { ...where(), format } }), kind);
  function cells(entry) {
    if (![...reasons.options].some(({ value }) => value === reasonOf(entry))) reasons.append(h("option", { value: reasonOf(entry) }));
    return [time(entry.time), entry.door, typeOf(entry), reasonOf(entry), personOf(entry), detailsOf(entry) && muted(detailsOf(entry))];
  }
  function show() {
    fill(results, entries(where(), HEADINGS, cells));
  }

  show();
  return [
    heading("Audit log", mayAudit("administrator") && button("Verify", verify), mayAudit("operator") && [exporter("Export JSON", "jsonl"), exporter("Export CSV", "csv", "primary")]),
    card(null, person_id && notice("info", h("span", {}, "These are one person's events. ", h("a", { href: "#/log" }, "Show everybody's"))), filters, results),
  ];
}

/** From the words that the page shows, or the code itself. */
function reasonCode(text) {
  const typed = text.trim().toLowerCase();
  return Object.keys(REASONS).find((code) => REASONS[code].toLowerCase() === typed) ?? typed.replaceAll(/\s+/g, "_");
}

/** In the browser's zone. An end includes its own day, or its own second. */
function moment(values, name) {
  const [date, clock] = [values[name], values[`${name}_time`]];
  if (clock && !date) throw invalid(name, "give a date for that time");
  if (!date) return null;
  const start = new Date(`${date}T${clock || "00:00"}`);
  if (name === "until") clock ? start.setSeconds(start.getSeconds() + 1) : start.setDate(start.getDate() + 1);
  return start.getFullYear() < 9999 ? start.toISOString() : null;
}

async function verify() {
  const { ok, entries: count, problem } = await api("GET", "/events/verify", { limitMs: LONG_MS });
  if (ok) dialog("The log is intact", note(`${counted(count, "entry", "entries")} checked. None was altered, removed or put out of order.`));
  else dialog("The log is not intact", notice("bad", problem));
}
