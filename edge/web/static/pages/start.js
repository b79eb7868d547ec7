// What is left to do before the door is fit for use. With an id, how to do one of those things.
import { may, session } from "../api.js";
import { h } from "../dom.js";
import { feed } from "../feed.js";
import { badge, card, heading, link, note, row, sentence } from "../ui.js";

const FETCH = ["pip install '.[export]'", "facelatch-export fetch --help", "facelatch gallery re-embed --bundle BUNDLE --gallery GALLERY"].join("\n");
const STEPS = {
  bundle: ["A bundle that may be used", "See how", "#/start/bundle"],
  liveness: ["Liveness, so that a photo opens nothing", "See how", "#/start/liveness"],
  camera: ["The camera's aim", "Aim the camera", "#/live"],
  people: ["The first person", "Enrol a person", "#/enrol", "operator"],
  backup: ["A backup", "Make a backup", "#/health", "administrator"],
};
const HOW = {
  bundle: "A bundle holds the networks. Make one from models whose terms allow your use, and move everybody who is enrolled to it:",
  liveness: "The liveness check is part of a bundle. Make one that has it, and move everybody who is enrolled to it:",
  camera: "This server has no door. To see the camera, run the terminal with its console:",
};
const BADGES = { ok: ["Done", "good"], warning: ["To do", "warn"], failed: ["Fault", "bad"], skipped: ["Not checked", ""] };

export default function start({ id }) {
  return [
    heading("Get started"),
    id in HOW && card(STEPS[id][0], note(HOW[id]),
      h("pre", { tabindex: 0 }, id === "camera" ? "facelatch run --config terminal.toml --port 8080" : FETCH),
      id !== "camera" && note("Then set ", h("code", {}, "bundle"), " in terminal.toml, and restart the terminal.")),
    checklist(),
  ];
}

/** With `onlyIfNeeded`, it is not shown once all is done. */
export function checklist(onlyIfNeeded) {
  function draw(findings) {
    const left = Object.values(findings).filter(({ status }) => ["warning", "failed"].includes(status)).length;
    const steps = h("ol", { class: "steps" }, Object.keys(STEPS).map((key) => step(key, findings[key])));
    return (left > 0 || !onlyIfNeeded) && card(left ? `${left} of ${steps.children.length} left before this door is fit for use` : "Nothing is left to do", steps);
  }
  return feed((get) => get("/checklist"), draw, { everyMs: 2000 });
}

function step(key, { status, message, cure }) {
  const [title, verb, href, role = "viewer"] = STEPS[key];
  const advice = ["camera", "liveness"].includes(key) && cure && !cure.includes("`facelatch") && ` ${sentence(cure)}`;
  const fix = key === "camera" && !session.has_door ? link("See how", "#/start/camera") : may(role) && link(verb, href);
  return h("li", {}, badge(...BADGES[status]), h("div", { class: "grow" }, h("b", {}, title), note(sentence(message), advice)), status !== "ok" && row(fix));
}
