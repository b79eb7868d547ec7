import { h } from "../dom.js";
import { captureForm, detailFields } from "../enrolment.js";
import { feed } from "../feed.js";
import { check, field } from "../forms.js";
import { card, columns, heading, more } from "../ui.js";

const ADVICE = [
  "Use a photo with nothing on the face. The door will still know them behind a mask, sunglasses or a scarf.",
  "One person, facing the camera, sharp and lit from the front.",
  "Two or three photos from different days work better than one.",
  "If somebody has this name and this face already, the photos are added to theirs.",
  "Somebody who declines needs no photo: give them a card, and choose what opens the door without their face.",
];

export default function enrol() {
  const before = field("Name", "name", { required: true, maxlength: 200 });
  const details = feed((get) => get("/schedules"), (schedules) => detailFields({}, schedules));
  const after = more("Card, hours and consent", details,
    check("Another person with the same name as somebody enrolled", "namesake"),
    check("Update: if they are enrolled already, write these details over theirs", "update"));
  return [
    heading("Enrol a person"),
    columns(
      card(null, captureForm({ path: "/people", verb: "Enrol", before, after })),
      card("What works best", h("ul", { class: "advice" }, ADVICE.map((line) => h("li", {}, line))))),
  ];
}
