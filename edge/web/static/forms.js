// The one way to build a form and to change something. Errors stand beside their fields, and what was typed stays.
import { api } from "./api.js";
import { fill, h, slot } from "./dom.js";
import { refresh } from "./feed.js";
import { capital, note, notice, row, toast } from "./ui.js";

/** Where the server wants a change confirmed, its warning is shown first. The page's data are then read again. */
export async function change(method, path, options = {}) {
  try {
    const result = await api(method, path, options);
    refresh();
    return result;
  } catch (error) {
    if (error.status === 0) error.message += ", so this may not have been done";
    if (!error.body?.needs_confirming) throw error;
    await confirm("Are you sure?", `${capital(error.message)}.`, "Go ahead");
    return change(method, path, { ...options, query: { ...options.query, confirm: true } });
  }
}

/** Goes on only if the user agrees. Otherwise the action that awaits it ends quietly. `effect` says whom it affects. */
export async function confirm(title, effect, verb, kind = "danger") {
  if (!(await dialog(title, typeof effect === "string" ? note(effect) : effect, { verb, kind }))) throw new DOMException("declined", "AbortError");
}

/** For an action to throw. */
export const invalid = (name, message) => Object.assign(new Error(message), { fields: { [name]: message } });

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

/** One of a list's buttons, which a screen reader tells apart by their subjects. */
export const rowButton = (text, subject, action, kind = "") => button(text, action, `small ${kind}`, { "aria-label": `${text} ${subject}` });

export const submit = (text, kind = "primary", value = null) => h("button", { class: kind, value }, text);

/** `action` gets the values by name, and the pressed button's value. */
export function form(action, ...children) {
  const general = slot();
  const controls = () => [...element.querySelectorAll("input, select")];
  async function act(pressed) {
    const faulty = controls().filter((control) => !control.checkValidity());
    if (faulty.length) return mark(faulty.map((control) => [control, plainWords(control)]));
    await action(valuesOf(element), pressed);
    for (const control of controls()) delete control.dataset.typed;
  }
  function failed(error) {
    const faults = Object.entries(error.fields ?? {}).map(([name, message]) => [controls().find((control) => control.name === name), message]);
    if (faults.length && faults.every(([control]) => control)) mark(faults);
    else fill(general, notice("bad", capital(error.message)));
  }
  function onsubmit(event) {
    event.preventDefault();
    fill(general);
    for (const control of controls()) setError(control, "");
    once(event.submitter ?? element, () => act(event.submitter?.value), failed);
  }
  const element = h("form", { class: "stack", novalidate: true, onsubmit, oninput: ({ target }) => (target.dataset.typed = true) }, children, general);
  return element;
}

function mark(faults) {
  for (const [control, message] of faults) {
    setError(control, capital(message.replaceAll(/ \([0-9a-f]{32}\)/g, ""))); // a person's id means nothing here
    control.closest("details")?.setAttribute("open", "");
  }
  faults[0][0].focus();
}

function setError(control, message) {
  control.ariaInvalid = message ? "true" : null;
  const place = document.getElementById(`${control.id}-error`);
  if (place) place.textContent = message;
}

function plainWords({ validity, type, min, max, minLength }) {
  if (validity.badInput) return type === "number" ? "give a number" : `give the whole ${type}`;
  if (validity.valueMissing) return type === "file" ? "choose a file" : "fill this in";
  if (validity.tooShort) return `use at least ${minLength} characters`;
  if (validity.rangeUnderflow) return `the least is ${min}`;
  if (validity.rangeOverflow) return `the most is ${max}`;
  return validity.stepMismatch ? "give a whole number" : "this is not in the form that is asked for";
}

export function valuesOf(element) {
  const read = (input) => (input.type === "checkbox" ? input.checked : input.type === "file" ? [...input.files] : input.value);
  return Object.fromEntries([...element.querySelectorAll("[name]")].map((input) => [input.name, read(input)]));
}

export const listed = (text) => text.split(",").map((name) => name.trim()).filter(Boolean);

let count = 0;

function labelled(label, control, hint) {
  const id = (control.id = `control-${++count}`);
  control.setAttribute("aria-describedby", `${id}-error ${id}-hint`);
  return h("div", { class: "field" }, h("label", { for: id }, label), control, h("b", { id: `${id}-error`, class: "error" }), h("small", { id: `${id}-hint` }, hint));
}

export const fields = (...children) => h("div", { class: "fields" }, children);
export const field = (label, name, { hint, ...attributes } = {}) => labelled(label, h("input", { name, autocomplete: "off", ...attributes }), hint);
export const check = (label, name, checked = false) => h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);

export const newPassword = (label, name, attributes) =>
  field(label, name, { type: "password", required: true, minlength: 12, autocomplete: "new-password", hint: "At least 12 characters.", ...attributes });

/** `choices` are pairs of a value and its text. */
export function choice(label, name, choices, { value, hint } = {}) {
  const options = choices.map(([one, text]) => h("option", { value: one, selected: one === value }, text));
  return labelled(label, h("select", { name }, options), hint);
}

/** Resolves to whether `action` was carried out. Without a verb it only tells. */
export function dialog(title, children, { verb, kind = "primary", action = () => {} } = {}) {
  return new Promise((resolve) => {
    const act = async (values) => {
      await action(values);
      element.close("done");
    };
    const cancel = button(verb ? "Cancel" : "Close", () => element.close(), "", { autofocus: kind === "danger" });
    const element = h("dialog", { "aria-label": title }, form(act, h("h2", {}, title), children, row(verb && submit(verb, kind), cancel)));
    element.addEventListener("close", () => {
      element.remove();
      if (document.activeElement === document.body) document.querySelector("main").focus(); // its button has gone
      resolve(element.returnValue === "done");
    });
    document.getElementById("app").append(element);
    element.showModal();
  });
}
