// @ts-check
// A patch, in colour.

import { opening } from "./api.js";
import { h, visible } from "./dom.js";

const byteLimit = 512 << 10;
const lineLimit = 5000;

/** @param {import("./api.js").Query} query */
export async function diffView(query) {
  const { bytes, cut } = await opening("v1/history/diff", { ...query, binary: "brief" }, byteLimit);
  const lines = new TextDecoder().decode(bytes).split("\n").slice(0, -1);
  if (!lines.length) return h("p.faint", "No file's content or mode differs.");
  const view = h("pre.diff");
  let inHunk = false;
  for (const line of lines.slice(0, lineLimit).map(visible)) {
    if (line.startsWith("diff --git ")) {
      inHunk = false;
      view.append(h("div.file", line.slice(11).replace(/^a(\/.*) b\1$/, "$1")));
    } else if (line.startsWith("@@")) {
      inHunk = true;
      view.append(h("div.hunk", line));
    } else if (inHunk) {
      view.append(h({ "+": "div.plus", "-": "div.minus" }[line[0]] ?? "div", line));
    } else if (!/^(index|---|\+\+\+) /.test(line)) {
      view.append(h("div.hunk", line));
    }
  }
  if (cut || lines.length > lineLimit) view.append(h("div.file", "This is only the start. deepmount diff prints all of it."));
  return view;
}
