// @ts-check
// One file's patch, as numbered lines.

import { languageOf, tokenize } from "./syntax.js";

/**
 * @import {Token} from "./syntax.js"
 * @typedef {{sign: string, text: string, before: number, after: number, tokens?: Token[], unended?: boolean}} Line
 * @typedef {{count: number, lines?: Line[]}} Gap The unchanged lines between hunks, if they are known.
 * @typedef {{hunks: Line[][], remarks: string[], version: string}} Patch
 */

/**
 * Reads the first file in a patch. Where a file became a directory, others follow it.
 * @param {string} text
 * @returns {Patch}
 */
export function parsePatch(text) {
  /** @type {Patch} */
  const patch = { hunks: [], remarks: [], version: "" };
  /** @type {Line[] | undefined} */
  let hunk;
  let [header, before, after] = ["", 0, 0];
  for (const line of text.split("\n")) {
    const sign = line[0];
    if (line.startsWith("diff --git ")) {
      if (header && line !== header) break;
      [header, hunk] = [line, undefined];
    } else if (sign === "@") {
      [before, after] = (/-(\d+)\S* \+(\d+)/.exec(line) ?? []).slice(1).map((start) => Math.max(1, Number(start)));
      patch.hunks.push((hunk = []));
    } else if (hunk && sign === "\\") {
      hunk[hunk.length - 1].unended = true;
    } else if (hunk && " +-".includes(sign)) {
      hunk.push({ sign, text: line.slice(1), before, after });
      if (sign !== "+") before++;
      if (sign !== "-") after++;
    } else if (/^(index|new|deleted) /.test(line)) {
      patch.version += line;
      if (/^new (file )?mode 100755/.test(line)) patch.remarks.push("It is now executable.");
      if (line === "new mode 100644") patch.remarks.push("It is no longer executable.");
      if (line.endsWith(" 120000")) patch.remarks.push(line.startsWith("deleted") ? "It was a symbolic link." : "It is a symbolic link.");
    }
  }
  return patch;
}

/**
 * Returns a patch's lines in colour, with a gap for each run that it leaves out.
 * @param {Patch} patch
 * @param {string} path
 * @param {string | undefined} original The whole file before the change. It is used only if the patch fits it.
 * @returns {(Line | Gap)[]}
 */
export function layOut({ hunks }, path, original) {
  const known = original?.replace(/\n$/, "").split("\n");
  const fits = hunks.every((hunk) => hunk.every((line) => line.sign === "+" || known?.[line.before - 1] === line.text));
  const whole = fits ? known : undefined;
  /** @type {(Line | Gap)[]} */
  const items = [];
  let [before, after] = [1, 1];
  const skipTo = (/** @type {number} */ end) => {
    const lines = whole?.slice(before - 1, end - 1).map((text, i) => ({ sign: " ", text, before: before + i, after: after + i }));
    if (end > before) items.push({ count: end - before, lines });
  };
  for (const hunk of hunks) {
    skipTo(hunk[0].before);
    for (const line of hunk) items.push(line);
    const last = hunk[hunk.length - 1];
    [before, after] = [Math.max(before, last.before + Number(last.sign !== "+")), last.after + Number(last.sign !== "-")];
  }
  if (whole && original) skipTo(whole.length + 1);
  colour(items.flatMap((item) => ("sign" in item ? [item] : (item.lines ?? []))), path);
  return items;
}

/**
 * Colours each side as one text, so that a string or a comment may span lines.
 * @param {Line[]} lines
 * @param {string} path
 */
function colour(lines, path) {
  // Line ends are spelled out only where they are mixed.
  if (lines.every((line) => line.text.endsWith("\r") || line.unended)) {
    for (const line of lines) line.text = line.text.replace(/\r$/, "");
  }
  const language = languageOf(path, lines[0]?.text);
  for (const other of ["+", "-"]) {
    const side = lines.filter((line) => line.sign !== other);
    tokenize(side.map((line) => line.text), language).forEach((tokens, i) => (side[i].tokens = tokens));
  }
}
