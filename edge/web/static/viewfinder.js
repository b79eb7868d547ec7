// The door's picture with its faces, kept current.
import { get, poll } from "./api.js";
import { h } from "./dom.js";
import { COLOURS, drawFace, explain, paint } from "./faces.js";
import { capital } from "./ui.js";

/** `seen` gets each view, or null when there is no picture. */
export function liveCanvas(signal, seen = () => {}) {
  const canvas = h("canvas", { role: "img", "aria-label": "The door's camera", hidden: true });
  const cover = h("p", {}, "Connecting…");
  const blank = (why) => { // a frozen picture would pass for a live one
    [canvas.hidden, cover.hidden, cover.textContent] = [true, false, capital(why)];
    seen(null);
  };
  async function step() {
    const view = await get("/door/live", {}, signal);
    if (!view) return blank("the camera gives no picture");
    const picture = h("img", { src: `data:image/jpeg;base64,${view.jpeg}` });
    await picture.decode();
    draw(paint(canvas, picture, view.width, view.height), view);
    [canvas.hidden, cover.hidden] = [false, true];
    seen(view);
  }
  poll(signal, 100, step, (error) => blank(error.message));
  return h("div", { class: "viewfinder" }, canvas, cover);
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
