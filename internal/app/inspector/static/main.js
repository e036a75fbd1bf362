// @ts-check
// The page's frame: its panes, keys and theme.

import { get } from "./api.js";
import { byId, fill, problem } from "./dom.js";
import { fileView } from "./file-view.js";
import { stepView } from "./step-view.js";
import { Timeline } from "./timeline.js";
import { showTree } from "./tree.js";

const detail = byId("detail");
const filters = /** @type {HTMLFormElement} */ (byId("filters"));
let latest = 0;

/**
 * Fills the right pane, unless something else has been asked for meanwhile.
 * @param {() => Promise<import("./dom.js").Child[]>} view
 */
async function show(view) {
  const mine = ++latest;
  // A held key passes over steps that nobody means to read.
  await new Promise((resolve) => setTimeout(resolve, 40));
  if (mine !== latest) return;
  const children = await view().catch((error) => [problem(error)]);
  if (mine !== latest) return;
  const focused = detail.contains(document.activeElement) && document.activeElement?.id;
  fill(detail, ...children);
  detail.scrollTop = 0;
  if (focused !== false) (document.getElementById(focused ?? "") ?? detail).focus();
}

/** @param {"timeline" | "files"} wanted */
function switchTo(wanted) {
  for (const name of ["timeline", "files"]) {
    byId(`${name}-pane`).hidden = name !== wanted;
    byId(`${name}-tab`).ariaPressed = String(name === wanted);
  }
  if (wanted === "timeline") byId("timeline").focus();
}

/** @typedef {{step(id: number): void, file(path: string, at: string): void, tree(at: string): void}} Places */
/** @type {Places} */
const go = {
  step(id) {
    timeline.mark(id);
    void show(() => stepView(id, go));
  },
  file(path, at) {
    void show(() => fileView(path, at, go));
  },
  tree(at) {
    switchTo("files");
    showTree(at, go).catch((error) => fill(byId("files-pane"), problem(error)));
  },
};

const timeline = new Timeline(go.step);

function applyFilters() {
  const given = [...new FormData(filters)].map(([name, value]) => [name, String(value).trim()]);
  void timeline.watch(Object.fromEntries(given.filter(([, value]) => value)));
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = dataset.theme = dark ? "light" : "dark";
}

/** @type {Record<string, () => void>} */
const keys = {
  t: () => switchTo("timeline"),
  f: () => go.tree("now"),
  u: () => document.getElementById("undo")?.click(),
  "/": () => (switchTo("timeline"), filters.querySelector("input")?.focus()),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("dialog").hasAttribute("open")) return;
  const typing = event.target instanceof HTMLInputElement;
  const action = typing ? ["Enter", "ArrowDown"].includes(event.key) && keys.t : keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
byId("timeline-tab").addEventListener("click", keys.t);
byId("files-tab").addEventListener("click", keys.f);
byId("theme").addEventListener("click", toggleTheme);
let typed = 0;
filters.addEventListener("input", () => {
  clearTimeout(typed);
  typed = setTimeout(applyFilters, 200);
});

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
applyFilters();
switchTo("timeline");
byId("mountpoint").textContent = (await get("v1/status")).mountpoint;
