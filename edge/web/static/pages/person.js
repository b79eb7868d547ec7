// One person: their details, templates and history, and revoking their access.
import { api, download, get, may } from "../api.js";
import { fill, h } from "../dom.js";
import { asDetails, captureForm, detailFields } from "../enrolment.js";
import { reasonOf, typeOf } from "../entries.js";
import { button, capital, card, columns, day, dialog, empty, field, form, heading, link, moment, more, note, notice, refresh, row, stack, submit, table, toast, valuesOf } from "../ui.js";
import { accessBadge } from "./people.js";

export default async function personPage({ id, signal }) {
  const path = `/people/${id}`;
  const [person, schedules, { events }] = await Promise.all([get(path), get("/schedules"), get("/events", { person_id: id, limit: 6 })]);
  const templates = h("div");

  async function edit(changes, done) {
    await api("PATCH", path, { json: changes });
    toast(done);
    refresh();
  }
  async function showTemplates() {
    const remove = ({ id: template }) => dialog("Remove this template?", note("The door will no longer compare faces with it."), {
      verb: "Remove", kind: "danger", action: () => api("DELETE", `${path}/templates/${template}`).then(showTemplates),
    });
    const rows = (await get(`${path}/templates`)).map((one) =>
      [day(one.created_at), capital(one.covered), one.quality.toFixed(2), may("operator") && button("Remove", () => remove(one), "small")]);
    fill(templates, rows.length ? table(["Added", "Face", "Quality", ""], rows) : empty("With no template, the door cannot recognise them."));
  }

  // Only what was touched is sent, so that a time of day or a withdrawal that the form cannot show survives.
  const save = (values) => {
    const changed = Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== untouched[name]));
    return edit({ ...asDetails(changed), revision: person.revision }, "saved");
  };
  const details = form(save, h("fieldset", { class: "stack", disabled: !may("operator") },
    field("Name", "name", { value: person.name, required: true, maxlength: 200 }), detailFields(person, schedules), may("operator") && row(submit("Save"))));
  const untouched = valuesOf(details);

  const confirmed = (title, warning, verb, changes, done) => () => dialog(title, [note(warning), field("Reason", "note", { hint: "Optional. Kept in the audit log." })], {
    verb, kind: "danger", action: (values) => edit({ ...changes, ...values }, done),
  });
  const suspend = confirmed(`Suspend ${person.name}?`, "The door refuses them from now on, until they are reinstated.", "Suspend", { suspended: true }, "suspended");
  const withdraw = confirmed("Withdraw consent?", "The door refuses them until a new consent is recorded.", "Withdraw", { withdraw_consent: true }, "consent withdrawn");
  const erase = () => dialog(`Erase ${person.name}?`, note("Their templates, their details and their name in the log are destroyed. No backup brings them back."), {
    verb: "Erase for good",
    kind: "danger",
    async action() {
      await api("DELETE", path);
      toast("erased");
      location.hash = "#/people";
    },
  });

  await showTemplates();
  const withdrawn = person.consent?.withdrawn_at;
  const toggle = person.suspended ? button("Reinstate", () => edit({ suspended: false }, "reinstated"), "primary") : button("Suspend", suspend, "caution");
  const history = events.map((entry) => h("li", {}, typeOf(entry), h("span", {}, reasonOf(entry)), h("time", {}, moment(entry.time))));
  return [
    heading(person.name, accessBadge(person), may("operator") && [link("Verify a photo", `#/identify/${id}`), toggle]),
    withdrawn && notice("warn", `They withdrew their consent on ${day(withdrawn)}. To record a new one, change the date under “Consent given”.`),
    columns(
      stack(
        card("Details", details),
        may("operator") && card("Their data", row(
          !withdrawn && button("Withdraw consent", withdraw, "caution"),
          may("administrator") && [button("Export their data", () => download("POST", `${path}/export`)), button("Erase", erase, "caution")]))),
      stack(
        card("Templates", templates,
          may("operator") && more("Add photos", captureForm({ path: `${path}/templates`, verb: "Add", done: showTemplates, signal }))),
        card("History", h("ul", { class: "recent" }, history), h("a", { href: `#/log?person_id=${id}` }, "All their events")))),
  ];
}
