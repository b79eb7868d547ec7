// The door's camera, its controls and its latest events.
import { may } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { recent } from "../entries.js";
import { explain, scoreBar } from "../faces.js";
import { feed } from "../feed.js";
import { button, change, confirm, dialog, field, fields } from "../forms.js";
import { badge, capital, card, columns, facts, muted, note, notice, row, sentence, stack, toast, words } from "../ui.js";
import { viewfinder } from "../viewfinder.js";

const COMMAND_MS = 6000; // longer than the server lets a command wait

export default function live() {
  const [title, states, screen, visitor, hints] = [h("h1", {}, "Live"), row(), h("b"), h("div", { class: "stack visitor" }), slot()];
  let asOf; // the server's stamp on the latest state: it drops a command that comes too long after

  const send = (method, path, json) => change(method, path, { json, query: { as_of: asOf }, limitMs: COMMAND_MS });
  const setMode = (mode) => send("PUT", "/door/mode", { mode });
  const unlock = button("Unlock", () => send("POST", "/door/unlock").then(() => toast("unlocked")), "primary");
  const hold = button("Hold open", () => confirm("Hold the door open?", "Anybody can walk in until you end it.", "Hold open").then(() => setMode("hold_open")));
  const release = button("End hold-open", () => setMode("normal"));
  const lockDown = button("Lock down", () => setMode("lockdown"), "danger");
  const endLockdown = button("End lockdown", () => confirm("End the lockdown?", "Everybody who has access can enter again.", "End lockdown").then(() => send("DELETE", "/door/lockdown")));
  const tryCard = button("Present a card", () => dialog("Present a card", [
    note("This door is simulated, so you can rehearse a card without a reader. It is logged as a real one would be."),
    fields(field("Card", "card", { required: true, hint: "123/45678, or one number." }), field("PIN", "pin", { type: "password", inputmode: "numeric", hint: "If they have one." })),
  ], { verb: "Present", action: (json) => send("POST", "/door/card", json) }));

  async function load(get) {
    const { as_of, ...door } = await get("/door");
    asOf = as_of;
    return door;
  }
  function showDoor(door) {
    fill(states, door ? badges(door) : badge("State unknown", "bad"));
    screen.textContent = door ? door.screen || "Look here to enter" : "unknown";
    [release.hidden, endLockdown.hidden] = [door?.mode !== "hold_open", door?.mode !== "lockdown"];
    tryCard.hidden = !door?.simulated;
    if (!door) return null;
    title.textContent = capital(door.name);
    unlock.hidden = hold.hidden = door.panel_decides || door.mode !== "normal";
    return Object.entries(door.problems).map(([part, problem]) => notice("bad", h("b", {}, words(part)), capital(problem)));
  }
  function showView(view) {
    fill(visitor, view?.visitor ? describe(view.visitor) : note(view ? "Nobody is at the door." : "There is no picture, so this is unknown."));
    const idle = view?.visitor ? "This face is well placed." : "To check the aim, stand where visitors will and look ahead. The shaded part starts no visit.";
    fill(hints, view?.hints.length ? view.hints.map((hint) => notice("warn", hint)) : note(idle));
  }

  return [
    h("header", { class: "heading" }, title, states),
    feed(load, showDoor, { everyMs: 400, limitMs: 4000, volatile: true }),
    columns(
      stack(
        viewfinder(showView),
        may("operator") && card("Door",
          h("div", { class: "row controls" }, unlock, hold, release, lockDown, endLockdown, tryCard),
          note("A lockdown starts at once, and refuses everybody until it is ended."))),
      stack(
        card("At the door", visitor, note("The screen says: ", screen)),
        card("Aiming the camera", feed((get) => get("/door/picture-check"), faults, { everyMs: 2000 }), hints),
        card("Latest events", recent({ limit: 4 }), h("a", { href: "#/log" }, "The whole log")))),
  ];
}

const faults = (findings) => findings.map(({ status, message, cure }) => notice(status === "failed" ? "bad" : "warn", h("b", {}, capital(message)), sentence(cure)));

const badges = (door) => [
  Object.keys(door.problems).length > 0 && badge("Needs attention", "bad"),
  door.mode !== "normal" && badge(words(door.mode), door.mode === "lockdown" ? "bad" : "warn"),
  door.panel_decides ? badge("A panel decides") : badge(door.unlocked ? "Unlocked" : "Locked", door.unlocked ? "good" : ""),
  door.open != null && badge(door.open ? "Open" : "Closed", door.open ? "warn" : ""),
  door.tampered && badge("Tampered with", "bad"),
  door.simulated && badge("Simulated door", "info"),
];

function describe({ candidate, reason, score, threshold, covered, occluded_blocks, quality }) {
  const blocks = h("div", { class: "blocks", "aria-hidden": "true" },
    Array.from({ length: 9 }, (_, block) => h("i", { class: occluded_blocks.includes(block) && "covered" })));
  const verdict = reason === "match" ? candidate : reason ? explain(reason) : "Looking…";
  return [
    row(blocks, h("div", {}, h("p", { class: "verdict" }, verdict), muted(occluded_blocks.length ? `Covered: ${covered}` : "Nothing covered"))),
    score != null && scoreBar(score, threshold),
    facts([
      [score >= threshold ? "Person" : "Nearest", reason === "match" ? null : candidate],
      ["Picture", quality && `${quality.size.toFixed(0)} px between the eyes, turned ${Math.abs(quality.yaw).toFixed(0)}°`],
    ]),
  ];
}
