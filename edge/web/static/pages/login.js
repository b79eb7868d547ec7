// Logging in, and the first administrator.
import { api } from "../api.js";
import { h } from "../dom.js";
import { field, form, invalid, newPassword, submit } from "../forms.js";
import { card, note } from "../ui.js";

export default function login(needsSetUp, enter) {
  const logIn = ({ name, password }) => api("POST", "/session", { json: { name, password } }).then(enter);
  async function setUp({ again, ...values }) {
    if (again !== values.password) throw invalid("again", "the two passwords differ");
    await api("POST", "/setup", { json: values });
    await logIn(values);
  }
  const name = field("Name", "name", { required: true, autocomplete: "username", autocapitalize: "none" });
  queueMicrotask(() => name.querySelector("input").focus());
  return card(null, needsSetUp
    ? form(setUp,
      h("h1", {}, "Set up"),
      note("Make the first administrator. There is no default password."),
      field("Set-up token", "token", { required: true, value: location.hash.match(/^#\/setup\/(.*)/)?.[1], hint: "The server printed it when it started." }),
      name,
      newPassword("Password", "password"),
      newPassword("Password again", "again", { hint: null }),
      submit("Create the administrator"))
    : form(logIn,
      h("h1", {}, "Log in"),
      name,
      field("Password", "password", { type: "password", required: true, autocomplete: "current-password" }),
      submit("Log in")));
}
