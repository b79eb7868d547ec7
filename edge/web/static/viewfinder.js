// The door's picture with its faces, kept current.
import { h } from "./dom.js";
import { COLOURS, drawFace, explain, paint } from "./faces.js";
import { feed } from "./feed.js";

/** `seen` gets each view, or null when there is no picture: a frozen one would pass for a live one. */
export function viewfinder(seen = () => {}) {
  const canvas = h("canvas", { role: "img", "aria-label": "The door's camera" });
  async function load(get) {
    const { jpeg, ...view } = (await get("/door/live")) ?? {};
    if (!jpeg) return {};
    const picture = h("img", { src: `data:image/jpeg;base64,${jpeg}` });
    await picture.decode();
    return { view, picture };
  }
  function show(data) {
    seen(data?.view ?? null);
    if (data?.view) draw(paint(canvas, data.picture, data.view.width, data.view.height), data.view);
    return h("div", { class: "viewfinder" }, data?.view ? canvas : h("p", {}, data ? "The camera gives no picture" : "No picture"));
  }
  return feed(load, show, { everyMs: 100, limitMs: 4000, volatile: true });
}

function draw(pen, { width, height, zone: [left, top, right, bottom], faces, visitor }) {
  pen.fillStyle = "#0007";
  pen.beginPath();
  pen.rect(0, 0, width, height);
  pen.rect(left * width, top * height, (right - left) * width, (bottom - top) * height);
  pen.fill("evenodd");
  for (const face of faces.filter((one) => !one.at_door)) drawFace(pen, face.box, [], COLOURS.other);
  if (!visitor) return;
  const matched = visitor.reason === "match";
  const colour = matched ? COLOURS.accepted : visitor.reason ? COLOURS.refused : COLOURS.waiting;
  drawFace(pen, faces.find((one) => one.at_door).box, visitor.outlines, colour, matched ? visitor.candidate : visitor.reason && explain(visitor.reason));
}
