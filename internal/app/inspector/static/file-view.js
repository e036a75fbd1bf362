// @ts-check
// One file: its versions, and a preview of one of them.

import { address, get, opening } from "./api.js";
import { diffView } from "./diff.js";
import { button, h, problem, size, visible } from "./dom.js";
import { actor, clock } from "./steps.js";

/**
 * @import {Change, Step} from "./api.js"
 * @import {Places} from "./main.js"
 * @typedef {{tag?: string, text?: string, children?: Piece[]}} Piece
 */

const textLimit = 256 << 10;

/**
 * @param {string} path
 * @param {string} at A step's number, that and "^", or "now".
 * @param {Places} go
 */
export async function fileView(path, at, go) {
  /** @type {{versions: {step: Step, change: Change}[], more: boolean}} */
  const { versions, more } = await get("v1/history/versions", { path, limit: 200 });
  const choice = (/** @type {string} */ point, /** @type {string} */ name, /** @type {string} */ label) =>
    Object.assign(button("", () => go.file(name, point), label), { id: `version-${point}`, ariaPressed: String(point === at) });
  const id = Number(at);
  return [
    h("div.bar", h("h2", visible(path)), id > 0 && button("", () => go.step(id), `Show step ${id}`)),
    h("h3", more ? "Latest versions" : "Versions"),
    h(
      "div.versions",
      choice("now", path, "now"),
      ...versions.map(({ step, change }) => choice(String(step.id), path, `${step.id} · ${change.op} by ${actor(step)} · ${clock(step)}`)),
    ),
    h("h3", at === "now" ? "Now" : id > 0 ? `After step ${id}` : `Before step ${parseInt(at)}`),
    await preview(nameAt(path, at, versions), at).catch(problem),
    ...(id > 0 ? [h("h3", `What step ${id} did to it`), await diffView({ step: id, path: nameAt(path, at, versions) }).catch(problem)] : []),
  ];
}

/**
 * Follows a file back through the moves that came after a point.
 * @param {string} path
 * @param {string} at
 * @param {{step: Step, change: Change}[]} versions Newest first.
 */
function nameAt(path, at, versions) {
  for (const { step, change } of versions) {
    if (step.id > parseInt(at) && change.to && `${path}/`.startsWith(`${change.to}/`)) {
      path = change.path + path.slice(change.to.length);
    }
  }
  return path;
}

/**
 * @param {string} path
 * @param {string} at
 */
async function preview(path, at) {
  const { bytes, cut } = await opening("v1/history/content", { path, at }, textLimit);
  if (/\.(png|jpe?g|gif|webp|avif|bmp|ico|svg)$/i.test(path)) {
    // As an image, an SVG runs no script and loads nothing.
    return Object.assign(h("img"), { src: address("preview/image", { path, at }), alt: visible(path) });
  }
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  if (encoding === "utf-8" && bytes.includes(0)) return h("p.faint", `A binary file of ${cut ? "over " : ""}${size(bytes.length)}.`);
  const text = visible(new TextDecoder(encoding).decode(bytes).replaceAll("\r\n", "\n"));
  const source = h("pre", text || h("span.faint", "empty"), cut && h("span.faint", `\n… only the first ${size(textLimit)} is shown`));
  if (!/\.(md|markdown)$/i.test(path) || encoding !== "utf-8" || cut) return source;
  return h("div", render(await get("preview/markdown", { path, at })), h("details", h("summary", "Source"), source));
}

/**
 * @param {Piece} piece
 * @returns {HTMLElement}
 */
function render({ tag = "span", text = "", children = [] }) {
  const element = h(tag, visible(text));
  for (const child of children) element.append(render(child));
  return element;
}
