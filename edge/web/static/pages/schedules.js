import { api, get, may } from "../api.js";
import { h } from "../dom.js";
import { button, capital, card, check, dialog, empty, field, fields, heading, note, refresh, row, stack } from "../ui.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAY = 24 * 60;
const OFFICE_HOURS = "mon,tue,wed,thu,fri 08:00-18:00";

export default async function schedules() {
  const all = await get("/schedules");
  const remove = ({ name }) => dialog(`Remove ${name}?`, note("This works only while nobody has the schedule."), {
    verb: "Remove", kind: "danger", action: () => api("DELETE", "/schedules", { query: { name } }).then(refresh),
  });
  const cards = all.map((schedule) => card(schedule.name,
    week(schedule.windows),
    note(`${schedule.windows.map((text) => text.split(",").map(capital).join(", ")).join("; ") || "Never"} · ${schedule.zone}`),
    may("operator") && row(button("Edit", () => edit(schedule, all), "small"), button("Remove", () => remove(schedule), "small"))));
  return [
    heading("Schedules", may("operator") && button("New schedule", () => edit({}, all), "primary")),
    all.length ? h("div", { class: "cards" }, cards) : card(null, empty("There are no schedules, so everybody may enter at all hours.")),
  ];
}

function parse(text) {
  const [days, hours] = text.split(" ");
  return [days.split(","), ...hours.split("-")];
}

function week(windows) {
  const minutes = (time) => 60 * time.slice(0, 2) + Number(time.slice(3));
  const tracks = DAYS.map(() => h("div", { class: "track" }));
  const mark = (day, from, to) => {
    const span = tracks[day % 7].appendChild(h("i"));
    Object.assign(span.style, { left: `${(100 * from) / DAY}%`, width: `${(100 * (to - from)) / DAY}%` });
  };
  for (const [days, ...times] of windows.map(parse)) {
    const [start, end] = times.map(minutes);
    for (const day of days.map((name) => DAYS.indexOf(name))) {
      mark(day, start, start < end ? end : DAY);
      if (end < start) mark(day + 1, 0, end);
    }
  }
  const hours = h("div", { class: "hours" }, ["00", "06", "12", "18", "24"].map((hour) => h("span", {}, hour)));
  return h("div", { class: "week", "aria-hidden": "true" }, DAYS.map((name, day) => [capital(name), tracks[day]].map((part) => h("div", {}, part))), hours);
}

function windowEditor(text) {
  const [days, start, end] = parse(text);
  const element = h("fieldset", { class: "window stack", "aria-label": "Hours" },
    row(DAYS.map((name) => check(capital(name), name, days.includes(name)))),
    h("div", { class: "row ends" },
      field("From", "start", { type: "time", required: true, value: start }),
      field("Until", "end", { type: "time", required: true, value: end.replace("24:", "00:") }),
      button("Remove", () => element.remove())));
  return element;
}

function windowOf({ elements }) {
  const days = DAYS.filter((name) => elements[name].checked);
  if (days.length === 0) throw new Error("choose at least one day for each set of hours");
  return `${days.join(",")} ${elements.start.value}-${elements.end.value.replace("00:00", "24:00")}`;
}

function edit({ name, zone = Intl.DateTimeFormat().resolvedOptions().timeZone, windows = [OFFICE_HOURS], revision = 0 }, all) {
  const editors = stack(windows.map(windowEditor));
  async function action(values) {
    if (!name && all.some((other) => other.name === values.name.trim())) throw new Error("there is a schedule of that name already");
    await api("PUT", "/schedules", { json: { name: values.name, zone: values.zone, windows: [...editors.children].map(windowOf), revision } });
    refresh();
  }
  return dialog(name ? `Edit ${name}` : "New schedule", [
    fields(
      field("Name", "name", { value: name, required: true, readonly: Boolean(name), maxlength: 200 }),
      field("Time zone", "zone", { value: zone, required: true, list: "zones" })),
    h("datalist", { id: "zones" }, Intl.supportedValuesOf("timeZone").map((value) => h("option", { value }))),
    editors,
    row(button("Add hours", () => editors.append(windowEditor("sat,sun 09:00-13:00")), "small"), note("Hours may run past midnight.")),
  ], { verb: "Save", action });
}
