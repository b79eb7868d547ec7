// One person: their details, templates and history, and revoking their access.
import { api, download, may } from "../api.js";
import { h } from "../dom.js";
import { asDetails, captureForm, detailFields } from "../enrolment.js";
import { recent } from "../entries.js";
import { feed, refresh } from "../feed.js";
import { button, change, confirm, dialog, field, form, rowButton, submit, valuesOf } from "../forms.js";
import { capital, card, columns, day, facts, heading, link, more, note, notice, row, some, stack, table, toast } from "../ui.js";
import { accessBadge } from "./people.js";

const ACCESS_FIELDS = ["card", "groups", "schedule", "valid_from", "valid_until", "retain_until", "without_face"];

export default function personPage({ id }) {
  const path = `/people/${id}`;
  const edit = (json, done) => change("PATCH", path, { json }).then(() => toast(done));
  return [
    feed((get) => get(path), (person) => summary(person, edit), { placeholder: heading("Person"), everyMs: 2000 }),
    columns(
      feed((get) => Promise.all([get(path), get("/schedules")]), ([person, schedules]) => [card("Details", details(person, schedules, edit)), theirData(person, edit)]),
      stack(
        card("Templates",
          feed((get) => get(`${path}/templates`), (all) => templates(all, path)),
          may("operator") && more("Add photos", captureForm({ path: `${path}/templates`, verb: "Add" }))),
        card("History", recent({ person_id: id, limit: 6 }), h("a", { href: `#/log?person_id=${id}` }, "All their events")))),
  ];
}

/** Asks first, and takes a reason for the log. */
const asking = (verb, kind, title, effect, action) => button(verb, () =>
  dialog(title, [note(effect), field("Reason", "note", { hint: "Optional. Kept in the audit log." })], { verb, kind: kind === "caution" ? "danger" : kind, action }), kind);

function summary(person, edit) {
  const { id, name, suspended, consent } = person;
  const toggle = suspended
    ? asking("Reinstate", "primary", `Reinstate ${name}?`, "The door admits them again, within their dates and hours.", (why) => edit({ suspended: false, ...why }, "reinstated"))
    : asking("Suspend", "caution", `Suspend ${name}?`, "The door refuses them until they are reinstated.", (why) => edit({ suspended: true, ...why }, "suspended"));
  return [
    heading(name, accessBadge(person), may("operator") && [link("Verify a photo", `#/identify/${id}`), toggle]),
    person.suspension && notice("warn", `Why they are suspended: ${person.suspension}.`),
    !person.schedule && person.hours && notice("info", `Through their groups, they have the hours of ${some(person.hours)}.`),
    consent?.withdrawn_at && notice("warn", `They withdrew their consent on ${day(consent.withdrawn_at)}.`),
  ];
}

/** Only what was touched is sent, so that a time of day that the form cannot show survives. */
function details(person, schedules, edit) {
  async function save(values) {
    const touched = Object.keys(values).filter((name) => values[name] !== stored[name]);
    const effects = touched.filter((name) => ACCESS_FIELDS.includes(name)).map((name) => [element.elements[name].labels[0].textContent, `${stored[name] || "none"} → ${values[name] || "none"}`]);
    if (effects.length) await confirm(`Change the access of ${person.name}?`, facts(effects), "Save", "primary");
    await edit({ ...asDetails(Object.fromEntries(touched.map((name) => [name, values[name]]))), revision: person.revision }, "saved").catch(overtaken);
  }
  async function overtaken(error) {
    if (error.status !== 409 || (await api("GET", `/people/${person.id}`)).revision === person.revision) throw error;
    toast("not saved: somebody else has changed this person; check the details, and save again", "bad");
    refresh();
    throw error;
  }
  const element = form(save, h("fieldset", { class: "stack", disabled: !may("operator") },
    field("Name", "name", { value: person.name, required: true, maxlength: 200 }), detailFields(person, schedules), may("operator") && row(submit("Save"))));
  const stored = valuesOf(element);
  return element;
}

function theirData({ id, name, consent }, edit) {
  const renew = () => dialog(`Record a new consent of ${name}?`, [
    note("The door admits them again, within their dates and hours."),
    field("Consent given", "consent_given", { type: "date", required: true }),
    field("Consent reference", "consent_reference"),
  ], { verb: "Record", action: (values) => edit(values, "consent recorded") });
  async function erase() {
    await confirm(`Erase ${name}?`, "Their templates, their details and their name in the log are destroyed. No backup brings them back.", "Erase for good");
    await api("DELETE", `/people/${id}`);
    toast("erased");
    location.hash = "#/people";
  }
  return may("operator") && card("Their data", row(
    consent?.withdrawn_at
      ? button("Record a new consent", renew)
      : asking("Withdraw consent", "caution", `Withdraw the consent of ${name}?`, "The door refuses them until a new consent is recorded.", (why) => edit({ withdraw_consent: true, ...why }, "consent withdrawn")),
    may("administrator") && [button("Export their data", () => download("POST", `/people/${id}/export`)), button("Erase", erase, "caution")]));
}

function templates(all, path) {
  const effect = ({ origin }) => origin === "photo" && all.filter((one) => one.origin === "photo").length === 1
    ? "It is their only photo, so the door will no longer recognise them." : "The door will no longer compare faces with it.";
  const source = (one) => (one.origin === "photo" ? "A photo" : `Learned at the door, until ${day(one.expires_at)}`);
  const remove = (one) => confirm("Remove this template?", effect(one), "Remove").then(() => change("DELETE", `${path}/templates/${one.id}`));
  const cells = (one, at) => [day(one.created_at), source(one), capital(one.covered), one.quality.toFixed(2), may("operator") && rowButton("Remove", `template ${at + 1}`, () => remove(one))];
  return table(["Added", "From", "Face", "Quality", ""], all.map(cells), "With no template, the door cannot recognise them.");
}
