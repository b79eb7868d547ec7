// Everybody, a page at a time. The search is kept in the address, so that Back returns to it.
import { get, may } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, button, card, counted, empty, failure, heading, link, muted, number, row, table, words } from "../ui.js";

const PAGE = 50;

export const accessBadge = ({ access }) => badge(words(access), { allowed: "good", outside_schedule: "warn", not_yet_valid: "warn" }[access] ?? "bad");

export default async function people({ query, signal }) {
  const search = h("input", { type: "search", value: query.get("q"), maxlength: 200, placeholder: "Name, external id or card", "aria-label": "Search" });
  const group = h("input", { value: query.get("group"), maxlength: 200, placeholder: "Group", "aria-label": "Group" });
  const [results, range] = [h("div"), h("span", { class: "muted grow", "aria-live": "polite" })];
  const [previous, next] = [button("Previous", () => load(offset - PAGE)), button("Next", () => load(offset + PAGE))];
  let offset, latest, timer;

  async function load(from) {
    const asked = (latest = { q: search.value, group: group.value, offset: Math.max(from, 0) });
    const page = await get("/people", { ...asked, limit: PAGE }, signal);
    if (asked !== latest || signal.aborted) return; // overtaken by later typing
    offset = asked.offset;
    history.replaceState(null, "", `#/people?${new URLSearchParams(asked)}`);
    const nobody = asked.q || asked.group || offset ? "Nobody fits this search." : "Nobody is enrolled yet.";
    fill(results, page.people.length ? table(["Name", "Access now", "External id", "Card", "Groups", "Schedule"], page.people.map(cells)) : empty(nobody));
    const total = counted(page.total, "person", "people");
    range.textContent = page.total > PAGE ? `${number(offset + 1)} to ${number(offset + page.people.length)} of ${total}` : total;
    [previous.disabled, next.disabled] = [offset === 0, offset + PAGE >= page.total];
    previous.hidden = next.hidden = previous.disabled && next.disabled;
  }
  function oninput() {
    clearTimeout(timer);
    timer = setTimeout(() => load(0).catch((error) => fill(results, failure(error))), 150);
  }

  await load(Number(query.get("offset")) || 0);
  return [
    heading("People", may("operator") && [link("Import", "#/import"), link("Enrol a person", "#/enrol", "primary")]),
    card(null, h("div", { class: "search", role: "search", oninput }, search, group), results, row(range, previous, next)),
  ];
}

function cells(person) {
  const name = h("a", { href: `#/person/${person.id}` }, person.name);
  return [name, accessBadge(person), person.external_id, person.card, person.groups.join(", "), person.schedule ?? muted("At all hours")];
}
