// @ts-check
// How steps and their changes are put into words.

import { counted, h, visible } from "./dom.js";

/** @import {Change, Step} from "./api.js" */

/** @param {Step} step */
export function actor(step) {
  if (step.kind === "external") return "behind the mount";
  return visible(step.tool ?? step.process?.name ?? step.kind);
}

/** @param {Step} step */
export function subject(step) {
  const path = step.paths?.[0] ?? step.changes?.[0]?.path ?? step.denied?.[0]?.path;
  return visible(step.command ?? step.name ?? (step.undoes ? `step ${step.undoes}` : (path ?? "")));
}

/** @param {Step} step */
export function verdict(step) {
  if (step.running) return h("span.faint", "running");
  if (step.undone_by) return h("span.faint", "undone");
  if (step.denied?.length) return h("span.failed", "denied");
  if (step.exit_code) return h("span.failed", `exit ${step.exit_code}`);
  if (step.failed) return h("span.failed", "failed");
  return h("span.faint", step.change_count > 0 && counted(step.change_count, "change"));
}

/** @param {Step} step */
export function clock(step) {
  return new Date(step.time).toLocaleTimeString([], { hour12: false });
}

/**
 * @param {Change[]} changes
 * @param {(path: string, change: Change) => Node} showPath
 */
export function changeList(changes, showPath) {
  const item = (/** @type {Change} */ change) =>
    h(
      "li",
      h(`span.op.${change.op}`, change.op),
      change.to && h("span.path", `${visible(change.path)} → `),
      showPath(change.to ?? change.path, change),
      change.lost && h("span.failed", ` cannot be restored: ${change.lost}`),
    );
  return h("ul.changes", ...changes.map(item));
}
