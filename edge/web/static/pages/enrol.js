import { get } from "../api.js";
import { h } from "../dom.js";
import { captureForm, detailFields } from "../enrolment.js";
import { card, check, columns, field, heading, more } from "../ui.js";

const ADVICE = [
  "Use a photo with nothing on the face. The door will still know them behind a mask, sunglasses or a scarf.",
  "One person, facing the camera, sharp and lit from the front.",
  "Two or three photos from different days work better than one.",
  "If somebody has this name already, the photos are added to theirs.",
];

export default async function enrol({ signal }) {
  const before = field("Name", "name", { required: true, maxlength: 200 });
  const after = more("Card, hours and consent", detailFields({}, await get("/schedules")), check("Another person with the same name as somebody enrolled", "namesake"));
  return [
    heading("Enrol a person"),
    columns(
      card(null, captureForm({ path: "/people", verb: "Enrol", before, after, signal })),
      card("What works best", h("ul", { class: "advice" }, ADVICE.map((line) => h("li", {}, line))))),
  ];
}
