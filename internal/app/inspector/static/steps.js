// @ts-check
// How steps, points and changes are put into words.

import { counted, h, pathText, visible } from "./dom.js";

/** @import {Change, Step} from "./model.js" */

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
  if (step.running) return h("span.modified", "running");
  if (step.undone_by) return h("span.faint", "undone");
  if (step.denied?.length) return h("span.failed", "denied");
  if (step.exit_code) return h("span.failed", `exit ${step.exit_code}`);
  if (step.failed) return h("span.failed", "failed");
  return h("span.faint", step.change_count > 0 && counted(step.change_count, "change"));
}

/** @param {Step} step */
export function clock(step) {
  return new Date(step.time).toLocaleTimeString([], { hourCycle: "h23" });
}

/**
 * Returns the words for a point, such as "after step 4".
 * @param {string} point
 */
export function when(point) {
  const [, id, before] = /^(\d+)(\^?)$/.exec(point) ?? [];
  if (id) return `${before ? "before" : "after"} step ${id}`;
  return point === "now" ? "now" : `at checkpoint ${visible(point)}`;
}

/** @param {string} text */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * @param {Change} change
 * @param {(path: string) => Node} [showFile]
 */
export function changeLine(change, showFile = pathText) {
  const path = change.to ?? change.path;
  return [
    h(`span.op.${change.op}`, change.op),
    change.to && pathText(`${change.path} → `),
    change.type === "dir" ? pathText(`${path.replace(/\/$/, "")}/`) : showFile(path),
    change.lost && h("span.failed", ` cannot be restored: ${visible(change.lost)}`),
  ];
}
