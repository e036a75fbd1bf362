// @ts-check
// The words in which two lines differ, by jsdiff.

import { diffArrays } from "./lib/jsdiff/libesm/diff/array.js";

/** @import {Span} from "./syntax.js" */

const lineLimit = 2000;
/** Lines that share less than this are different lines, and marks would only be noise. */
const leastShared = 0.3;

/** @param {string} line */
const wordsOf = (line) => line.match(/[\p{L}\p{N}\p{M}_]+|\s+|./gsu) ?? [];

/**
 * Returns the spans to mark in each of two lines.
 * @param {string} before
 * @param {string} after
 * @returns {[Span[], Span[]]}
 */
export function changedWords(before, after) {
  if (Math.max(before.length, after.length) > lineLimit) return [[], []];
  /** @type {[Span[], Span[]]} */
  const marks = [[], []];
  const at = [0, 0];
  let shared = 0;
  for (const { value, added, removed } of diffArrays(wordsOf(before), wordsOf(after), { maxEditLength: 100 }) ?? []) {
    const text = value.join("");
    if (added || removed) marks[Number(added)].push([at[Number(added)], at[Number(added)] + text.length]);
    else shared += text.trim().length;
    if (!added) at[0] += text.length;
    if (!removed) at[1] += text.length;
  }
  return shared >= leastShared * Math.min(before.trim().length, after.trim().length) ? marks : [[], []];
}
