// "Why was I refused?": each refusal with what stood in the way, and who most often needs a second try.
import { LONG_MS, may } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { entries, personOf, reasonOf } from "../entries.js";
import { feed } from "../feed.js";
import { field } from "../forms.js";
import { badge, card, counted, heading, muted, note, number, table, time, words } from "../ui.js";

// By an entry's cause, or else by its reason.
const ADVICE = Object.fromEntries([
  ["light too_dark too_bright", "The light was poor. Light faces from the front."],
  ["angle turned_away", "The face was turned away. Check the camera's aim."],
  ["cover", "The face was partly covered. If they are enrolled, add another photo."],
  ["eyes_covered too_covered", "Too much was covered. They should uncover their eyes."],
  ["no_match", "The face was seen well and matched nobody. If they are enrolled, add a recent photo."],
  ["too_small blurred unsteady", "They should come closer and hold still."],
  ["ambiguous", "Look for somebody who is enrolled twice, or give look-alikes a card."],
  ["spoof", "The face looked like a photo or a screen."],
  ["backoff pin_locked", "There were too many failed tries just before."],
  ["suspended expired not_yet_valid outside_schedule consent_withdrawn retention_passed", "They were recognised, and their record bars them."],
  ["unknown_card", "Nobody has this card."],
  ["clock_untrusted roster_stale log_failed stale fault", "The terminal has a problem. See Health."],
].flatMap(([codes, advice]) => codes.split(" ").map((code) => [code, advice])));

export default function refusals() {
  const results = slot({ class: "slot log" });
  const show = (person) => fill(results, entries({ type: ["denied", "panel_denied"], person }, ["Time", "Door", "Reason", "Person", "What stood in the way"], cells));
  const search = field("Person", "person", { type: "search", maxlength: 200, hint: "Only those who were recognised have a name. Find the others by the time.", oninput: ({ target }) => show(target.value) });
  show();
  return [
    heading("Refusals"),
    card("Most often need a second try", feed((get) => get("/report/second-tries"), secondTries, { limitMs: LONG_MS })),
    card("Latest refusals", search, results),
  ];
}

const secondTries = (people) => [
  table(["Person", "Needed more than one try"], people.map((one) => [personOf({ ...one, person_id: one.id }), `${number(one.second_tries)} of ${counted(one.entries, "entry", "entries")}`]), "Nobody needed one in the last 30 days."),
  people.length > 0 && note("In the last 30 days. Another photo usually helps: add one on their page."),
];

function cells(entry) {
  const { cause, picture, actor } = entry.details;
  const onerror = ({ target }) => target.remove(); // it has expired, or is at another door
  const face = picture && may("operator") && h("img", { src: `/api/events/${entry.seq}/picture`, alt: "The refused face", loading: "lazy", onerror });
  const advice = actor ? `A command from ${actor} was not carried out.` : ADVICE[cause] ?? ADVICE[entry.reason];
  return [time(entry.time), entry.door, badge(entry.reason ? reasonOf(entry) : words(entry.type), "bad"), personOf(entry), (face || advice) && h("div", { class: "refusal" }, face, muted(advice))];
}
