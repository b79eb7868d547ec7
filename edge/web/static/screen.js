// The visitor's screen. Its token is in the address, after the #, so that a kiosk needs no keyboard.
import { icon } from "./icons.js";
import { keepOffline } from "./offline.js";

const POLL_MS = 150;
const PATIENCE_MS = 2500;
// Each state's tone and symbol: never colour alone.
const LOOKS = {
  idle: ["idle", "face"],
  come_closer: ["ask", "closer"],
  look_at_camera: ["ask", "camera"],
  hold_still: ["wait", "face"],
  uncover_eyes: ["ask", "eye"],
  uncover_face: ["ask", "face"],
  lift_cap: ["ask", "eye"],
  wear_mask: ["ask", "mask"],
  cover_nose: ["ask", "mask"],
  poor_light: ["ask", "sun"],
  present_card: ["ask", "card"],
  enter_pin: ["ask", "key"],
  wait: ["wait", "clock"],
  checking: ["wait", "clock"],
  sent: ["wait", "door"],
  welcome: ["yes", "yes"],
  refused: ["no", "no"],
  lockdown: ["no", "lock"],
  unlocked: ["yes", "door"],
  hold_open: ["yes", "door"],
  enrolling: ["wait", "enrol"],
  out_of_service: ["off", "warning"],
};
// The site's own words for it are remembered, since they are needed when the terminal cannot be asked.
const outOfService = (name) => ({ state: "out_of_service", text: localStorage.outOfService ?? "Out of service", name });

const element = (id) => document.getElementById(id);
let shown;

function show({ state, text, name, door }) {
  element("clock").textContent = new Date().toLocaleTimeString([], { timeStyle: "short" });
  if (door) element("door").textContent = door;
  const key = [state, text, name].join();
  if (key === shown) return;
  shown = key;
  const [tone, symbol] = LOOKS[state] ?? LOOKS.wait;
  document.body.dataset.tone = tone;
  element("symbol").replaceChildren(icon(symbol));
  element("text").textContent = text || "Look here to enter";
  element("detail").textContent = name ?? "";
}

async function ask() {
  const token = location.hash.slice(1);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch("/api/screen", { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return outOfService("This screen needs a new link from the console");
  if (!response.ok) return outOfService();
  const message = await response.json();
  if (localStorage.outOfService !== message.out_of_service) localStorage.outOfService = message.out_of_service;
  return message;
}

keepOffline();
for (;;) {
  const message = await ask().catch(() => outOfService()); // never leave a stale "Welcome" up
  show(message);
  await new Promise((resume) => setTimeout(resume, message.door ? POLL_MS : 1000));
}
