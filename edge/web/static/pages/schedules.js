import { api, LONG_MS, may } from "../api.js";
import { h } from "../dom.js";
import { feed } from "../feed.js";
import { button, change, check, confirm, dialog, field, fields, listed, rowButton } from "../forms.js";
import { capital, card, day, empty, heading, note, row, some, stack, table, zone as ownZone } from "../ui.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAYS_AND_HOLIDAYS = [...DAYS, "hol"];
const ON_HOLIDAYS = "On a holiday, people with a schedule get in only during its hours for holidays, or its hours for all seven days.";
const DAY = 24 * 60;
const OFFICE_HOURS = "mon,tue,wed,thu,fri 08:00-18:00";

export default function schedules() {
  const draw = (all) => (all.length ? h("div", { class: "cards" }, all.map(scheduleCard)) : card(null, empty("There are no schedules, so everybody may enter at all hours.")));
  return [
    heading("Schedules", may("operator") && button("New schedule", () => edit({}), "primary")),
    feed((get) => get("/schedules"), draw),
    card("Holidays", note(ON_HOLIDAYS), feed((get) => get("/holidays"), holidays), may("operator") && row(button("Add a holiday", addHoliday))),
  ];
}

function holidays(all) {
  const remove = (one) => confirm(`Remove ${one.name}?`, "Everybody with a schedule has their usual hours on that day.", "Remove").then(() => change("DELETE", `/holidays/${one.day}`));
  const cells = (one) => [one.name, day(`${one.day}T00:00`), may("operator") && rowButton("Remove", one.name, () => remove(one))];
  return table(["Holiday", "Day", ""], all.map(cells), "There are no holidays.");
}

const addHoliday = () => dialog("Add a holiday",
  [note(ON_HOLIDAYS), fields(field("Name", "name", { required: true, maxlength: 200 }), field("Day", "day", { type: "date", required: true }))],
  { verb: "Add", action: (json) => change("POST", "/holidays", { json }) });

function scheduleCard(schedule) {
  const { name, windows, zone, groups } = schedule;
  const remove = () => dialog(`Remove ${name}?`, note("This works only while nobody has the schedule."), {
    verb: "Remove", kind: "danger", action: () => change("DELETE", "/schedules", { query: { name } }),
  });
  return card(name,
    week(windows),
    note(`${windows.map((text) => text.split(",").map(capital).join(", ")).join("; ") || "Never"} · ${zone}`),
    groups.length > 0 && note(`For the groups: ${groups.join(", ")}`),
    may("operator") && row(rowButton("Edit", name, () => edit(schedule)), rowButton("Remove", name, remove)));
}

function parse(text) {
  const [days, hours] = text.split(" ");
  return [days.split(","), ...hours.split("-")];
}

function week(windows) {
  const minutes = (time) => 60 * time.slice(0, 2) + Number(time.slice(3));
  const tracks = DAYS.map(() => h("div", { class: "track" }));
  const mark = (weekday, from, to) => {
    const span = tracks[weekday % 7].appendChild(h("i"));
    Object.assign(span.style, { left: `${(100 * from) / DAY}%`, width: `${(100 * (to - from)) / DAY}%` });
  };
  for (const [days, ...times] of windows.map(parse)) {
    const [start, end] = times.map(minutes);
    for (const weekday of days.map((name) => DAYS.indexOf(name)).filter((at) => at >= 0)) {
      mark(weekday, start, start < end ? end : DAY);
      if (end < start) mark(weekday + 1, 0, end);
    }
  }
  const hours = h("div", { class: "hours" }, ["00", "06", "12", "18", "24"].map((hour) => h("span", {}, hour)));
  return h("div", { class: "week", "aria-hidden": "true" }, DAYS.map((name, at) => [capital(name), tracks[at]].map((part) => h("div", {}, part))), hours);
}

function windowEditor(text) {
  const [days, start, end] = parse(text);
  const element = h("fieldset", { class: "window stack", "aria-label": "Hours" },
    row(DAYS_AND_HOLIDAYS.map((name) => check(name === "hol" ? "Holidays" : capital(name), name, days.includes(name)))),
    h("div", { class: "row ends" },
      field("From", "start", { type: "time", required: true, value: start }),
      field("Until", "end", { type: "time", required: true, value: end.replace("24:", "00:") }),
      button("Remove", () => element.remove())));
  return element;
}

function windowOf({ elements }) {
  const days = DAYS_AND_HOLIDAYS.filter((name) => elements[name].checked);
  if (days.length === 0) throw new Error("choose at least one day for each set of hours");
  return `${days.join(",")} ${elements.start.value}-${elements.end.value.replace("00:00", "24:00")}`;
}

function edit({ name, zone = ownZone(), windows = [OFFICE_HOURS], groups = [], revision }) {
  const editors = stack(windows.map(windowEditor));
  async function action(values) {
    const json = { name: values.name, zone: values.zone, windows: [...editors.children].map(windowOf), groups: listed(values.groups), revision };
    const holders = (name || json.groups.length > 0) && (await api("POST", "/schedules/effect", { json, limitMs: LONG_MS }));
    if (holders.total) await confirm(`Save ${json.name}?`, `This changes the hours of ${some(holders.names, holders.total)}.`, "Change their hours");
    await change(name ? "PUT" : "POST", "/schedules", { json });
  }
  return dialog(name ? `Edit ${name}` : "New schedule", [
    fields(
      field("Name", "name", { value: name, required: true, readonly: Boolean(name), maxlength: 200 }),
      field("Time zone", "zone", { value: zone, required: true, list: "zones" })),
    h("datalist", { id: "zones" }, Intl.supportedValuesOf("timeZone").map((value) => h("option", { value }))),
    field("Groups", "groups", { value: groups.join(", "), hint: "With commas between them. Their members have these hours, unless they have a schedule of their own." }),
    editors,
    row(button("Add hours", () => editors.append(windowEditor("sat,sun 09:00-13:00")), "small"), note("Hours may run past midnight.")),
  ], { verb: "Save", action });
}
