// The parts that pages are made of.
import { fill, h } from "./dom.js";

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const words = (code) => capital(code.replaceAll("_", " "));
export const number = (value) => value.toLocaleString();
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const day = (time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" });
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : null }, children);
export const failure = (error) => notice("bad", capital(error.message));
export const empty = (...children) => h("p", { class: "empty" }, children);
export const muted = (...children) => h("span", { class: "muted" }, children);
export const note = (...children) => h("p", { class: "muted" }, children);
export const row = (...children) => h("div", { class: "row" }, children);
export const stack = (...children) => h("div", { class: "stack" }, children);
export const columns = (...children) => h("div", { class: "columns" }, children);
export const fields = (...children) => h("div", { class: "fields" }, children);
export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const more = (title, ...children) => h("details", {}, h("summary", {}, title), stack(children));
export const link = (text, href, kind = "") => h("a", { href, class: `button ${kind}` }, text);

export function heading(title, ...actions) {
  return h("header", { class: "heading" }, h("h1", { tabindex: -1 }, title), row(actions));
}

export function toast(text, tone = "good") {
  const element = h("div", { class: `toast ${tone}` }, capital(text));
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 3000 : 8000);
}

/** Runs `action` unless it is running already. `disabled` would take the keyboard's focus away. */
async function once(control, action, failed) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") failed(error);
  } finally {
    control.ariaBusy = null;
  }
}

export function button(text, action, kind = "", attributes = {}) {
  const onclick = () => once(element, action, (error) => toast(error.message, "bad"));
  const element = h("button", { type: "button", class: kind, onclick, ...attributes }, text);
  return element;
}

export const submit = (text, kind = "primary", value = null) => h("button", { class: kind, value }, text);

/** `action` gets the values by name, and the pressed button's value. What it throws is shown in the form. */
export function form(action, ...children) {
  const errors = h("div", { class: "slot" });
  const onsubmit = (event) => {
    event.preventDefault();
    fill(errors);
    const act = () => action(valuesOf(element), event.submitter?.value);
    once(event.submitter ?? element, act, (error) => fill(errors, failure(error)));
  };
  const element = h("form", { class: "stack", onsubmit }, children, errors);
  return element;
}

export function valuesOf(element) {
  const read = (input) => (input.type === "checkbox" ? input.checked : input.type === "file" ? [...input.files] : input.value);
  return Object.fromEntries([...element.querySelectorAll("[name]")].map((input) => [input.name, read(input)]));
}

let controls = 0;

function labelled(label, control, hint) {
  control.id = `control-${++controls}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, hint && h("small", { id: `${control.id}-hint` }, hint));
}

export const field = (label, name, { hint, ...attributes } = {}) => labelled(label, h("input", { name, autocomplete: "off", ...attributes }), hint);

export const newPassword = (label, name) =>
  field(label, name, { type: "password", required: true, minlength: 12, autocomplete: "new-password", hint: "At least 12 characters." });

/** `choices` are pairs of a value and its text. */
export function choice(label, name, choices, { value, hint } = {}) {
  const options = choices.map(([one, text]) => h("option", { value: one, selected: one === value }, text));
  return labelled(label, h("select", { name }, options), hint);
}

export const check = (label, name, checked = false) => h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);

/** On a phone each row becomes a block, and its cells are labelled with the headings. */
export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text))));
  return h("table", {}, head, h("tbody", {}, rows.map((cells) => tableRow(headings, cells))));
}

export const tableRow = (headings, cells) => h("tr", {}, cells.map((cell, at) => h("td", { "data-label": headings[at] }, cell || null)));

export function facts(pairs) {
  return h("dl", {}, pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** Resolves to whether `action` was carried out. */
export function dialog(title, children, { verb, kind = "primary", action = () => {} }) {
  return new Promise((resolve) => {
    const act = async (values) => {
      await action(values);
      element.close("done");
    };
    const cancel = button("Cancel", () => element.close(), "", { autofocus: kind === "danger" });
    const element = h("dialog", { "aria-label": title }, form(act, h("h2", {}, title), children, row(submit(verb, kind), cancel)));
    element.addEventListener("close", () => {
      element.remove();
      resolve(element.returnValue === "done");
    });
    document.body.append(element);
    element.showModal();
  });
}

/** Draws the present page again. */
export const refresh = () => dispatchEvent(new Event("refresh"));
