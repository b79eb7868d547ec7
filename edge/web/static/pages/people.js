// Everybody, a page at a time. The search is kept in the address, so that Back returns to it.
import { api, LONG_MS, may, queryString } from "../api.js";
import { h } from "../dom.js";
import { asDetails } from "../enrolment.js";
import { feed } from "../feed.js";
import { button, change, choice, confirm, dialog, field, fields, listed, valuesOf } from "../forms.js";
import { badge, card, counted, heading, link, muted, note, number, row, some, table, toast, words } from "../ui.js";

const PAGE = 50;
const MOST = 1000; // that the API gives at once

export const accessBadge = ({ access }) => badge(words(access), { allowed: "good", outside_schedule: "warn", not_yet_valid: "warn" }[access] ?? "bad");

export default function people({ query }) {
  const ticked = new Map(); // names by id, kept from one page or search to the next
  let offset = Number(query.get("offset")) || 0;
  const search = h("div", { role: "search", oninput: () => turnTo(0) }, fields(
    field("Name, external id or card", "q", { type: "search", value: query.get("q"), maxlength: 200 }),
    field("Group", "group", { value: query.get("group"), maxlength: 200 })));
  const asked = () => ({ ...valuesOf(search), offset: offset || null });
  const results = feed(async (get) => ({ asked: asked(), ...(await get("/people", { ...asked(), limit: PAGE })) }), draw, { everyMs: 5000 });

  function turnTo(start) {
    offset = Math.max(start, 0);
    return results.reload();
  }
  function draw({ asked: shown, people: found, total }) {
    history.replaceState(null, "", `#/people?${queryString(shown)}`);
    const all = counted(total, "person", "people");
    const range = total > PAGE ? `${number(offset + 1)} to ${number(offset + found.length)} of ${all}` : all;
    return [
      table(["Name", "Access now", "External id", "Card", "Groups", "Hours"], found.map((person) => cells(person, ticked)), queryString(shown) ? "Nobody fits this search." : ["Nobody is enrolled yet. ", h("a", { href: "#/start" }, "Get started")]),
      row(h("span", { class: "muted grow", role: "status" }, range),
        offset > 0 && button("Previous", () => turnTo(offset - PAGE)),
        offset + PAGE < total && button("Next", () => turnTo(offset + PAGE))),
    ];
  }

  return [heading("People", may("operator") && [button("Edit many", () => editMany(ticked, asked())), link("Import", "#/import"), link("Enrol a person", "#/enrol", "primary")]), card(null, search, results)];
}

function cells(person, ticked) {
  const onchange = ({ target }) => (target.checked ? ticked.set(person.id, person.name) : ticked.delete(person.id));
  const tick = may("operator") && h("input", { type: "checkbox", checked: ticked.has(person.id), "aria-label": `Select ${person.name}`, onchange });
  const name = h("div", { class: "ticked" }, tick, h("a", { href: `#/person/${person.id}` }, person.name));
  return [name, accessBadge(person), person.external_id, person.card, person.groups.join(", "), person.hours?.join(", ") ?? muted("At all hours")];
}

/** Those who are ticked, or else everybody who fits the search. */
async function editMany(ticked, search) {
  const [schedules, { total }] = await Promise.all([api("GET", "/schedules"), api("GET", "/people", { query: { ...search, limit: 1 } })]);
  async function everybodyFound() {
    const found = new Map();
    for (let page; !page || page.people.length === MOST; ) {
      page = await api("GET", "/people", { query: { ...search, offset: page ? found.size : 0, limit: MOST } });
      for (const { id, name } of page.people) found.set(id, name);
    }
    return found;
  }
  async function action({ add_groups, remove_groups, schedule, suspended, note: why, ...dates }) {
    const changes = Object.entries({ ...asDetails(dates), add_groups: listed(add_groups), remove_groups: listed(remove_groups) }).filter(([, value]) => value.length);
    if (schedule) changes.push(["schedule", JSON.parse(schedule)]);
    if (suspended) changes.push(["suspended", JSON.parse(suspended)]);
    if (changes.length === 0) throw new Error("choose something to change");
    const chosen = ticked.size ? ticked : await everybodyFound();
    await confirm(`Change ${counted(chosen.size, "person", "people")}?`, `This changes the access of ${some([...chosen.values()])}.`, "Change them");
    const changed = await change("PATCH", "/people", { json: { ...Object.fromEntries(changes), ids: [...chosen.keys()], note: why || null }, limitMs: LONG_MS });
    toast(`${counted(changed.total, "person", "people")} changed`);
  }
  const leave = ["", "Leave as it is"];
  return dialog(`Edit ${counted(ticked.size || total, "person", "people")}`, [
    note(ticked.size ? "Those who are ticked." : "Everybody who fits the search. To edit only some, tick them first.", " What you leave empty stays as it is."),
    fields(
      field("Add to groups", "add_groups"),
      field("Remove from groups", "remove_groups"),
      field("First day", "valid_from", { type: "date" }),
      field("Last day", "valid_until", { type: "date" }),
      choice("Schedule", "schedule", [leave, ["null", "By group, or all hours"], ...schedules.map(({ name }) => [JSON.stringify(name), name])]),
      choice("Suspension", "suspended", [leave, ["true", "Suspend"], ["false", "Reinstate"]])),
    field("Reason", "note", { hint: "Optional. Kept in the audit log." }),
  ], { verb: "Next", action });
}
