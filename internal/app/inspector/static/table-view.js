// @ts-check
// A table that can be searched: of checkpoints, forks or threads.

import { adjust, here } from "./address.js";
import { h, input, update } from "./dom.js";
import { Pager } from "./widgets.js";

/**
 * @import {Child} from "./dom.js"
 * @import {View} from "./pane.js"
 */

const rowsPerPage = 100;

/**
 * @template Item
 * @param {object} table
 * @param {string} table.title
 * @param {string} table.empty What to say if there are none.
 * @param {Child[]} table.actions
 * @param {string[]} table.columns
 * @param {() => Promise<Item[]>} table.load
 * @param {(item: Item) => string} table.text What a search looks in.
 * @param {(item: Item) => Child[]} table.cells
 * @returns {View}
 */
export function tableView({ title, empty, actions, columns, load, text, cells }) {
  /** @type {Item[] | undefined} */
  let items;
  const body = h("div");
  const search = input({ type: "search", placeholder: "Search", ariaLabel: `Search the ${title.toLowerCase()}` });
  const pager = new Pager(draw);

  /** @param {number} page */
  function draw(page) {
    const { find } = here();
    if (search.value !== find) search.value = find;
    if (!items) return;
    const words = find.toLowerCase().split(/\s+/);
    const found = items.filter((item) => words.every((word) => text(item).toLowerCase().includes(word)));
    const rows = found.slice(...pager.set(page, rowsPerPage, found.length));
    const note = items.length ? "None matches." : empty;
    update(body, [rows, note], () => {
      if (!rows.length) return [h("p.empty", note)];
      const head = h("thead", h("tr", ...columns.map((name) => h("th", name))));
      return [h("table.list", head, h("tbody", ...rows.map((item) => h("tr", ...cells(item).map((cell) => h("td", cell))))))];
    });
  }

  search.addEventListener("input", () => adjust({ find: search.value }));
  search.addEventListener("keydown", ({ key }) => key === "Enter" && body.querySelector("a")?.click());
  return {
    element: h("div.table-view", h("div.bar.title", h("h2", title), search, ...actions), pager.element, body),
    async refresh() {
      items = await load();
      draw(pager.page);
    },
    isLive: () => true,
    move: () => draw(pager.page),
  };
}
