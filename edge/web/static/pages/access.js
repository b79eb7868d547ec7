// One's own password; for administrators, accounts, API tokens and the visitor screen's link.
import { api, get, may, session } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, choice, day, dialog, empty, field, heading, newPassword, note, refresh, row, table, toast, words } from "../ui.js";

const ROLES = [
  ["viewer", "Viewer: sees people, events and the camera"],
  ["operator", "Operator: also enrols, suspends and works the door"],
  ["administrator", "Administrator: also erases, and manages accounts"],
];

export default async function access() {
  const title = heading("Accounts", button("Change my password", changePassword));
  if (!may("administrator")) return [title, card(null, note(`You are ${session.name}, with the role ${session.role}. An administrator manages the accounts.`))];
  const [accounts, tokens] = await Promise.all([get("/accounts"), get("/tokens")]);
  const accountCells = (account) => [account.name, badge(words(account.role)), day(account.created_at),
    row(button("Edit", () => editAccount(account), "small"), button("Remove", () => removeAccount(account), "small"))];
  const tokenCells = (token) => [token.name, badge(words(token.role)), `${day(token.created_at)}, by ${token.made_by}`,
    token.expires_at ? day(token.expires_at) : "Never", row(button("Revoke", () => revoke(token), "small"))];
  return [
    title,
    card("Who can log in", table(["Name", "Role", "Since", ""], accounts.map(accountCells)), row(button("Add an account", addAccount, "primary"))),
    card("API tokens and screens",
      tokens.length ? table(["Name", "Role", "Made", "Expires", ""], tokens.map(tokenCells)) : empty("There are no tokens."),
      row(button("New API token", addToken), button("New visitor screen link", addScreen), h("a", { href: "/api/openapi.json" }, "OpenAPI description"))),
  ];
}

const accountPath = ({ name }) => `/accounts/${encodeURIComponent(name)}`;

function changePassword() {
  const current = field("Current password", "current", { type: "password", required: true, autocomplete: "current-password" });
  async function action(json) {
    await api("PUT", "/session/password", { json });
    toast("changed; log in again");
    dispatchEvent(new Event("logged-out"));
  }
  return dialog("Change my password", [current, newPassword("New password", "new")], { verb: "Change", action });
}

function addAccount() {
  const inputs = [field("Name", "name", { required: true, autocapitalize: "none" }), choice("Role", "role", ROLES), newPassword("Password", "password")];
  return dialog("Add an account", inputs, { verb: "Add", action: (json) => api("POST", "/accounts", { json }).then(refresh) });
}

function editAccount(account) {
  const password = field("New password", "password", { type: "password", minlength: 12, autocomplete: "new-password", hint: "Leave it empty to keep theirs." });
  const action = (values) => api("PATCH", accountPath(account), { json: { role: values.role, password: values.password || null } }).then(refresh);
  return dialog(`Edit ${account.name}`, [choice("Role", "role", ROLES, { value: account.role }), password], { verb: "Save", action });
}

function removeAccount(account) {
  const action = () => api("DELETE", accountPath(account)).then(refresh);
  return dialog(`Remove ${account.name}?`, note("They are logged out, and the API tokens that they made stop working."), { verb: "Remove", kind: "danger", action });
}

function revoke(token) {
  const action = () => api("DELETE", `/tokens/${token.id}`).then(refresh);
  return dialog(`Revoke ${token.name}?`, note("Whatever uses it stops working at once."), { verb: "Revoke", kind: "danger", action });
}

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
  const action = async (values) => (token = await api("POST", "/tokens", { json: order(values) }));
  if (!(await dialog(title, inputs, { verb: "Create", action }))) return;
  const [label, value, hint] = present(token.secret);
  const secret = field(label, "secret", { value, hint, readonly: true, onfocus: ({ target }) => target.select() });
  await dialog("Copy it now: it is not shown again", secret, { verb: "Copy", action: () => navigator.clipboard.writeText(value) });
  refresh();
}
