// Draws faces on pictures, and scores against thresholds.
import { h } from "./dom.js";
import { words } from "./ui.js";

export const COLOURS = { accepted: "#2fd37f", refused: "#ff6259", waiting: "#5cb8ff", other: "#ffffffaa", covered: "#ffb000" };

export const REASONS = {
  match: "Recognised",
  unknown: "Not recognised",
  ambiguous: "Too like two people",
  uncover: "Too covered to compare",
  empty_gallery: "Nobody is enrolled",
};

export const explain = (reason) => REASONS[reason] ?? words(reason);

/** Sizes the canvas, draws the picture, and returns a pen that works in the picture's own pixels. */
export function paint(canvas, picture, width, height) {
  const scale = 1280 / Math.max(width, height);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.drawImage(picture, 0, 0, width, height);
  pen.lineWidth = 2 / scale;
  return pen;
}

export function drawFace(pen, box, outlines, colour, label) {
  const unit = pen.lineWidth;
  pen.save();
  pen.strokeStyle = COLOURS.covered;
  pen.fillStyle = `${COLOURS.covered}40`;
  for (const corners of outlines) {
    pen.beginPath();
    for (const [x, y] of corners) pen.lineTo(x, y);
    pen.closePath();
    pen.fill();
    pen.stroke();
  }
  pen.strokeStyle = pen.fillStyle = colour;
  pen.lineWidth = 2.5 * unit;
  pen.beginPath();
  pen.roundRect(...box, 6 * unit);
  pen.stroke();
  if (label) {
    pen.font = `600 ${15 * unit}px system-ui, sans-serif`;
    const [x, y] = [Math.max(box[0] - unit, 0), Math.max(box[1] - 28 * unit, 0)];
    pen.beginPath();
    pen.roundRect(x, y, pen.measureText(label).width + 16 * unit, 24 * unit, 5 * unit);
    pen.fill();
    pen.fillStyle = "#0b1418";
    pen.fillText(label, x + 8 * unit, y + 17 * unit);
  }
  pen.restore();
}

export function scoreBar(score, threshold) {
  const share = (value) => `${100 * Math.min(Math.max(value, 0), 1)}%`;
  const [bar, mark] = [h("i", { class: score >= threshold ? "good" : "bad" }), h("b")];
  bar.style.width = share(score);
  mark.style.left = share(threshold);
  const legend = h("div", { class: "legend" }, h("span", {}, "Score ", h("b", {}, score.toFixed(2))), h("span", {}, "Needs ", h("b", {}, threshold.toFixed(2))));
  return h("div", { class: "score" }, h("div", { class: "track" }, bar, mark), legend);
}
