// @ts-check
// Controls that several views share.

import { button, fill, h, input, number, visible } from "./dom.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Child} from "./dom.js"
 */

/** The way through something long. Its buttons stay, and so keep the focus. */
export class Pager {
  page = 0;
  pages = 1;
  label = h("span.faint");

  /** @param {(page: number) => unknown} turn Takes a page's number, from zero. */
  constructor(turn) {
    const targets = { First: () => 0, Previous: () => this.page - 1, Next: () => this.page + 1, Last: () => this.pages - 1 };
    this.buttons = Object.entries(targets).map(([name, target]) => button("small", () => turn(this.clamp(target())), name));
    this.element = Object.assign(h("div.pager", this.label, ...this.buttons), { hidden: true });
  }

  /** @param {number} page */
  clamp(page) {
    return Math.max(0, Math.min(page || 0, this.pages - 1));
  }

  /**
   * Turns to the page nearest to the one wanted, and returns the bounds of its items.
   * @param {number} page
   * @param {number} perPage
   * @param {number} total
   * @param {(start: number, end: number) => string} [describe]
   */
  set(page, perPage, total, describe = (start, end) => `${number(start + 1)}–${number(end)} of ${number(total)}`) {
    this.pages = Math.max(1, Math.ceil(total / perPage));
    this.page = this.clamp(page);
    const [start, end] = [this.page * perPage, Math.min(total, (this.page + 1) * perPage)];
    this.label.textContent = describe(start, end);
    this.buttons.forEach((element, i) => (element.ariaDisabled = String(this.page === (i < 2 ? 0 : this.pages - 1))));
    this.element.hidden = this.pages === 1;
    return [start, end];
  }
}

/**
 * A list of any length, a page at a time.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Child[]} draw
 * @param {number} [perPage]
 */
export function pagedList(items, draw, perPage = 100) {
  const list = h("ul.changes");
  /** @type {(page: number) => void} */
  const turn = (page) => fill(list, ...items.slice(...pager.set(page, perPage, items.length)).map((item) => h("li", ...draw(item))));
  const pager = new Pager(turn);
  turn(0);
  return h("div", pager.element, list);
}

/**
 * @param {string} label
 * @param {string[][]} options Each a value and its text.
 * @param {string} value
 * @param {(value: string) => unknown} choose
 */
export function select(label, options, value, choose) {
  const element = document.createElement("select");
  element.append(...options.map(([key, text]) => new Option(visible(text), key)));
  element.addEventListener("change", () => void choose(element.value));
  return Object.assign(element, { id: `select-${encodeURIComponent(label)}`, ariaLabel: label, value });
}

/**
 * A field for a point, which suggests the checkpoints.
 * @param {Workspace} w
 * @param {string} label
 * @param {string} value
 * @param {(point: string) => void} choose
 */
export function pointField(w, label, value, choose) {
  const id = `point-${label.toLowerCase()}`;
  const field = input({ id, value, size: 16, title: "A checkpoint, a step's number, that and ^ for before the step, or now" });
  const suggestions = Object.assign(h("datalist"), { id: `${id}-list` });
  field.setAttribute("list", suggestions.id);
  field.addEventListener("focus", async () => {
    // A browser suggests only what fits the text in the field.
    [field.placeholder, field.value] = [value, ""];
    const checkpoints = await w.checkpoints().catch(() => []); // the view says what is wrong
    fill(suggestions, new Option("", "now"), ...checkpoints.reverse().map(({ name, step }) => new Option(`step ${step}`, name)));
  });
  field.addEventListener("blur", () => (field.value ||= value));
  const commit = () => field.value.trim() && choose(field.value.trim());
  field.addEventListener("change", commit);
  field.addEventListener("keyup", ({ key }) => key === "Enter" && commit()); // in Firefox, the first only closes the suggestions
  return h("label.field", label, field, suggestions);
}

/**
 * Makes the links and buttons in an element one stop for Tab, with the arrows moving among them.
 * @param {HTMLElement} group
 * @param {Record<string, number>} moves How far each key goes.
 */
export function arrowKeys(group, moves) {
  group.addEventListener("keydown", (event) => {
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const items = itemsOf(group);
    const at = items.indexOf(/** @type {HTMLElement} */ (event.target));
    items[Math.max(0, Math.min(at + move, items.length - 1))]?.focus();
  });
  group.addEventListener("focusin", () => setTabStop(group));
}

/** @param {HTMLElement} group */
function itemsOf(group) {
  return /** @type {HTMLElement[]} */ ([...group.querySelectorAll("a, button")]);
}

/**
 * Picks the stop of a group with [arrowKeys], after it has been filled.
 * @param {HTMLElement} group
 */
export function setTabStop(group) {
  const items = itemsOf(group);
  const stop = items.find((item) => item === document.activeElement) ?? items.find((item) => item.ariaCurrent === "true") ?? items[0];
  for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  return stop;
}

/**
 * @template {HTMLElement} T
 * @param {boolean} isCurrent
 * @param {T} element
 */
export function current(isCurrent, element) {
  return Object.assign(element, { ariaCurrent: String(isCurrent) });
}
