// Bulk import: upload, dry run, then the real run. An import's id is in the address, so a reload returns to it.
import { api, download, LONG_MS, pause } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { reasons, STATUS_TONES } from "../enrolment.js";
import { feed } from "../feed.js";
import { button, change, check, choice, field, fields, form, invalid, submit, valuesOf } from "../forms.js";
import { badge, capital, card, columns, counted, heading, more, note, notice, number, row, stack, table, tiles, words, zone } from "../ui.js";

const AT_ONCE = 3;
const SHOWN = 200;
const ENCODINGS = ["utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "shift_jis"];
const WOULD = { added: "to add", updated: "to update", unchanged: "unchanged", skipped: "skipped", refused: "refused" };
const SWITCHES = {
  sync: "Follow the list: suspend leavers, and everybody who is not in it",
  update: "Update: write the list's names and details over the stored ones",
  trust_names: "Trust names: take a row for the one person of its name, without an id or a face",
  allow_removed: "Allow removed: enrol again people and photos that were removed",
  allow_large: "Allow large: go past the number of people whom the door admits by face alone",
  flat: "Flat: each photo outside a folder is a person, named by the file",
};

export default function importPage({ id }) {
  return [heading("Import people"), id ? review(id) : chooser()];
}

function chooser() {
  const progress = slot();

  async function upload({ folder, files, sync }) {
    const entries = [...folder.map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, ""), file]), ...files.map((file) => [file.name, file])]
      .filter(([path]) => !/(^|\/)(\.|~\$)/.test(path));
    const rosters = entries.map(([path]) => path).filter((path) => /\.(csv|tsv|xlsx)$/i.test(path));
    if (entries.length === 0) throw invalid("folder", "choose a folder or some files");
    if (rosters.length > 1) throw new Error(`there are ${rosters.length} staff lists (${rosters.join(", ")}); keep one`);
    const { id } = await api("POST", "/imports");
    const [bar, total] = [h("progress", { max: entries.length, value: 0, "aria-label": "Upload" }), entries.length];
    fill(progress, note(`Uploading ${counted(total, "file")}…`), bar);
    try {
      await Promise.all(Array.from({ length: AT_ONCE }, async () => {
        for (let entry; (entry = entries.pop()); bar.value += 1) {
          if (!bar.isConnected) throw new DOMException("the page was left", "AbortError");
          await put(id, ...entry);
        }
      }));
      await api("POST", `/imports/${id}/run`, { json: { dry_run: true, roster: rosters[0], sync, flat: folder.length === 0, time_zone: zone() } });
    } catch (error) {
      entries.length = 0;
      fill(progress);
      await api("DELETE", `/imports/${id}`);
      throw error;
    }
    location.hash = `#/import/${id}`;
  }

  const unfinished = (open) => open.length > 0 && card("Unfinished imports", open.map((one) => h("a", { href: `#/import/${one.id}` }, `${counted(one.files, "file")}, ${one.stage}`)));
  return columns(
    stack(
      card(null, form(upload,
        field("A folder", "folder", { type: "file", webkitdirectory: true }),
        field("Or files", "files", { type: "file", multiple: true, hint: "A staff list and its photos, or photos named after their people." }),
        check(SWITCHES.sync, "sync"),
        row(submit("Upload and try")),
        progress)),
      feed((get) => get("/imports"), (all) => unfinished(all.filter((one) => !["done", "discarded"].includes(one.stage))))),
    card("What to bring",
      note("A folder for each person, named after them, with their photos in it. Or a staff list, as a CSV file or an .xlsx workbook, with its photos:"),
      h("pre", {}, "name,id,card,photo\nGrace Hopper,007,12/3456,grace.jpg"),
      note("It may also have status, groups, schedule, valid_from, valid_until, consent and retain_until. People who are enrolled already need no photo."),
      note("A dry run comes first. Nothing is changed until you have seen it.")));
}

async function put(id, path, body) {
  for (let tries = 1; ; tries += 1) {
    try {
      return await api("PUT", `/imports/${id}/files`, { query: { path }, body, limitMs: LONG_MS });
    } catch (error) {
      if (tries === 5 || !error.passing) throw new Error(`${path}: ${error.message}`);
      await pause(1000 * tries);
    }
  }
}

function review(id) {
  const path = `/imports/${id}`;
  let offset = 0;
  async function load(get) {
    const job = await get(path);
    if (job.stage === "running") offset = 0;
    return [job, job.stage === "running" ? [] : await get(`${path}/outcomes`, { offset, limit: SHOWN + 1, only_news: true })];
  }
  const turn = (text, step) => button(text, () => {
    offset += step;
    return element.reload();
  });
  const discard = (text, next) => button(text, () => api("DELETE", path).then(() => (location.hash = next)));
  const draw = ([job, outcomes]) => job.stage === "running"
    ? running(job, discard("Stop", "#/import"))
    : [
      finished(job, job.stage === "done" ? discard("Finish", "#/people") : discard("Discard", "#/import")),
      outcomes.length > 0 && card("Each change, refusal and warning",
        table(["Name", "Result", "From", "What"], outcomes.slice(0, SHOWN).map((one) => [one.name, badge(capital(statusOf(job, one.status)), STATUS_TONES[one.status]), one.source, reasons(one, false)])),
        row(offset > 0 && turn("Previous", -SHOWN), outcomes.length > SHOWN && turn("Next", SHOWN))),
    ];
  const element = feed(load, draw, { everyMs: 1000 });
  return element;
}

function running({ options, people, total }, stop) {
  const done = Object.values(people).reduce((sum, count) => sum + count, 0);
  return card(options.dry_run ? "Trying…" : "Importing…",
    h("progress", { "aria-label": "Progress", max: total || null, value: total ? done : null }),
    note(total ? `${number(done)} of ${counted(total, "person", "people")}. You can leave this page.` : "Reading the files…"),
    row(stop));
}

const statusOf = ({ options }, status) => (options.dry_run ? WOULD[status] : status);

function finished(job, discard) {
  const run = (options) => change("POST", `/imports/${job.id}/run`, { json: { ...job.options, ...options } });
  const options = optionsForm(job, run);
  const tried = JSON.stringify(valuesOf(options));
  function carryOut() {
    if (JSON.stringify(valuesOf(options)) !== tried) throw new Error("the options have changed since the dry run; press “Try again” first");
    return run({ dry_run: false });
  }
  const titles = { done: "Imported", discarded: "This import was discarded" };
  return card(titles[job.stage] ?? (job.options?.dry_run === false ? "The import stopped" : "Dry run: nothing has been changed yet"),
    job.error && notice("bad", capital(job.error)),
    job.stage === "tried" && job.question && notice("warn", `${capital(job.question)}.`),
    job.stage === "uploading" && notice("warn", "This upload was not tried, and may be incomplete."),
    job.ignored_columns.length > 0 && notice("warn", `These columns were ignored: ${job.ignored_columns.join(", ")}. To use one, see Options.`),
    job.total > 0 && tiles(Object.keys(WOULD).map((name) => [words(statusOf(job, name)), number(job.people[name] ?? 0)])),
    row(
      job.stage === "tried" && job.changed > 0 && button(`Import ${counted(job.changed, "person", "people")}`, carryOut, "primary"),
      job.total > 0 && button("Download the report", () => download("GET", `/imports/${job.id}/report`)),
      discard),
    !titles[job.stage] && options);
}

/** A column or a status that the list's reader does not know gets a question of its own. */
function optionsForm({ options, stage, ignored_columns, unknown_columns, unknown_statuses, column_fields }, run) {
  const given = { columns: {}, statuses: {}, ...options };
  const headings = [...new Set([...unknown_columns, ...Object.keys(given.columns), ...ignored_columns])];
  const statuses = [...new Set([...unknown_statuses, ...Object.keys(given.statuses)])];
  function again(values) {
    const answers = (kind, questions) => questions.map((question, at) => [question, values[`${kind}${at}`]]).filter(([, answer]) => answer);
    return run({
      ...Object.fromEntries(Object.keys(SWITCHES).map((name) => [name, values[name]])),
      encoding: values.encoding,
      date_order: values.date_order || null,
      columns: Object.fromEntries([...answers("column", headings), ...(values.names ? [[values.names, "name"]] : [])]),
      statuses: Object.fromEntries(answers("status", statuses).map(([status, answer]) => [status, answer === "true"])),
      dry_run: true,
    });
  }
  const element = more("Options", form(again,
    fields(
      headings.map((text, at) => choice(`Column “${text}”`, `column${at}`, [["", "Not said"], ...column_fields.map((name) => [name, words(name)])], { value: given.columns[text] })),
      statuses.map((text, at) => choice(`Status “${text}”`, `status${at}`, [["", "Not said"], ["true", "Active"], ["false", "No access"]], { value: `${given.statuses[text]}` })),
      choice("Encoding", "encoding", ENCODINGS.map((name) => [name, name]), { value: given.encoding }),
      choice("Date order", "date_order", [["", "As the dates show"], ["dmy", "Day, month, year"], ["mdy", "Month, day, year"]], { value: given.date_order }),
      stage === "failed" && field("Heading of the names", "names", { hint: "Only if it is not found." })),
    Object.entries(SWITCHES).map(([name, label]) => check(label, name, given[name])),
    row(submit("Try again", stage === "tried" ? "" : "primary"))));
  element.open = stage !== "tried";
  return element;
}
