// The parts that pages are made of.
import { h } from "./dom.js";

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text).replaceAll("`", "").replace(/\.?$/, ".");
export const words = (code) => capital(code.replaceAll("_", " ").replace(/\bpin\b/, "PIN"));
export const number = (value) => value.toLocaleString();
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const day = (time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" });
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;
export const time = (when) => h("time", {}, moment(when));

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : null }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const muted = (...children) => h("span", { class: "muted" }, children);
export const note = (...children) => h("p", { class: "muted" }, children);
export const row = (...children) => h("div", { class: "row" }, children);
export const stack = (...children) => h("div", { class: "stack" }, children);
export const columns = (...children) => h("div", { class: "columns" }, children);
export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const more = (title, ...children) => h("details", {}, h("summary", {}, title), stack(children));
export const link = (text, href, kind = "") => h("a", { href, class: `button ${kind}` }, text);

export function heading(title, ...actions) {
  return h("header", { class: "heading" }, h("h1", {}, title), row(actions));
}

export function toast(text, tone = "good") {
  const element = h("div", { class: `toast ${tone}` }, capital(text));
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 3000 : 8000);
}

/** On a phone each row becomes a block, and its cells are labelled with the headings. */
export function table(headings, rows, ifEmpty) {
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text || h("span", { class: "unseen" }, "Actions")))));
  const line = (cells) => h("tr", {}, cells.map((cell, at) => h("td", { "data-label": headings[at] }, cell || null)));
  return rows.length ? h("table", {}, head, h("tbody", {}, rows.map(line))) : empty(ifEmpty);
}

export const tiles = (pairs) => h("div", { class: "tiles" }, pairs.map(([name, value]) => h("div", {}, h("b", {}, value), name)));

export function facts(pairs) {
  return h("dl", {}, pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** Names a few of `total`, as in "Ada, Bob and 3 more". */
export function some(names, total = names.length) {
  const shown = names.slice(0, 8);
  return new Intl.ListFormat("en-GB").format(total > shown.length ? [...shown, `${number(total - shown.length)} more`] : shown);
}
