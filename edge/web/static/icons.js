import { svg } from "./dom.js";

const RING = "M12 2.5a9.5 9.5 0 1 0 0 19 9.5 9.5 0 0 0 0-19z";
const CORNERS = "M3 8V5a2 2 0 0 1 2-2h3m8 0h3a2 2 0 0 1 2 2v3m0 8v3a2 2 0 0 1-2 2h-3m-8 0H5a2 2 0 0 1-2-2v-3";
const PERSON = "M9 4a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM2.5 20c0-3.5 2.8-6 6.5-6s6.5 2.5 6.5 6";
const PATHS = {
  camera: "M3 9a2 2 0 0 1 2-2h2.5L9 4.5h6L16.5 7H19a2 2 0 0 1 2 2v9a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2zM12 9.5a3.6 3.6 0 1 0 0 7.2 3.6 3.6 0 0 0 0-7.2z",
  card: "M2.5 7a2 2 0 0 1 2-2h15a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2h-15a2 2 0 0 1-2-2zM6 9h4v3H6zm0 6.5h7",
  clock: `${RING}M12 7v5l3.5 2`,
  closer: "M6 12l6-6 6 6M6 19l6-6 6 6",
  door: "M3 21h18M6 21V4a1 1 0 0 1 1-1h10a1 1 0 0 1 1 1v17M14.5 11.5v1.5",
  enrol: `${PERSON}M19 7v6m-3-3h6`,
  eye: "M2 12c2.5-4.5 6-6.5 10-6.5s7.5 2 10 6.5c-2.5 4.5-6 6.5-10 6.5S4.5 16.5 2 12zM12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6z",
  face: `${CORNERS}M9 9v1.5m6-1.5v1.5M8.5 14.5c2 2.2 5 2.2 7 0`,
  health: "M2.5 12h4L9 5l5 14 2.8-7h4.7",
  import: "M12 15V4m-4.5 4.5L12 4l4.5 4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm3.3 1.3L20 3.5M16.5 7l3 3",
  lock: "M5 12a2 2 0 0 1 2-2h10a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2H7a2 2 0 0 1-2-2zm3-2V7a4 4 0 0 1 8 0v3m-4 4.5v2",
  log: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  mask: "M6 8.5 12 7l6 1.5V14c-1 2.5-3.5 3.5-6 3.5S7 16.5 6 14zM6 9C1 8 1 15 6 14m12-5c5-1 5 6 0 5M9 11h6m-6 3h6",
  no: `${RING}M8.5 8.5l7 7m0-7-7 7`,
  people: `${PERSON}M16 4.3a3.5 3.5 0 0 1 0 6.4m2.2 3.9c2 1 3.3 3 3.3 5.4`,
  warning: "M12 3.5 22 20.5H2zM12 10v5m0 2.6v.1",
  yes: `${RING}M7.5 12.5l3 3 6-7`,
};

export const icon = (name) => svg("svg", { viewBox: "0 0 24 24", class: "icon", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
