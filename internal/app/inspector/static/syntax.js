// @ts-check
// Syntax colours, by highlight.js.

import { h, visible } from "./dom.js";
import hljs from "./lib/highlight.js/es/highlight.min.js";
import dockerfile from "./lib/highlight.js/es/languages/dockerfile.min.js";

/**
 * @typedef {{text: string, scope: string}} Token
 * @typedef {[start: number, end: number]} Span
 */

hljs.registerLanguage("dockerfile", dockerfile);

// Beyond these, colouring would hold up the page.
const textLimit = 150_000;
const lineLimit = 2000;

/** @type {Record<string, string>} */
const entities = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/**
 * Guesses a language from a file's name, or else from its first line.
 * @param {string} path
 * @param {string} [firstLine]
 */
export function languageOf(path, firstLine = "") {
  const ending = /(?:\.([^./]+)|\/(dockerfile|makefile))$/i.exec(path)?.slice(1).find(Boolean);
  const interpreter = /^#!\S*\/(?:env +)?([a-z]+)/.exec(firstLine)?.[1].replace("node", "js");
  return [ending, interpreter].find((name) => name && hljs.getLanguage(name)) ?? "";
}

/**
 * Returns each line's tokens.
 * @param {string[]} lines
 * @param {string} language
 * @returns {Token[][]}
 */
export function tokenize(lines, language) {
  const plain = () => lines.map((text) => [{ text, scope: "" }]);
  const code = lines.join("\n");
  if (!code || !hljs.getLanguage(language) || code.length > textLimit || lines.some((line) => line.length > lineLimit)) return plain();
  /** @type {Token[][]} */
  const tokens = [[]];
  const scopes = [""];
  // The library answers in spans and escaped text. That is taken apart here, and never given to the browser.
  for (const [piece] of hljs.highlight(code, { language, ignoreIllegals: true }).value.matchAll(/<[^>]*>|\n|[^<\n]+/g)) {
    if (piece === "\n") tokens.push([]);
    else if (piece === "</span>") scopes.pop();
    else if (piece[0] === "<") scopes.push(/"hljs-([\w-]+)/.exec(piece)?.[1] ?? "");
    else tokens[tokens.length - 1].push({ text: piece.replace(/&[^;]+;/g, (entity) => entities[entity]), scope: scopes.at(-1) ?? "" });
  }
  const isFaithful = lines.every((line, i) => tokens[i]?.map((token) => token.text).join("") === line);
  return isFaithful ? tokens : plain();
}

/**
 * Returns a line in colour, with some spans of it marked.
 * @param {Token[]} tokens
 * @param {Span[]} [marks] In order.
 */
export function paint(tokens, marks = []) {
  const line = document.createDocumentFragment();
  const edges = marks.flat();
  let [at, passed] = [0, 0];
  for (let { text, scope } of tokens) {
    while (text) {
      while (edges[passed] <= at) passed++;
      const piece = text.slice(0, (edges[passed] ?? Infinity) - at);
      const tag = (passed % 2 ? "mark" : "span") + (scope && `.syntax-${scope}`);
      line.append(tag === "span" ? visible(piece) : h(tag, visible(piece)));
      [text, at] = [text.slice(piece.length), at + piece.length];
    }
  }
  return line;
}

/**
 * @param {string} text
 * @param {string} language
 */
export function codeBlock(text, language) {
  const block = h("pre");
  tokenize(text.split("\n"), language).forEach((tokens, i) => block.append(i ? "\n" : "", paint(tokens)));
  return block;
}
