// Identification, or with a person's id, 1:1 verification. Neither opens the door.
import { LONG_MS } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { COLOURS, drawFace, explain, paint, scoreBar } from "../faces.js";
import { feed } from "../feed.js";
import { field } from "../forms.js";
import { badge, card, columns, facts, heading, note, notice, stack } from "../ui.js";

export default function identify({ id }) {
  const result = slot({ "aria-live": "polite" });

  function onchange({ target: { files: [photo] } }) {
    async function examine(get) {
      const body = new FormData();
      body.append("photo", photo);
      const answer = await get(id ? `/people/${id}/verify` : "/identify", {}, { method: "POST", body });
      const picture = await createImageBitmap(photo).catch(() => null); // the server reads formats that a browser cannot
      return { faces: answer.faces ?? [answer.face].filter(Boolean), picture };
    }
    fill(result, photo && feed(examine, draw, { limitMs: LONG_MS, placeholder: note(`Looking at ${photo.name}…`) }));
  }

  return [
    id ? feed((get) => get(`/people/${id}`), ({ name }) => heading(`Is this ${name}?`), { placeholder: heading("Verify a photo") }) : heading("Try a photo"),
    card(null,
      note("See what the terminal makes of a picture. It opens no door, and the picture is not kept."),
      field("Photo", "photo", { type: "file", accept: "image/*,.heic", onchange })),
    result,
  ];
}

function draw({ faces, picture }) {
  const canvas = h("canvas", { role: "img", "aria-label": "The photo, with its faces numbered" });
  if (picture) {
    const pen = paint(canvas, picture, picture.width, picture.height);
    faces.forEach((face, at) => drawFace(pen, face.box, face.outlines, face.accepted ? COLOURS.accepted : COLOURS.refused, `Face ${at + 1}`));
  }
  const verdicts = faces.length ? faces.map(verdict) : notice("warn", "No face was found. Is the picture upright?");
  return columns(picture && h("div", { class: "viewfinder" }, canvas), stack(verdicts));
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
