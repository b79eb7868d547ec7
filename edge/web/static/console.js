// The console's frame and its router. A new page is a module in pages/, an import here and a line in PAGES.
import { api, may, mayAudit, session } from "./api.js";
import { fill, h } from "./dom.js";
import { feed } from "./feed.js";
import { button } from "./forms.js";
import { icon } from "./icons.js";
import { keepOffline } from "./offline.js";
import accounts from "./pages/accounts.js";
import doors from "./pages/doors.js";
import enrol from "./pages/enrol.js";
import health from "./pages/health.js";
import identify from "./pages/identify.js";
import importPage from "./pages/import.js";
import live from "./pages/live.js";
import log from "./pages/log.js";
import login from "./pages/login.js";
import people from "./pages/people.js";
import person from "./pages/person.js";
import refusals from "./pages/refusals.js";
import report from "./pages/report.js";
import schedules from "./pages/schedules.js";
import start from "./pages/start.js";
import { notice, words } from "./ui.js";

// A page takes { id, query } and returns its elements at once. All are loaded now, so that each opens during an outage.
const PAGES = [
  { path: "live", page: live, title: "Live", icon: "camera", shown: () => may("viewer") && session.has_door },
  { path: "people", page: people, title: "People", icon: "people" },
  { path: "person", page: person, title: "Person", under: "people" },
  { path: "enrol", page: enrol, title: "Enrol", icon: "enrol", shown: () => may("operator") },
  { path: "import", page: importPage, title: "Import", icon: "import", shown: () => may("operator") },
  { path: "identify", page: identify, title: "Try a photo", icon: "face", shown: () => may("operator") },
  { path: "schedules", page: schedules, title: "Schedules", icon: "clock" },
  { path: "doors", page: doors, title: "Doors", icon: "door", shown: () => may("viewer") && session.has_fleet },
  { path: "refusals", page: refusals, title: "Refusals", icon: "no" },
  { path: "report", page: report, title: "Report", icon: "chart" },
  { path: "log", page: log, title: "Audit log", icon: "log", shown: () => mayAudit("viewer") },
  { path: "health", page: health, title: "Health", icon: "health" },
  { path: "start", page: start, title: "Get started", under: "health" },
  { path: "accounts", page: accounts, title: "Accounts", icon: "key", shown: () => true },
];

const app = document.getElementById("app");
const brand = () => h("div", { class: "brand" }, h("img", { src: "/static/icon.svg", alt: "" }), "facelatch");
let parked; // the page on which a session ended, with all that was typed there

function frame(pages) {
  const links = pages.filter((page) => page.icon).map((page) => h("a", { href: `#/${page.path}` }, icon(page.icon), page.title));
  const logOut = () => api("DELETE", "/session").then(showLogin);
  return [
    h("aside", {},
      button("Skip to the page", () => app.querySelector("main").focus(), "skip"),
      brand(),
      h("nav", { "aria-label": "Pages" }, links),
      h("div", { class: "who" }, h("div", {}, h("b", {}, session.name), h("small", {}, words(session.role))), button("Log out", logOut, "small"))),
    h("main", { tabindex: -1 }),
  ];
}

function route() {
  if (!session.role) return showLogin();
  for (const open of app.querySelectorAll("dialog")) open.close();
  const [place, search] = location.hash.slice(2).split("?");
  const [path, id] = place.split("/");
  const pages = PAGES.filter(({ shown }) => shown?.() ?? may("viewer"));
  const found = pages.find((one) => one.path === path) ?? pages[0];
  if (found.path !== path) history.replaceState(null, "", `#/${found.path}`);
  if (app.className !== "console") fill(app, frame(pages));
  app.className = "console";
  document.title = `${found.title} · facelatch`;
  for (const link of app.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${found.under ?? found.path}` ? "page" : null;
  const main = app.querySelector("main");
  const copy = session.is_copy && notice("warn", "This is a restored copy, so changes here reach no fleet. To put it in the original's place, run facelatch gallery take-over.");
  fill(main, copy, found.page({ id: id && encodeURIComponent(id), query: new URLSearchParams(search) }));
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

async function enter(who) {
  Object.assign(session, who);
  const resumed = parked?.key === sessionKey() && parked.nodes;
  parked = null;
  if (!resumed) {
    const isHome = may("viewer") && !PAGES.some(({ path }) => location.hash.startsWith(`#/${path}`));
    const isEmpty = isHome && (await api("GET", "/people", { query: { limit: 1 }, limitMs: 3000 }).then(({ total }) => !total, () => false));
    if (isEmpty) history.replaceState(null, "", "#/start");
    return route();
  }
  app.className = "console";
  fill(app, resumed);
  for (const open of app.querySelectorAll("dialog")) {
    open.open = false;
    open.showModal();
  }
}

const sessionKey = () => [session.name, session.role, location.hash].join();

function showLogin() {
  session.role = null;
  app.className = "login";
  const findSession = (get) => get("/session").catch((error) => (error.status === 401 ? get("/setup") : Promise.reject(error)));
  const draw = (found) => (found.role ? queueMicrotask(() => enter(found)) : login(found.needed, enter));
  fill(app, h("main", {}, brand(), feed(findSession, draw, { limitMs: 3000, placeholder: h("h1", {}, "Connecting…") })));
}

addEventListener("hashchange", route);
addEventListener("session-ended", () => {
  parked = { key: sessionKey(), nodes: [...app.childNodes] };
  showLogin();
});
addEventListener("keydown", (event) => {
  const search = app.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
route();
keepOffline();
