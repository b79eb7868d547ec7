// Logging in, and the first administrator.
import { api, get, session } from "../api.js";
import { h } from "../dom.js";
import { card, field, form, newPassword, note, submit } from "../ui.js";

export async function entrance(token, enter) {
  async function logIn({ name, password }) {
    Object.assign(session, await api("POST", "/session", { json: { name, password } }));
    await enter();
  }
  async function setUp({ again, ...values }) {
    if (again !== values.password) throw new Error("the two passwords differ");
    await api("POST", "/setup", { json: values });
    await logIn(values);
  }
  const name = field("Name", "name", { required: true, autofocus: true, autocomplete: "username", autocapitalize: "none" });
  const content = (await get("/setup")).needed
    ? form(setUp,
      h("h1", {}, "Set up"),
      note("Make the first administrator. There is no default password."),
      field("Set-up token", "token", { required: true, value: token, hint: "The server printed it when it started." }),
      name,
      newPassword("Password", "password"),
      field("Password again", "again", { type: "password", required: true, autocomplete: "new-password" }),
      submit("Create the administrator"))
    : form(logIn,
      h("h1", {}, "Log in"),
      name,
      field("Password", "password", { type: "password", required: true, autocomplete: "current-password" }),
      submit("Log in"));
  return h("main", {}, h("div", { class: "brand" }, h("img", { src: "/static/icon.svg", alt: "" }), "facelatch"), card(null, content));
}
