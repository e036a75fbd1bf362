// @ts-check
// The things that can be compared, behind one interface.

import { to } from "./address.js";
import { Workspace } from "./api.js";

/**
 * @import {Address} from "./address.js"
 * @import {Query} from "./api.js"
 * @typedef {object} Comparison
 * @property {(query: Query) => string} diff The address of its patch, or of that in numbers.
 * @property {(path: string) => string} before The address of a file's bytes on the left.
 * @property {(path: string) => string} after And on the right.
 * @property {(path: string, deleted: boolean) => Partial<Address>} open Where to read the whole file.
 * @property {string} [root] The path to compare, unless it is all.
 */

/**
 * @param {Workspace} w
 * @param {string} from
 * @param {string} until
 * @returns {Comparison}
 */
export function ofPoints(w, from, until) {
  return {
    diff: (query) => w.url("v1/history/diff", { from, to: until, ...query }),
    before: (path) => w.content(path, from),
    after: (path) => w.content(path, until),
    open: (path, deleted) => to.file(path, deleted ? from : until),
  };
}

/**
 * @param {Workspace} w
 * @param {number} step
 * @returns {Comparison}
 */
export function ofStep(w, step) {
  return { ...ofPoints(w, `${step}^`, String(step)), diff: (query) => w.url("v1/history/diff", { step, ...query }) };
}

/**
 * What is on the right of each comparison that ends in the present.
 * @param {Workspace} w
 */
function present(w) {
  return { after: (/** @type {string} */ path) => w.content(path, "now"), open: (/** @type {string} */ path) => to.file(path, "now") };
}

/**
 * An overlay's pending changes, against its real directory.
 * @param {Workspace} w
 * @param {string} root
 * @returns {Comparison}
 */
export function ofPending(w, root) {
  return { ...present(w), root, diff: (query) => w.url("v1/overlay/diff", query), before: (path) => w.url("v1/overlay/original", { path }) };
}

/**
 * @param {Workspace} fork
 * @param {string} against "start", "parent" or another fork's name.
 * @returns {Comparison}
 */
export function ofFork(fork, against) {
  const [parent, route] = [fork.parent, `v1/forks/${encodeURIComponent(fork.forkName)}`];
  const other = against === "parent" ? parent : parent.child(against);
  return {
    ...present(fork),
    diff: (query) => parent.url(`${route}/diff`, { against, ...query }),
    before: (path) => (against === "start" ? parent.url(`${route}/original`, { path }) : other.content(path, "now")),
  };
}

/**
 * Two runs in one project.
 * @param {Workspace} run
 * @param {string} against The other's name, which may be empty.
 * @returns {Comparison}
 */
export function ofRuns(run, against) {
  const other = new Workspace(run.origin, "", against);
  return { ...present(run), diff: (query) => run.url("runs/diff", { against, ...query }), before: (path) => other.content(path, "now") };
}
