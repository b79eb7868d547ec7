// Bulk import: upload, dry run, then the real run. An import's id is in the address, so a reload returns to it.
import { api, download, get, pause } from "../api.js";
import { fill, h } from "../dom.js";
import { reasons, STATUS_TONES } from "../enrolment.js";
import { badge, button, capital, card, check, choice, columns, counted, field, fields, form, heading, more, note, notice, number, refresh, row, stack, submit, table, words } from "../ui.js";

const AT_ONCE = 3;
const SHOWN = 200;
const ENCODINGS = ["utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "shift_jis"];
const WOULD = { added: "to add", updated: "to update", unchanged: "unchanged", refused: "refused" };

export default async function importPage({ id, signal }) {
  return [heading("Import people"), id ? await review(id, signal) : await chooser(signal)];
}

async function chooser(signal) {
  const progress = h("div", { class: "slot" });

  async function upload({ folder, files }) {
    const entries = [...folder.map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, ""), file]), ...files.map((file) => [file.name, file])]
      .filter(([path]) => !/(^|\/)(\.|~\$)/.test(path));
    const rosters = entries.map(([path]) => path).filter((path) => /^[^/]+\.(csv|tsv)$/i.test(path));
    if (entries.length === 0) throw new Error("choose a folder or some files");
    if (rosters.length > 1) throw new Error(`there are ${rosters.length} CSV files (${rosters.join(", ")}); keep one`);
    const { id } = await api("POST", "/imports");
    const [bar, total] = [h("progress", { max: entries.length, value: 0, "aria-label": "Upload" }), entries.length];
    fill(progress, note(`Uploading ${counted(total, "file")}…`), bar);
    try {
      await Promise.all(Array.from({ length: AT_ONCE }, async () => {
        for (let entry; (entry = entries.pop()); bar.value += 1) await put(id, ...entry, signal);
      }));
      await api("POST", `/imports/${id}/run`, { json: { dry_run: true, roster: rosters[0], flat: folder.length === 0, time_zone: zone() } });
    } catch (error) {
      entries.length = 0;
      fill(progress);
      await api("DELETE", `/imports/${id}`);
      throw error;
    }
    location.hash = `#/import/${id}`;
  }

  const open = (await get("/imports")).filter((one) => one.stage !== "done");
  return columns(
    stack(
      card(null, form(upload,
        field("A folder", "folder", { type: "file", webkitdirectory: true }),
        field("Or files", "files", { type: "file", multiple: true, hint: "A CSV file and its photos, or photos named after their people." }),
        row(submit("Upload and try")),
        progress)),
      open.length > 0 && card("Unfinished imports", open.map((one) => h("a", { href: `#/import/${one.id}` }, `${counted(one.files, "file")}, ${one.stage}`)))),
    card("What to bring",
      note("A folder for each person, named after them, with their photos in it. Or a CSV file beside its photos:"),
      h("pre", {}, "name,id,card,photo\nGrace Hopper,007,12/3456,grace.jpg"),
      note("It may also have groups, schedule, valid_from, valid_until, consent and retain_until."),
      note("A dry run comes first. Nothing is enrolled until you have seen it.")));
}

const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

async function put(id, path, body, signal) {
  for (let tries = 1; ; tries += 1) {
    try {
      return await api("PUT", `/imports/${id}/files`, { query: { path }, body, signal });
    } catch (error) {
      if (error.name === "AbortError") throw error;
      if (tries === 5 || ![0, 503].includes(error.status)) throw new Error(`${path}: ${error.message}`);
      await pause(1000 * tries);
    }
  }
}

async function review(id, signal) {
  const path = `/imports/${id}`;
  const job = await get(path);
  const run = (options) => api("POST", `${path}/run`, { json: { ...job.options, ...options } }).then(refresh);
  const discard = button(job.stage === "running" ? "Stop" : job.stage === "done" ? "Finish" : "Discard", async () => {
    await api("DELETE", path);
    location.hash = job.stage === "done" ? "#/people" : "#/import";
  });
  if (job.stage === "running") return running(job, discard, signal);

  const [dry, rows] = [job.options?.dry_run ?? true, await get(`${path}/outcomes`, { limit: SHOWN, only_problems: job.total > SHOWN })];
  const changes = (job.people.added ?? 0) + (job.people.updated ?? 0);
  const status = (name) => (dry ? WOULD[name] : name);
  const cells = (one) => [one.name, badge(capital(status(one.status)), STATUS_TONES[one.status]), one.source, reasons(one, false)];
  return [
    card(dry ? "Dry run: nothing has been enrolled yet" : job.stage === "done" ? "Imported" : "The import stopped",
      job.error && notice("bad", capital(job.error)),
      job.stage === "uploading" && notice("warn", "This upload was not tried, and may be incomplete."),
      job.ignored_columns.length > 0 && notice("warn", `These columns were ignored: ${job.ignored_columns.join(", ")}. To use one, see Options.`),
      job.total > 0 && h("div", { class: "tiles" }, Object.keys(WOULD).map((name) => h("div", {}, h("b", {}, number(job.people[name] ?? 0)), words(status(name))))),
      row(
        job.stage === "tried" && changes > 0 && button(`Import ${counted(changes, "person", "people")}`, () => run({ dry_run: false }), "primary"),
        job.total > 0 && button("Download the report", () => download("GET", `${path}/report`)),
        discard),
      job.stage !== "done" && optionsForm(job, run)),
    rows.length > 0 && card(job.total > SHOWN ? `Refusals and warnings (at most ${SHOWN}; the report has all)` : "People", table(["Name", "Result", "From", "Why"], rows.map(cells))),
  ];
}

function running(job, stop, signal) {
  const [bar, count] = [h("progress", { "aria-label": "Progress" }), note("Reading the files…")];
  (async () => {
    for (let now = job; now.stage === "running" && !signal.aborted; ) {
      await pause(400);
      now = await get(`/imports/${job.id}`).catch((error) => (error.status === 404 ? {} : now));
      if (!now.total) continue;
      const done = Object.values(now.people).reduce((sum, some) => sum + some, 0);
      Object.assign(bar, { max: now.total, value: done });
      count.textContent = `${number(done)} of ${counted(now.total, "person", "people")}. You can leave this page.`;
    }
    if (!signal.aborted) refresh();
  })();
  return card(job.options.dry_run ? "Trying…" : "Importing…", bar, count, row(stop));
}

function optionsForm({ options, stage }, run) {
  const given = options ?? {};
  const again = ({ columns: text, date_order, ...values }) => {
    const pairs = text.split(";").filter((pair) => pair.trim()).map((pair) => pair.split("=").map((part) => part.trim()));
    if (pairs.some((pair) => pair.length !== 2)) throw new Error("columns are written as Heading=field; Other heading=field");
    return run({ ...values, date_order: date_order || null, columns: Object.fromEntries(pairs), dry_run: true });
  };
  const element = more("Options", form(again,
    check("Allow removed: enrol again people and photos that were removed", "allow_removed", given.allow_removed),
    check("Update: write the CSV's names and details over the stored ones", "update", given.update),
    check("Flat: each photo outside a folder is a person, named by the file", "flat", given.flat),
    fields(
      choice("Encoding", "encoding", ENCODINGS.map((name) => [name, name]), { value: given.encoding }),
      choice("Date order", "date_order", [["", "Year first"], ["dmy", "Day, month, year"], ["mdy", "Month, day, year"]], { value: given.date_order }),
      field("Columns", "columns", { value: Object.entries(given.columns ?? {}).map((pair) => pair.join("=")).join("; "), hint: "Such as Last day=valid_until; Who=name" })),
    row(submit("Try again", ""))));
  element.open = stage !== "tried";
  return element;
}
