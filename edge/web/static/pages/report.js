// The monthly report. The server writes it as a page of its own, which is framed here and prints by itself.
import { download, LONG_MS } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { feed } from "../feed.js";
import { button, choice, field, fields, form, valuesOf } from "../forms.js";
import { card, heading, note, zone } from "../ui.js";

const MONTHS = 36;

export default function report() {
  const result = slot();
  const filters = form(show, fields(choice("Month", "month", months()), field("Door", "door", { hint: "Its whole name. Empty is every door." })));
  filters.addEventListener("change", () => filters.requestSubmit());
  const where = (format) => ({ ...valuesOf(filters), zone: zone(), format });
  function show() {
    const query = where("html");
    fill(result, feed((get) => get("/report", query, { read: (reply) => reply.blob() }), sheet, { limitMs: LONG_MS, placeholder: note("Adding it up…") }));
  }
  show();
  const print = button("Print", () => result.querySelector("iframe")?.contentWindow.print(), "primary");
  return [heading("Monthly report", button("Export CSV", () => download("GET", "/report", { query: where("csv") })), print), card(null, filters), result];
}

function months() {
  const now = new Date();
  const firsts = Array.from({ length: MONTHS }, (_, back) => new Date(Date.UTC(now.getFullYear(), now.getMonth() - back)));
  return firsts.map((first) => [first.toISOString().slice(0, 7), first.toLocaleDateString([], { month: "long", year: "numeric", timeZone: "UTC" })]);
}

function sheet(page) {
  function onload({ target: frame }) {
    const root = frame.contentDocument.documentElement;
    new ResizeObserver(() => requestAnimationFrame(() => (frame.height = root.offsetHeight + 1))).observe(root);
    URL.revokeObjectURL(frame.src);
  }
  return h("iframe", { class: "sheet", title: "The report", src: URL.createObjectURL(page), sandbox: "allow-same-origin allow-modals", onload });
}
