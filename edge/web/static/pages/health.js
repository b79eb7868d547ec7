import { download, get, may, poll, session } from "../api.js";
import { latencyChart } from "../chart.js";
import { fill, h } from "../dom.js";
import { badge, button, capital, card, dialog, facts, failure, field, heading, moment, newPassword, note, number, words } from "../ui.js";

export default async function health({ signal }) {
  const [verdict, content] = [h("span"), h("div", { class: "stack" })];

  async function update() {
    const [state, samples] = await Promise.all([get("/health", {}, signal), get("/health/latency", {}, signal)]);
    const series = (name) => samples.filter((sample) => sample[name]).map((sample) => ({ ...sample[name], time: Date.parse(sample.time) }));
    const count = (value) => (value == null ? "unknown" : number(value));
    const parts = Object.entries(state.parts).map(([part, problem]) => [words(part), problem ? [badge("Fault", "bad"), " ", capital(problem)] : badge("Working", "good")]);
    fill(verdict, state.healthy ? badge("All is well", "good") : badge("Needs attention", "bad"));
    fill(content,
      session.has_door && h("div", { class: "cards" },
        card("Work on a frame", latencyChart(series("frame")), note("Each point covers the latest 1,000 frames.")),
        card("From frame to grant", latencyChart(series("decision")), note("Until the grant is logged and handed to the door."))),
      h("div", { class: "cards" },
        card("Parts", facts(parts)),
        card("This terminal", facts([
          ["People", count(state.people)],
          ["Templates", count(state.templates)],
          ["Free disk", `${(state.disk_free_bytes / 1e9).toFixed(1)} GB`],
          ["Bundle", state.bundle],
          ["Version", state.version],
          ["Serving since", moment(state.started_at)],
        ]))));
  }

  await update();
  poll(signal, 5000, update, (error) => {
    fill(verdict, badge("Unknown", "bad"));
    fill(content, failure(error));
  });
  return [heading("Health", verdict, may("administrator") && button("Download a backup", backUp)), content];
}

function backUp() {
  const action = ({ passphrase, again }) => {
    if (passphrase !== again) throw new Error("the two passphrases differ");
    return download("POST", "/backup", { json: { passphrase } });
  };
  return dialog("Download a backup", [
    note("It holds the gallery, the audit log and the accounts. Without the passphrase it cannot be restored."),
    newPassword("Passphrase", "passphrase"),
    field("Passphrase again", "again", { type: "password", required: true }),
  ], { verb: "Download", action });
}
