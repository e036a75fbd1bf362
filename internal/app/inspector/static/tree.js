// @ts-check
// The workspace's files at one point, marked by route.

import { go, here, link, to } from "./address.js";
import { button, byId, h, messageOf, number, pathText, size, update, visible } from "./dom.js";
import { capital, when } from "./steps.js";
import { arrowKeys, current, pointField, setTabStop } from "./widgets.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Entry} from "./model.js"
 * @import {View} from "./pane.js"
 */

const pageSize = 500;
/** How many entries each open directory shows. They stay open from one point to another. */
const open = new Map([["/", pageSize]]);

/** @param {string} path */
const idOf = (path) => `entry-${encodeURIComponent(path)}`;

/**
 * @param {Workspace} w
 * @param {string} at
 * @returns {View}
 */
export function treeView(w, at) {
  /** @type {Map<string, Entry[] | string>} Each directory's entries, or why there are none. A directory has a final slash. */
  const listings = new Map();
  const list = h("div.tree");
  let revealed = "";

  const badge = (/** @type {string | undefined} */ match) => {
    const route = w.status.routes?.find((r) => r.match === match);
    const title = route?.persistent ? "kept" : "vanishes at unmount";
    return route && Object.assign(h(route.persistent ? "span.route" : "span.route.volatile", route.backend), { title: `${match}: ${title}` });
  };

  /** @param {string} dir */
  async function load(dir) {
    try {
      /** @type {Entry[]} */
      const entries = (await w.get("v1/history/tree", { path: dir, at })).entries ?? [];
      listings.set(dir, entries.sort((a, b) => Number(b.type === "dir") - Number(a.type === "dir")));
      for (const entry of entries) if (open.has(`${dir}${entry.name}/`) && entry.type === "dir") await load(`${dir}${entry.name}/`);
    } catch (error) {
      if (dir === "/") throw error;
      listings.set(dir, messageOf(error));
    }
  }

  /**
   * @param {string} dir
   * @param {string | undefined} route
   * @returns {HTMLElement}
   */
  function listing(dir, route) {
    const [entries, shown] = [listings.get(dir) ?? "…", open.get(dir) ?? 0];
    if (typeof entries === "string" || !entries.length) return h("ul", h("li.faint.entry", entries.length ? String(entries) : "empty"));
    const more = () => {
      open.set(dir, shown + pageSize);
      draw();
      byId(idOf(dir + entries[shown].name)).focus();
    };
    return h(
      "ul",
      ...entries.slice(0, shown).map((entry) => item(dir + entry.name, entry, route)),
      entries.length > shown && h("li", button("entry.more", more, `${number(entries.length - shown)} more`)),
    );
  }

  /**
   * @param {string} path
   * @param {Entry} entry
   * @param {string | undefined} parentRoute
   */
  function item(path, entry, parentRoute) {
    const label = [pathText(entry.name), entry.route !== parentRoute && badge(entry.route)];
    if (entry.type !== "dir") {
      const note = h("small", entry.lost ? "not kept" : entry.type === "file" ? size(entry.size) : visible(entry.type));
      return h("li", Object.assign(current(path === here().path, link("entry", to.file(path, at), ...label, note)), { id: idOf(path) }));
    }
    const dir = `${path}/`;
    const toggle = async () => {
      if (open.delete(dir)) return draw();
      open.set(dir, pageSize);
      await load(dir);
      draw();
    };
    const opener = Object.assign(button("entry", toggle, ...label), { id: idOf(path), ariaExpanded: String(open.has(dir)) });
    return h("li", opener, open.has(dir) && listing(dir, entry.route));
  }

  function draw() {
    update(list, [[...listings], [...open], here().path], () => [listing("/", "/")]);
    const stop = setTabStop(list);
    if (document.activeElement === byId("files-pane")) stop?.focus();
  }

  /** Opens the directories on the way to the file that is shown. */
  async function reveal() {
    const path = here().path;
    if (path === revealed) return;
    revealed = path;
    let dir = "/";
    for (const name of path.split("/").slice(1)) {
      if (!open.has(dir) || !listings.has(dir)) await load(dir);
      const entries = listings.get(dir);
      const index = Array.isArray(entries) ? entries.findIndex((entry) => entry.name === name) : -1;
      if (index < 0) break;
      open.set(dir, Math.max(open.get(dir) ?? pageSize, index + 1));
      dir += `${name}/`;
    }
    draw();
    document.getElementById(idOf(path))?.scrollIntoView({ block: "nearest" });
  }

  arrowKeys(list, { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 });
  list.addEventListener("keydown", ({ key, altKey, target }) => {
    const wanted = { ArrowRight: "false", ArrowLeft: "true" }[key];
    if (wanted && !altKey && target instanceof HTMLElement && target.ariaExpanded === wanted) target.click();
  });
  const choose = (/** @type {string} */ point) => go({ at: point === "now" ? "" : point });
  return {
    element: h(
      "div",
      h("div.bar", pointField(w, "At", at, choose), at !== "now" && link("", { at: "" }, "back to now")),
      h("p.faint", capital(when(at)), " · / is in ", badge("/")),
      list,
    ),
    refresh: async () => (at === "now" || !listings.size) && load("/").then(draw),
    isLive: () => at === "now",
    move() {
      draw();
      reveal().catch(() => {}); // the refresh says what is wrong
    },
  };
}
