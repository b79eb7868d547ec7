// What the enrol, person and import pages share.
import { LONG_MS, session } from "./api.js";
import { fill, h, slot } from "./dom.js";
import { change, check, choice, field, fields, form, invalid, listed, submit } from "./forms.js";
import { badge, capital, counted, more, note, notice, row, words } from "./ui.js";
import { viewfinder } from "./viewfinder.js";

const CAMERA_SECONDS = 3;
const OVERRIDES = {
  occluded: ["allow_occluded", "Covered face, such as an eyepatch"],
  already_enrolled: ["allow_lookalike", "Look-alike, such as a twin"],
  unlike_other_photos: ["allow_unlike", "Unlike their other photos"],
};
const WITHOUT_FACE = [["", "No way in"], ["card", "Their card alone"], ["card_and_pin", "Their card and a PIN"]];
export const STATUS_TONES = { added: "good", updated: "good", refused: "bad" };

/** A stored end is the first moment that is no longer valid, and the form shows the last day. */
function dateOf(time, isEnd) {
  if (!time) return null;
  const date = new Date(new Date(time) - (isEnd ? 1 : 0));
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

export function detailFields(person, schedules) {
  const withdrawn = Boolean(person.consent?.withdrawn_at);
  const date = (label, name, time, isEnd, hint) => field(label, name, { type: "date", value: dateOf(time, isEnd), hint });
  return [
    fields(
      field("External id", "external_id", { value: person.external_id, hint: "Your own, such as a staff number." }),
      field("Card", "card", { value: person.card, hint: "123/45678, or one number." }),
      field("Groups", "groups", { value: person.groups?.join(", "), hint: "Separated by commas." }),
      choice("Schedule", "schedule", [["", "By group, or all hours"], ...schedules.map(({ name }) => [name, name])], { value: person.schedule }),
      date("First day", "valid_from", person.valid_from),
      date("Last day", "valid_until", person.valid_until, true),
      field("Consent given", "consent_given", { type: "date", value: person.consent?.given_on, readonly: withdrawn }),
      field("Consent reference", "consent_reference", { value: person.consent?.reference, readonly: withdrawn }),
      choice("Without their face", "without_face", WITHOUT_FACE, { value: person.without_face, hint: "For people who decline, or whom the camera fails." }),
      field("PIN", "pin", { type: "password", inputmode: "numeric", autocomplete: "new-password", hint: person.has_pin ? "They have one. Type another to replace it." : "For card and PIN." }),
      date("Erase after", "retain_until", person.retain_until, true)),
    check("Needs longer to pass the door", "long_unlock", person.long_unlock),
  ];
}

/** The form's values as the API takes them. Days of access become moments here, in the zone in which they were shown. */
export function asDetails(values) {
  const details = { ...values };
  if ("groups" in values) details.groups = listed(values.groups);
  for (const [name, days] of Object.entries({ valid_from: 0, valid_until: 1, retain_until: 1 })) {
    if (!values[name]) continue;
    const date = new Date(`${values[name]}T00:00`);
    date.setDate(date.getDate() + days);
    if (date.getFullYear() < 9999) details[name] = date.toISOString();
  }
  return details;
}

/** A form that posts photos, or the door camera's frames, to `path`. */
export function captureForm({ path, verb, before, after }) {
  const [result, finder] = [slot({ "aria-live": "polite" }), slot()];
  const overrides = more("Exceptions",
    note("To take a photo that was refused, give the reason. It goes into the audit log."),
    Object.values(OVERRIDES).map(([name, label]) => field(label, name, { maxlength: 500 })));

  async function send(values, source) {
    const body = new FormData();
    const chosen = source === "camera" ? { photos: [], camera_seconds: CAMERA_SECONDS } : {};
    for (const [name, value] of Object.entries({ ...asDetails(values), ...chosen })) {
      for (const one of [value].flat().filter((given) => given !== "")) body.append(name, one);
    }
    if (!body.has("photos") && source !== "camera" && !values.without_face) throw invalid("photos", "choose at least one photo");
    fill(result);
    if (source === "camera") fill(finder, notice("info", "Look at the camera, and turn your head a little to each side."), viewfinder());
    try {
      const outcome = await change("POST", path, { body, limitMs: LONG_MS }).catch((error) => (error.body?.status ? error.body : Promise.reject(error)));
      overrides.open = outcome.status === "refused" && outcome.photos.some((photo) => photo.reason in OVERRIDES);
      fill(result, outcomeNotice(outcome));
      if (outcome.status === "added" || (outcome.status === "updated" && outcome.warnings.length === 0)) element.reset();
      result.scrollIntoView({ block: "nearest" });
    } finally {
      fill(finder);
    }
  }

  const hint = "One to twenty, each showing the whole face. Of each, only the cropped face is kept.";
  const photos = field("Photos", "photos", { type: "file", accept: "image/*,.heic", multiple: true, hint });
  const buttons = row(submit(verb), session.has_door && submit("Use the door's camera", "", "camera"));
  const element = form(send, before, photos, after, overrides, buttons, finder, result);
  return element;
}

function outcomeNotice(outcome) {
  const who = outcome.id ? h("a", { href: `#/person/${outcome.id}` }, outcome.name) : outcome.name;
  const added = counted(outcome.photos.filter((photo) => photo.status === "added").length, "photo");
  const summary = {
    added: [who, ` is enrolled, with ${added}.`],
    updated: [who, ` was enrolled already, and gained ${added}.`],
    unchanged: [who, " is enrolled already, and nothing was changed."],
    refused: ["Nothing was stored for ", who, "."],
  }[outcome.status];
  return notice(STATUS_TONES[outcome.status] ?? "info", h("b", {}, summary), reasons(outcome, true));
}

/** A line for each refused photo (or for every photo) and each warning. */
export function reasons(outcome, everyPhoto) {
  const explain = ({ reason, detail }) => [reason && words(reason), detail].filter(Boolean).join(": ");
  const photos = outcome.photos.filter((photo) => everyPhoto || photo.status === "refused");
  const lines = [
    outcome.detail && !photos.some((photo) => photo.detail === outcome.detail) && explain(outcome),
    ...photos.map((photo) => [everyPhoto && badge(words(photo.status), STATUS_TONES[photo.status]), h("code", {}, photo.source), explain(photo)]),
    ...outcome.changes.map((line) => capital(line.replaceAll(" -> ", " → "))),
    ...outcome.warnings.map((warning) => [badge("Warning", "warn"), capital(warning)]),
  ].filter(Boolean);
  return lines.length > 0 && h("ul", { class: "reasons" }, lines.map((line) => h("li", {}, line)));
}
