// Each part's state, and an hour of the door's timings.
import { download, may, session } from "../api.js";
import { latencyChart } from "../chart.js";
import { fill, h } from "../dom.js";
import { feed } from "../feed.js";
import { button, dialog, invalid, newPassword } from "../forms.js";
import { badge, capital, card, facts, heading, moment, note, number, words } from "../ui.js";
import { troubleOf } from "./doors.js";
import { checklist } from "./start.js";

export default function health() {
  const verdict = h("span");
  async function load(get) {
    const [state, fleet] = await Promise.all([get("/health"), session.has_fleet && get("/fleet")]);
    return { ...state, parts: { ...state.parts, ...(fleet && { fleet: troubleOf(fleet) }) } };
  }
  function draw(state) {
    fill(verdict, state && !Object.values(state.parts).some(Boolean) ? badge("All is well", "good") : badge(state ? "Needs attention" : "State unknown", "bad"));
    return state && h("div", { class: "cards" }, parts(state), terminal(state));
  }
  return [
    heading("Health", verdict, may("administrator") && button("Download a backup", backUp)),
    feed(load, draw, { everyMs: 1000, limitMs: 4000, volatile: true }),
    checklist(true),
    session.has_door && feed((get) => get("/health/latency"), charts, { everyMs: 5000 }),
  ];
}

const parts = (state) => card("Parts", facts(Object.entries(state.parts).map(([part, problem]) =>
  [words(part), problem ? [badge("Fault", "bad"), " ", capital(problem)] : badge("Working", "good")])));

const terminal = (state) => card("This terminal", facts([
  ["People", state.people == null ? "Unknown" : number(state.people)],
  ["Templates", state.templates == null ? "Unknown" : number(state.templates)],
  ["Free disk", `${(state.disk_free_bytes / 1e9).toFixed(1)} GB`],
  ["Bundle", state.bundle],
  ["Version", state.version],
  ["Serving since", moment(state.started_at)],
]));

function charts(samples) {
  const series = (name) => samples.filter((sample) => sample[name]).map((sample) => ({ ...sample[name], time: Date.parse(sample.time) }));
  return h("div", { class: "cards" },
    card("Work on a frame", latencyChart(series("frame")), note("Each point covers the latest 1,000 frames.")),
    card("From frame to grant", latencyChart(series("decision")), note("Until the grant is logged and handed to the door.")));
}

function backUp() {
  function action({ passphrase, again }) {
    if (passphrase !== again) throw invalid("again", "the two passphrases differ");
    return download("POST", "/backup", { json: { passphrase } });
  }
  return dialog("Download a backup", [
    note("It holds the gallery, the audit log and the accounts. Without the passphrase it cannot be restored."),
    newPassword("Passphrase", "passphrase"),
    newPassword("Passphrase again", "again", { hint: null }),
  ], { verb: "Download", action });
}
