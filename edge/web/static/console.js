// The console's frame and its router. A new page is a module in pages/ and a line in PAGES.
import { api, get, may, session } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { entrance } from "./pages/entrance.js";
import { button, failure, heading, words } from "./ui.js";

// A page's default export takes { id, query, signal } and returns its elements. `signal` aborts when it is left.
const PAGES = [
  { path: "live", title: "Live", icon: "camera", role: "viewer", needsDoor: true },
  { path: "people", title: "People", icon: "people", role: "viewer" },
  { path: "person", title: "Person", under: "people", role: "viewer" },
  { path: "enrol", title: "Enrol", icon: "enrol", role: "operator" },
  { path: "import", title: "Import", icon: "import", role: "operator" },
  { path: "identify", title: "Try a photo", icon: "face", role: "operator" },
  { path: "schedules", title: "Schedules", icon: "clock", role: "viewer" },
  { path: "doors", title: "Doors", icon: "door", role: "viewer", needsFleet: true },
  { path: "log", title: "Audit log", icon: "log", role: "viewer" },
  { path: "health", title: "Health", icon: "health", role: "viewer" },
  { path: "access", title: "Accounts", icon: "key", role: "viewer" },
];

const app = document.getElementById("app");
let visit = new AbortController();

function frame(pages) {
  const links = pages.filter((page) => page.icon).map((page) => h("a", { href: `#/${page.path}` }, icon(page.icon), page.title));
  const logOut = async () => {
    await api("DELETE", "/session");
    loggedOut();
  };
  return [
    button("Skip to the page", () => app.querySelector("h1").focus(), "skip"),
    h("aside", {},
      h("div", { class: "brand" }, h("img", { src: "/static/icon.svg", alt: "" }), "facelatch"),
      h("nav", { "aria-label": "Pages" }, links),
      h("div", { class: "who" }, h("div", {}, h("b", {}, session.name), h("small", {}, words(session.role))), button("Log out", logOut, "small"))),
    h("main"),
  ];
}

async function route(event) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  for (const open of document.querySelectorAll("dialog")) open.close();
  const [place, search] = location.hash.slice(2).split("?");
  const [path, id] = place.split("/");
  if (!session.role) {
    app.className = "entrance";
    fill(app, await entrance(path === "setup" ? id : "", route).catch(failure));
    app.querySelector("[autofocus]")?.focus();
    return;
  }
  const pages = PAGES.filter((page) => may(page.role) && (session.has_door || !page.needsDoor) && (session.has_fleet || !page.needsFleet));
  const page = pages.find((one) => one.path === path) ?? pages[0];
  if (page.path !== path) history.replaceState(null, "", `#/${page.path}`);
  if (app.className !== "console") fill(app, frame(pages));
  app.className = "console";
  document.title = `${page.title} · facelatch`;
  for (const link of app.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${page.under ?? page.path}` ? "page" : null;
  const content = await import(`./pages/${page.path}.js`)
    .then((module) => module.default({ id: id && encodeURIComponent(id), query: new URLSearchParams(search), signal }))
    .catch((error) => [heading(page.title), failure(error)]);
  if (signal.aborted) return;
  fill(app.querySelector("main"), content);
  if (event?.type !== "refresh") scrollTo(0, 0);
  app.querySelector("h1").focus({ preventScroll: true });
}

function loggedOut() {
  session.role = null;
  route();
}

addEventListener("hashchange", route);
addEventListener("refresh", route);
addEventListener("logged-out", loggedOut);
addEventListener("keydown", (event) => {
  const search = app.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
Object.assign(session, await get("/session").catch(() => ({})));
route();
