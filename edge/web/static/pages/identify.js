// Identification, or with a person's id, 1:1 verification. Neither opens the door.
import { api, get } from "../api.js";
import { fill, h } from "../dom.js";
import { COLOURS, drawFace, explain, paint, scoreBar } from "../faces.js";
import { badge, card, columns, facts, field, form, heading, note, notice, stack } from "../ui.js";

export default async function identify({ id }) {
  const person = id && (await get(`/people/${id}`));
  const result = h("div", { class: "slot", "aria-live": "polite" });

  async function examine({ photo: [photo] }) {
    fill(result);
    if (!photo) return;
    const body = new FormData();
    body.append("photo", photo);
    const answer = await api("POST", person ? `/people/${id}/verify` : "/identify", { body });
    const faces = answer.faces ?? [answer.face].filter(Boolean);
    const picture = await createImageBitmap(photo).catch(() => null); // the server reads formats that a browser cannot
    const canvas = h("canvas", { role: "img", "aria-label": "The photo, with its faces numbered" });
    if (picture) {
      const pen = paint(canvas, picture, picture.width, picture.height);
      faces.forEach((face, at) => drawFace(pen, face.box, face.outlines, face.accepted ? COLOURS.accepted : COLOURS.refused, `Face ${at + 1}`));
    }
    const verdicts = faces.length ? faces.map(verdict) : notice("warn", "No face was found. Is the picture upright?");
    fill(result, columns(picture && h("div", { class: "viewfinder" }, canvas), stack(verdicts)));
  }

  const chooser = form(examine, field("Photo", "photo", { type: "file", accept: "image/*,.heic", onchange: () => chooser.requestSubmit() }));
  return [
    heading(person ? `Is this ${person.name}?` : "Try a photo"),
    card(null, note("See what the terminal makes of a picture. It opens no door, and the picture is not kept."), chooser),
    result,
  ];
}

function verdict(face, at) {
  return card(`Face ${at + 1}`,
    facts([
      ["Verdict", badge(explain(face.reason), face.accepted ? "good" : "bad")],
      [face.accepted ? "Person" : "Nearest", face.candidate && h("a", { href: `#/person/${face.candidate_id}` }, face.candidate)],
      ["Covered", `${face.occluded_blocks.length} of 9 blocks`],
    ]),
    face.score != null && scoreBar(face.score, face.threshold));
}
