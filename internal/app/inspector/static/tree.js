// @ts-check
// The workspace's files at one point, marked by route.

import { get } from "./api.js";
import { button, byId, fill, h, problem, size, visible } from "./dom.js";

/**
 * @import {Entry, Route} from "./api.js"
 * @import {Places} from "./main.js"
 */

const pane = byId("files-pane");
const pageSize = 500;
/** The directories that are open, which stay so from one point to another. */
const open = new Set();

pane.addEventListener("keydown", (event) => {
  const entries = [...pane.querySelectorAll("button")];
  const at = entries.indexOf(/** @type {HTMLButtonElement} */ (event.target));
  const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  if (move) entries[at + move]?.focus();
  else if (entries[at]?.ariaExpanded === { ArrowRight: "false", ArrowLeft: "true" }[event.key]) entries[at].click();
  else return;
  event.preventDefault();
});

/**
 * @param {string} at
 * @param {Places} go
 */
export async function showTree(at, go) {
  /** @type {Route[]} */
  const routes = (await get("v1/status")).routes;

  const badge = (/** @type {string | undefined} */ match) => {
    const route = routes.find((r) => r.match === match);
    const title = route?.persistent ? "kept" : "vanishes at unmount";
    return route && Object.assign(h(route.persistent ? "span.route" : "span.route.volatile", route.backend), { title: `${match}: ${title}` });
  };

  /**
   * @param {string} dir With a final slash.
   * @param {string | undefined} route
   * @returns {Promise<HTMLElement>}
   */
  const listing = async (dir, route) => {
    /** @type {Entry[]} */
    const entries = (await get("v1/history/tree", { path: dir, at })).entries ?? [];
    entries.sort((a, b) => Number(b.type === "dir") - Number(a.type === "dir"));
    const list = h("ul", !entries.length && h("li.faint.entry", "empty"));
    const extend = () => {
      list.append(...entries.splice(0, pageSize).map((entry) => item(dir + entry.name, entry, route)));
      if (!entries.length) return;
      const more = h("li", button("link", () => (more.remove(), extend()), `${entries.length} more`));
      list.append(more);
    };
    extend();
    return list;
  };

  /**
   * @param {string} path
   * @param {Entry} entry
   * @param {string | undefined} parentRoute
   */
  const item = (path, entry, parentRoute) => {
    const label = [h("span.path", visible(entry.name)), entry.route !== parentRoute && badge(entry.route)];
    if (entry.type !== "dir") {
      return h("li", button("entry", () => go.file(path, at), ...label, h("small", entry.type === "file" ? size(entry.size) : entry.type)));
    }
    const element = h("li");
    const toggle = button("entry", () => (open.delete(path) || open.add(path), void refresh()), ...label);
    const refresh = async () => {
      toggle.ariaExpanded = String(open.has(path));
      const children = open.has(path) && (await listing(`${path}/`, entry.route).catch(problem));
      toggle.nextElementSibling?.remove();
      if (children && open.has(path)) element.append(children);
    };
    element.append(toggle);
    void refresh();
    return element;
  };

  const when = at === "now" ? ["Now"] : [`After step ${at} · `, button("link", () => go.tree("now"), "back to now")];
  fill(pane, h("p.faint", ...when, " · / is in ", badge("/")), await listing("/", "/").catch(problem));
  pane.querySelector("button")?.focus();
}
