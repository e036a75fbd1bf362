// @ts-check
// What is in a file: a picture, Markdown, or text a part at a time.

import { go } from "./address.js";
import { hasStatus, request } from "./api.js";
import { h, size, update, visible } from "./dom.js";
import { fingerprint, isPicture, picture } from "./picture.js";
import { codeBlock, languageOf, paint, tokenize } from "./syntax.js";
import { Pager } from "./widgets.js";

/** @typedef {{tag?: string, text?: string, start?: number, language?: string, align?: string, children?: Piece[]}} Piece */

const partSize = 256 << 10;
/** How far past its size a part may run, to end with a whole line. */
const slack = 4096;
const numberedLimit = 10_000;

/**
 * Returns some bytes of a file, and its whole length.
 * @param {string} url
 * @param {number} start
 * @param {number} end
 */
async function readRange(url, start, end) {
  try {
    const response = await request(url, { headers: { Range: `bytes=${start}-${end - 1}` } });
    const bytes = new Uint8Array(await response.arrayBuffer());
    return { bytes, length: Number(response.headers.get("Content-Range")?.split("/")[1] ?? bytes.length) };
  } catch (error) {
    if (hasStatus(error, 416)) return { bytes: new Uint8Array(), length: 0 };
    throw error;
  }
}

/**
 * Returns where a line begins soon after an offset, or else a character.
 * @param {Uint8Array} bytes
 * @param {number} offset
 * @param {string} encoding
 */
function boundary(bytes, offset, encoding) {
  if (encoding !== "utf-8") return offset;
  const ahead = bytes.subarray(offset, offset + slack);
  return offset + (ahead.indexOf(10) + 1 || Math.max(0, ahead.findIndex((byte) => byte >> 6 !== 2)));
}

export class Preview {
  /** @type {Pager} */
  pager = new Pager((page) => go({ part: page === this.pager.pages - 1 ? "last" : page ? String(page + 1) : "" }));
  body = h("div");
  element = h("div.preview", this.pager.element, this.body);
  /** @type {string | undefined} */
  text;

  /**
   * @param {string} url The address of the file's bytes.
   * @param {string} path
   * @param {string} part A number from one, or "last", which follows a file that grows.
   */
  constructor(url, path, part) {
    this.url = url;
    this.path = path;
    this.part = part;
    this.pager.buttons.forEach((element, i) => (element.id = `part-${i}`));
  }

  async refresh() {
    if (!isPicture(this.path)) return this.showText();
    const { digest, length } = await fingerprint(this.url);
    update(this.body, digest, () => [picture(this.url, visible(this.path.split("/").at(-1) ?? ""), digest, length)]);
  }

  async showText() {
    const head = await readRange(this.url, 0, 8000);
    const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[head.bytes.slice(0, 2).join()] ?? "utf-8";
    const isBinary = encoding === "utf-8" && head.bytes.includes(0);
    const wanted = this.part === "last" ? Infinity : Number(this.part) - 1;
    const [start] = this.pager.set(wanted, partSize, isBinary ? 0 : head.length, (from, to) => `${size(from)} to ${size(to)} of ${size(head.length)}`);
    if (isBinary || !head.length) {
      this.text = undefined;
      return update(this.body, head.length, () => [h("p.faint", isBinary ? `A binary file of ${size(head.length)}.` : "An empty file.")]);
    }
    const { bytes } = head.length === head.bytes.length ? head : await readRange(this.url, start, start + partSize + slack);
    const own = bytes.subarray(start && boundary(bytes, 0, encoding), boundary(bytes, partSize, encoding));
    const text = new TextDecoder(encoding).decode(own).replaceAll("\r\n", "\n");
    if (text === this.text) return;
    const source = sourceOf(text, this.path, start === 0);
    const isDocument = /\.(md|markdown)$/i.test(this.path) && this.pager.pages === 1;
    const outline = isDocument && (await (await request("markdown", { method: "POST", body: text })).json());
    const open = !!this.body.querySelector("details[open]");
    this.text = text;
    update(this.body, text, () => (outline ? [render(outline), Object.assign(h("details", h("summary", "Source"), source), { open })] : [source]));
  }
}

/**
 * @param {string} text
 * @param {string} path
 * @param {boolean} isStart Whether its lines' numbers are known.
 */
function sourceOf(text, path, isStart) {
  const lines = text.replace(/\n$/, "").split("\n");
  if (!isStart || lines.length > numberedLimit) return h("pre", visible(text));
  return h("pre.source", ...tokenize(lines, languageOf(path, lines[0])).map((tokens) => h("div", paint(tokens))));
}

/**
 * @param {Piece} piece
 * @returns {HTMLElement}
 */
function render({ tag = "span", text = "", start, language = "", align = "", children = [] }) {
  if (tag === "pre") return codeBlock(text.replace(/\n$/, ""), language);
  const element = h(tag, visible(text));
  if (start !== undefined) element.setAttribute("start", String(start));
  element.style.textAlign = align;
  for (const child of children) element.append(render(child));
  return element;
}
