// @ts-check
// The page's address. It holds all that decides what is shown, so reload, Back and links work.

import { h } from "./dom.js";

const blank = {
  // The workspace, and the view of it.
  thread: "", fork: "", view: "",
  // The timeline.
  step: "", search: "", changed: "",
  // A file at a point, the path whose versions are listed, and the part of a long file.
  path: "", at: "", of: "", part: "",
  // A comparison.
  compare: "", from: "", to: "", route: "", against: "",
  // Its list of files.
  filter: "", page: "", file: "", layout: "",
  // The search among threads, forks or checkpoints.
  find: "",
};

/** @typedef {typeof blank} Address */

/** Browsers refuse to rewrite the address more often. */
const rewritePause = 100;

let current = read();
let rewritten = -Infinity;
let pending = 0;
let listener = () => {};

/** @returns {Address} */
function read() {
  return { ...blank, ...Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([key]) => key in blank)) };
}

/** @param {Address} address */
function format(address) {
  return `#${new URLSearchParams(Object.entries(address).filter(([, value]) => value))}`.replaceAll("%2F", "/");
}

function rewrite() {
  clearTimeout(pending);
  [pending, rewritten] = [0, performance.now()];
  history.replaceState(null, "", format(current));
}

export function here() {
  return current;
}

/** @param {() => void} show Is called whenever the address has changed. */
export function onMove(show) {
  listener = show;
  addEventListener("popstate", () => {
    clearTimeout(pending);
    [pending, current] = [0, read()];
    show();
  });
}

/**
 * Goes somewhere that Back returns from.
 * @param {Partial<Address>} changes
 */
export function go(changes) {
  if (pending) rewrite();
  const next = { ...current, ...changes };
  if (format(next) !== format(current)) history.pushState(null, "", format(next));
  current = next;
  listener();
}

/**
 * Changes the address in place, as for each key that is pressed.
 * @param {Partial<Address>} changes
 */
export function adjust(changes) {
  current = { ...current, ...changes };
  if (performance.now() - rewritten > rewritePause) rewrite();
  else pending ||= setTimeout(rewrite, rewritePause);
  listener();
}

/**
 * @param {string} classes
 * @param {Partial<Address>} changes
 * @param {import("./dom.js").Child[]} children
 */
export function link(classes, changes, ...children) {
  const element = h(classes ? `a.${classes}` : "a", ...children);
  const aim = () => element.setAttribute("href", format({ ...current, ...changes }));
  aim();
  element.addEventListener("pointerdown", aim);
  element.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  });
  return element;
}

const wholeList = { filter: "", page: "", file: "" };

/** The changes that lead to each kind of view. */
export const to = {
  step: (/** @type {number} */ id) => ({ ...wholeList, view: "timeline", step: String(id) }),
  file: (/** @type {string} */ path, /** @type {string} */ at) => ({ view: "files", path, at: at === "now" ? "" : at, of: "", part: "" }),
  review: (/** @type {Partial<Address>} */ what) => ({ ...wholeList, view: "review", compare: "", from: "", to: "", route: "", against: "", ...what }),
  workspace: (/** @type {string} */ thread, /** @type {string} */ fork) => ({ ...blank, thread, fork }),
};
