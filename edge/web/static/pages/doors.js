// A fleet's doors, whom they admit, and the enrolments made at them.
import { api, get, may, poll } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, button, capital, card, check, counted, dialog, empty, failure, field, heading, link, moment, muted, note, notice, number, refresh, row, table, toast, words } from "../ui.js";

const MOST_ROWS = 200;
const TONES = { ok: "good", invited: "info", behind: "warn", faulty: "warn", silent: "bad", stale: "bad", other_trunk: "bad", revoked: "" };
const admitted = (admits) => admits?.join(", ") ?? "Everybody";
const listed = (text) => text.split(",").map((name) => name.trim()).filter(Boolean);
const needsAttention = ({ state }) => !["ok", "revoked"].includes(state);

export default async function doors({ signal }) {
  const [verdict, warning, requests, list, groups] = [h("span"), ...Array.from({ length: 4 }, () => h("div", { class: "slot" }))];
  const search = h("input", { type: "search", placeholder: "Name, group or state", "aria-label": "Search the doors", oninput: drawDoors });
  const drawn = new Map();
  let fleet;

  /** Only when it would look different, since drawing takes the keyboard's focus away. */
  function draw(slot, content) {
    const html = h("div", {}, content).innerHTML;
    if (drawn.get(slot) !== html) fill(slot, content);
    drawn.set(slot, html);
  }
  function drawDoors() {
    const wanted = search.value.trim().toLowerCase();
    const found = fleet.doors.filter((door) => `${door.name} ${door.group} ${words(door.state)}`.toLowerCase().includes(wanted));
    found.sort((one, other) => needsAttention(other) - needsAttention(one));
    draw(list, [
      found.length
        ? table(["Door", "State", "Lag", "People", "Bundle", "Roster confirmed", ""], found.slice(0, MOST_ROWS).map(doorCells))
        : empty(wanted ? "No door fits." : "There are no doors yet. Add one with facelatch fleet invite."),
      found.length > MOST_ROWS && note(`${counted(found.length - MOST_ROWS, "more door")}; search to narrow the list.`),
    ]);
  }
  async function update() {
    fleet = await get("/fleet", {}, signal);
    const troubled = fleet.doors.filter(needsAttention).length;
    fill(verdict, troubled ? badge(counted(troubled, "door needs attention", "doors need attention"), "bad") : !fleet.problem && badge("All is well", "good"));
    draw(warning, fleet.problem && notice("bad", capital(fleet.problem)));
    draw(requests, fleet.requests.length > 0 && card("Enrolments to approve", table(["Person", "Card", "Faces", "Door", "Asked", ""], fleet.requests.map(requestCells))));
    draw(groups, fleet.groups.length ? table(["Group", "Admits", ""], fleet.groups.map(groupCells)) : empty("There are no door groups yet."));
    drawDoors();
  }

  await update();
  poll(signal, 5000, update, (error) => draw(warning, failure(error)));
  return [
    heading("Doors", verdict, link("Every door's events", "#/log")),
    warning,
    requests,
    card(null, search, list),
    card("Door groups", groups, may("administrator") && row(button("New door group", () => editGroup({ admits: [] }), "small"))),
  ];
}

function doorCells(door) {
  const remarks = [
    door.other_trunk && "On another trunk, so it takes no templates",
    door.state === "silent" && `Last heard ${moment(door.seen_at)}`,
    door.unsent_events > 100 && `${counted(door.unsent_events, "event")} to send`,
    ...Object.entries(door.problems).map(([part, problem]) => `${words(part)}: ${problem}`),
  ].filter(Boolean);
  return [
    h("div", {}, h("a", { href: `#/log?${new URLSearchParams({ door: door.name })}` }, door.name), h("div", {}, muted(door.group))),
    h("div", {}, badge(door.state === "ok" ? "Working" : words(door.state), TONES[door.state]), remarks.map((text) => h("div", {}, muted(text)))),
    door.lag != null && (door.lag ? counted(door.lag, "change") : "None"),
    door.people != null && number(door.people),
    door.bundle && h("div", {}, door.bundle, h("div", {}, muted(`v${door.release}`))),
    door.confirmed_at && h("time", {}, moment(door.confirmed_at)),
    may("administrator") && door.state !== "revoked" && button("Revoke", () => revoke(door), "small", { "data-id": door.id }),
  ];
}

const requestCells = (request) => [
  h("div", { "data-id": request.id }, request.name, request.external_id && h("div", {}, muted(request.external_id))),
  request.card,
  number(request.templates),
  request.door,
  h("time", {}, moment(request.at)),
  may("operator") && row(button("Approve", () => approve(request), "small primary"), button("Reject", () => reject(request), "small")),
];

const groupCells = (group) => [group.name, admitted(group.admits), may("administrator") && button("Edit", () => editGroup(group), "small")];

const approve = ({ id, name, door, door_admits }) => dialog(`Enrol ${name}?`, [
  note(`The face was enrolled at ${door}. Approve it only if you know who made it there.`),
  field("Groups", "groups", { hint: `With commas between them. That door admits: ${admitted(door_admits)}.` }),
  field("Allow look-alike", "allow_lookalike", { maxlength: 500, hint: "A face that matches somebody else's is refused. For twins, give the reason here." }),
], {
  verb: "Approve",
  action: ({ groups, allow_lookalike }) => api("POST", `/fleet/requests/${id}`, { json: { groups: listed(groups), allow_lookalike: allow_lookalike.trim() || null } }).then(refresh),
});

const reject = ({ id, name }) => dialog(`Reject ${name}?`, note("The enrolment is erased here and at its door."), {
  verb: "Reject", kind: "danger", action: () => api("DELETE", `/fleet/requests/${id}`).then(refresh),
});

function revoke({ id, name }) {
  async function action() {
    await api("DELETE", `/fleet/doors/${id}`);
    toast("revoked; now copy the new users.conf to each server and reload it", "warn");
    refresh();
  }
  return dialog(`Revoke ${name}?`, note("It can read nothing from now on, and its group gets new keys. This cannot be undone."), { verb: "Revoke", kind: "danger", action });
}

function editGroup({ name, admits }) {
  const action = (values) => api("PUT", "/fleet/groups", { json: { name: values.name, admits: values.everybody ? null : listed(values.admits) } }).then(refresh);
  return dialog(name ? `Edit ${name}` : "New door group", [
    field("Name", "name", { value: name, required: true, readonly: Boolean(name), maxlength: 200 }),
    field("Admits people in the groups", "admits", { value: admits?.join(", "), hint: "With commas between them." }),
    check("Admits everybody instead", "everybody", admits === null),
  ], { verb: "Save", action });
}
