// One's own password; for administrators, accounts, API tokens and the visitor screen's link.
import { api, may, session } from "../api.js";
import { h } from "../dom.js";
import { feed } from "../feed.js";
import { button, change, choice, confirm, dialog, field, newPassword, rowButton } from "../forms.js";
import { badge, card, day, heading, note, row, some, table, toast, words } from "../ui.js";

const ROLES = [
  ["viewer", "Viewer: sees people, events and the camera"],
  ["operator", "Operator: also enrols, suspends and works the door"],
  ["administrator", "Administrator: also erases, and manages accounts"],
  ["auditor", "Auditor: only reads, exports and verifies the log"],
];

export default function accountsPage() {
  return [
    heading("Accounts", button("Change my password", changePassword)),
    may("administrator")
      ? feed((get) => Promise.all([get("/accounts"), get("/tokens")]), draw)
      : card(null, note(`You are ${session.name}, with the role ${session.role}. An administrator manages the accounts.`)),
  ];
}

function draw([accounts, tokens]) {
  function accountCells({ name, role, created_at }) {
    const made = tokens.filter((token) => token.made_by === `web:${name}` && token.role !== "screen").map((token) => token.name);
    const account = { name, role, path: `/accounts/${encodeURIComponent(name)}`, loss: made.length ? `The API tokens that they made stop working: ${some(made)}.` : "" };
    return [name, badge(words(role)), day(created_at), row(rowButton("Edit", name, () => edit(account)), rowButton("Remove", name, () => remove(account)))];
  }
  const tokenCells = (token) => [token.name, badge(words(token.role)), `${day(token.created_at)}, by ${token.made_by}`,
    token.expires_at ? day(token.expires_at) : "Never", row(rowButton("Revoke", token.name, () => revoke(token)))];
  return [
    card("Who can log in", table(["Name", "Role", "Since", ""], accounts.map(accountCells)), row(button("Add an account", add, "primary"))),
    card("API tokens and screens",
      table(["Name", "Role", "Made", "Expires", ""], tokens.map(tokenCells), "There are no tokens."),
      row(button("New API token", addToken), button("New visitor screen link", addScreen), h("a", { href: "/api/openapi.json" }, "OpenAPI description"))),
  ];
}

async function changePassword() {
  const current = field("Current password", "current", { type: "password", required: true, autocomplete: "current-password" });
  const action = (json) => api("PUT", "/session/password", { json });
  if (!(await dialog("Change my password", [current, newPassword("New password", "new")], { verb: "Change", action }))) return;
  toast("changed; log in again");
  dispatchEvent(new Event("session-ended"));
}

function add() {
  const inputs = [field("Name", "name", { required: true, autocapitalize: "none" }), choice("Role", "role", ROLES), newPassword("Password", "password")];
  return dialog("Add an account", inputs, { verb: "Add", action: (json) => change("POST", "/accounts", { json }) });
}

function edit({ name, role, path, loss }) {
  async function action(values) {
    if (values.role !== role) await confirm(`Change the role of ${name}?`, `They go from ${role} to ${values.role} at once. ${loss}`, "Change the role");
    await change("PATCH", path, { json: { role: values.role, password: values.password || null } });
  }
  const password = newPassword("New password", "password", { required: false, hint: "Leave it empty to keep theirs. A new one logs them out, and lifts a lock-out." });
  return dialog(`Edit ${name}`, [choice("Role", "role", ROLES, { value: role }), password], { verb: "Save", action });
}

const remove = ({ name, path, loss }) =>
  dialog(`Remove ${name}?`, note(`They are logged out at once. ${loss}`), { verb: "Remove", kind: "danger", action: () => change("DELETE", path) });

const revoke = ({ id, name }) =>
  dialog(`Revoke ${name}?`, note("Whatever uses it stops working at once."), { verb: "Revoke", kind: "danger", action: () => change("DELETE", `/tokens/${id}`) });

const addToken = () => issue("New API token",
  [field("Name", "name", { required: true }), choice("Role", "role", ROLES), field("Days until it expires", "days", { type: "number", min: 1, max: 3650, value: 365, hint: "Empty is never." })],
  ({ days, ...values }) => ({ ...values, days: Number(days) || null }),
  (secret) => ["Token", secret, "Send it in the header Authorization: Bearer."]);

const addScreen = () => issue("New visitor screen link",
  [note("The link shows the door's messages and nothing else. It needs no log-in and does not expire."), field("Name", "name", { required: true, value: "Door display" })],
  (values) => ({ ...values, role: "screen" }),
  (secret) => ["Link", `${location.origin}/screen#${secret}`, "Open it full-screen on the terminal's display."]);

async function issue(title, inputs, order, present) {
  let token;
  const action = async (values) => (token = await change("POST", "/tokens", { json: order(values) }));
  if (!(await dialog(title, inputs, { verb: "Create", action }))) return;
  const [label, value, hint] = present(token.secret);
  const secret = field(label, "secret", { value, hint, readonly: true, onfocus: ({ target }) => target.select() });
  await dialog("Copy it now: it is not shown again", secret, { verb: "Copy", action: () => navigator.clipboard.writeText(value) });
}
