// A fleet's doors, whom they admit, and the enrolments made at them.
import { api, LONG_MS, may, queryString } from "../api.js";
import { fill, h } from "../dom.js";
import { feed } from "../feed.js";
import { button, change, check, confirm, dialog, field, listed, rowButton } from "../forms.js";
import { badge, capital, card, counted, facts, heading, link, moment, muted, note, notice, number, row, some, table, time, toast, words } from "../ui.js";

const MOST_ROWS = 200;
const TONES = { ok: "good", invited: "info", behind: "warn", faulty: "warn", silent: "bad", stale: "bad", other_trunk: "bad", revoking: "bad", revoked: "" };
const admitted = (admits) => admits?.join(", ") ?? "Everybody";
const needsAttention = ({ state }) => !["ok", "revoked"].includes(state);

export function troubleOf({ doors, problem }) {
  const troubled = doors.filter(needsAttention).length;
  return troubled ? counted(troubled, "door needs attention", "doors need attention") : problem && "Changes are not reaching the doors";
}

export default function doors() {
  const verdict = h("span");
  const search = h("input", { type: "search", placeholder: "Name, group or state", "aria-label": "Search the doors", oninput: () => content.reload() });

  function draw(fleet) {
    const trouble = fleet ? troubleOf(fleet) : "State unknown";
    fill(verdict, trouble ? badge(trouble, "bad") : badge("All is well", "good"));
    if (!fleet) return null;
    const found = fleet.doors.filter((door) => `${door.name} ${door.group} ${stateOf(door)}`.toLowerCase().includes(fleet.wanted));
    found.sort((one, other) => needsAttention(other) - needsAttention(one));
    return [
      fleet.problem && notice("bad", capital(fleet.problem)),
      fleet.requests.length > 0 && card("Enrolments to approve", table(["Person", "Card", "Faces", "Door", "Asked", ""], fleet.requests.map((one) => requestCells(one, fleet.groups)))),
      card(null,
        table(["Door", "State", "Lag", "People", "Bundle", "Roster confirmed", ""], found.slice(0, MOST_ROWS).map(doorCells),
          fleet.wanted ? "No door fits." : "There are no doors yet. Add one with facelatch fleet invite."),
        found.length > MOST_ROWS && note(`${counted(found.length - MOST_ROWS, "more door")}; search to narrow the list.`)),
      card("Door groups",
        table(["Group", "Admits", ""], fleet.groups.map(groupCells), "There are no door groups yet."),
        may("administrator") && row(button("New door group", () => editGroup({ admits: [] }), "small"))),
    ];
  }
  const content = feed(async (get) => ({ ...(await get("/fleet")), wanted: search.value.trim().toLowerCase() }), draw, { everyMs: 2000, volatile: true });
  return [heading("Doors", verdict, link("Every door's events", "#/log")), search, content];
}

const stateOf = ({ state }) => (state === "ok" ? "Working" : words(state));

function doorCells(door) {
  const remarks = [
    door.other_trunk && "On another trunk, so it takes no templates",
    door.state === "silent" && `Last heard ${moment(door.seen_at)}`,
    door.unsent_events > 100 && `${counted(door.unsent_events, "event")} to send`,
    ...Object.entries(door.problems).map(([part, problem]) => `${words(part)}: ${problem}`),
  ].filter(Boolean);
  return [
    h("div", {}, h("a", { href: `#/log?${queryString({ door: door.name })}` }, door.name), h("div", {}, muted(door.group))),
    h("div", {}, badge(stateOf(door), TONES[door.state]), remarks.map((text) => h("div", {}, muted(text)))),
    door.lag != null && (door.lag ? counted(door.lag, "change") : "None"),
    door.people != null && number(door.people),
    door.bundle && [door.bundle, " ", muted(`v${door.release}`)],
    door.confirmed_at && time(door.confirmed_at),
    may("administrator") && !door.state.startsWith("revok") && rowButton("Revoke", door.name, () => revoke(door)),
  ];
}

const requestCells = (request, groups) => [
  h("div", {}, request.name, request.external_id && h("div", {}, muted(request.external_id))),
  request.card,
  number(request.templates),
  request.door,
  time(request.at),
  may("operator") && row(rowButton("Approve", request.name, () => approve(request, groups), "primary"), rowButton("Reject", request.name, () => reject(request))),
];

const groupCells = (group) => [group.name, admitted(group.admits), may("administrator") && rowButton("Edit", group.name, () => editGroup(group))];

function approve({ id, name, door, door_admits }, doorGroups) {
  async function action(values) {
    const groups = listed(values.groups);
    const fits = (admits) => admits?.some((group) => groups.includes(group)) ?? true;
    const opened = doorGroups.filter(({ admits }) => fits(admits)).map((group) => group.name);
    const effect = opened.length ? `They can open the doors of ${some(opened)}${fits(door_admits) ? "" : `, but not ${door}`}.` : "With these groups, they can open no door.";
    await confirm(`Approve ${name}?`, notice(fits(door_admits) ? "info" : "warn", effect), "Approve", "primary");
    await change("POST", `/fleet/requests/${id}`, { json: { groups, allow_lookalike: values.allow_lookalike.trim() || null }, limitMs: LONG_MS });
  }
  return dialog(`Enrol ${name}?`, [
    note(`The face was enrolled at ${door}. Approve it only if you know who made it there.`),
    field("Groups", "groups", { hint: `With commas between them. That door admits: ${admitted(door_admits)}.` }),
    field("Allow look-alike", "allow_lookalike", { maxlength: 500, hint: "A face that matches somebody else's is refused. For twins, give the reason here." }),
  ], { verb: "Next", action });
}

const reject = ({ id, name }) => confirm(`Reject ${name}?`, "The enrolment is erased here and at its door.", "Reject").then(() => change("DELETE", `/fleet/requests/${id}`));

async function revoke({ id, name }) {
  await confirm(`Revoke ${name}?`, "It admits nobody once it has heard, and its group gets new keys. This cannot be undone.", "Revoke");
  await change("DELETE", `/fleet/doors/${id}`);
  toast("revoked; now copy the new users.conf to each server and reload it", "warn");
}

function editGroup({ name, admits }) {
  async function action(values) {
    const json = { name: values.name, admits: values.everybody ? null : listed(values.admits) };
    if (name) {
      const effect = await api("POST", "/fleet/groups/effect", { json, limitMs: LONG_MS });
      const who = ({ names, total }) => some(names, total) || "Nobody";
      await confirm(`Change whom ${name} admits?`, facts([["Gain these doors", who(effect.gain)], ["Lose them", who(effect.lose)]]), "Change");
    }
    await change(name ? "PUT" : "POST", "/fleet/groups", { json });
  }
  return dialog(name ? `Edit ${name}` : "New door group", [
    field("Name", "name", { value: name, required: true, readonly: Boolean(name), maxlength: 200 }),
    field("Admits people in the groups", "admits", { value: admits?.join(", "), hint: "With commas between them." }),
    check("Admits everybody instead", "everybody", admits === null),
  ], { verb: "Save", action });
}
