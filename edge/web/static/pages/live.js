// The door's camera, its controls and its latest events.
import { api, follow, get, may, poll } from "../api.js";
import { fill, h } from "../dom.js";
import { personOf, reasonOf, typeOf } from "../entries.js";
import { explain, scoreBar } from "../faces.js";
import { badge, button, capital, card, columns, dialog, facts, failure, heading, muted, note, notice, row, stack, toast, words } from "../ui.js";
import { liveCanvas } from "../viewfinder.js";

const RECENT = 4;
const MODES = { normal: "Normal", hold_open: "Hold open", lockdown: "Lock down" };

export default async function live({ signal }) {
  const [door, { events }] = await Promise.all([get("/door"), get("/events", { limit: RECENT })]);
  const [states, problems, visitor, hints] = [row(), h("div", { class: "slot" }), h("div", { class: "stack visitor" }), stack()];
  const recent = h("ul", { class: "recent" }, events.map(eventLine));
  const modes = Object.entries(MODES).map(([mode, text]) =>
    button(text, () => setMode(mode), mode, { value: mode, disabled: mode === "hold_open" && door.panel_decides }));
  const screen = h("b");

  function showDoor(state) {
    fill(states,
      state.mode !== "normal" && badge(words(state.mode), state.mode === "lockdown" ? "bad" : "warn"),
      state.panel_decides ? badge("A panel decides") : badge(state.unlocked ? "Unlocked" : "Locked", state.unlocked ? "good" : ""),
      state.open != null && badge(state.open ? "Open" : "Closed", state.open ? "warn" : ""),
      state.tampered && badge("Tampered with", "bad"),
      state.simulated && badge("Simulated door", "info"));
    fill(problems, Object.entries(state.problems).map(([part, problem]) => notice("warn", h("b", {}, words(part)), capital(problem))));
    screen.textContent = state.screen || "Look here to enter";
    for (const one of modes) one.ariaPressed = one.value === state.mode;
  }
  async function setMode(mode) {
    const action = async () => showDoor(await api("PUT", "/door/mode", { json: { mode } }));
    if (mode !== "hold_open") return action();
    return dialog("Hold the door open?", note("Anybody can walk in until the mode is changed."), { verb: "Hold open", kind: "danger", action });
  }
  async function unlock() {
    showDoor(await api("POST", "/door/unlock"));
    toast("unlocked");
  }
  function showView(view) {
    fill(visitor, view?.visitor ? describe(view.visitor) : note("Nobody is at the door."));
    const idle = view?.visitor ? "The camera sees this face well." : "To check the aim, stand where visitors will and look ahead. The shaded part starts no visit.";
    fill(hints, view?.hints.length ? view.hints.map((hint) => notice("warn", hint)) : note(idle));
  }

  showDoor(door);
  showView(null);
  poll(signal, 400, async () => showDoor(await get("/door", {}, signal)), (error) => {
    fill(states, badge("State unknown", "bad"));
    fill(problems, failure(error));
  });
  follow(signal, events[0]?.seq ?? 0, (entry) => {
    recent.prepend(eventLine(entry));
    recent.children[RECENT]?.remove();
  });
  const controls = may("operator") && card("Door",
    row(!door.panel_decides && button("Unlock", unlock, "primary"), h("div", { class: "segments", role: "group", "aria-label": "Mode" }, modes)));
  return [
    heading(capital(door.name), states),
    problems,
    columns(
      stack(liveCanvas(signal, showView), controls),
      stack(
        card("At the door", visitor, note("The screen says: ", screen)),
        card("Aiming the camera", hints),
        card("Latest events", recent, h("a", { href: "#/log" }, "The whole log")))),
  ];
}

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

function eventLine(entry) {
  const what = entry.type === "granted" && entry.person_id ? personOf(entry) : reasonOf(entry);
  return h("li", {}, typeOf(entry), h("span", {}, what), h("time", {}, new Date(entry.time).toLocaleTimeString()));
}
