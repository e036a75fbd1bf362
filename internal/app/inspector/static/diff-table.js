// @ts-check
// A file's changes, side by side or in one column.

import { button, counted, fill, h, number, visible } from "./dom.js";
import { paint } from "./syntax.js";
import { Pager } from "./widgets.js";
import { changedWords } from "./words.js";

/**
 * @import {Gap, Line} from "./patch.js"
 * @typedef {{line: Line, partner?: Line}} Cell A line, and the one that it replaces or is replaced by.
 * @typedef {Gap | (Cell | undefined)[]} Row
 */

const rowsPerPage = 1000;
const lineLimit = 5000;
/** How many lines a gap gives up at each end, for one click. */
const unfolded = 40;

export class DiffTable {
  /** @type {(Line | Gap)[]} */
  items = [];
  split = false;
  body = h("div");
  pager = new Pager((page) => this.draw(page));
  element = Object.assign(h("div", this.pager.element, this.body), { tabIndex: -1 });

  /**
   * @param {(Line | Gap)[]} items
   * @param {boolean} split
   */
  show(items, split) {
    [this.items, this.split] = [items, split];
    this.draw(this.pager.page);
  }

  /** @param {number} page */
  draw(page) {
    const rows = rowsOf(this.items, this.split);
    const shown = rows.slice(...this.pager.set(page, rowsPerPage, rows.length));
    const columns = (this.split ? ["col.number", "col", "col.number", "col"] : ["col.number", "col.number", "col"]).map((tag) => h(tag));
    const drawRow = (/** @type {Row} */ row) => (Array.isArray(row) ? this.lineRow(row) : this.gapRow(row, columns.length));
    fill(this.body, h(this.split ? "table.diff.split" : "table.diff", h("colgroup", ...columns), h("tbody", ...shown.map(drawRow))));
  }

  /** @param {(Cell | undefined)[]} cells */
  lineRow([left, right]) {
    if (this.split) return h("tr", numberCell(left, "before"), codeCell(left), numberCell(right, "after"), codeCell(right));
    return h("tr", numberCell(left, "before"), numberCell(left, "after"), codeCell(left));
  }

  /**
   * @param {Gap} gap
   * @param {number} colSpan
   */
  gapRow(gap, colSpan) {
    const { lines, count } = gap;
    const label = counted(count, "unchanged line");
    const unfold = (/** @type {Line[]} */ lines) => {
      const inner = lines.slice(unfolded, -unfolded);
      const shown = inner.length ? [...lines.slice(0, unfolded), { count: inner.length, lines: inner }, ...lines.slice(-unfolded)] : lines;
      this.items.splice(this.items.indexOf(gap), 1, ...shown);
      this.draw(this.pager.page);
    };
    return h("tr.gap", Object.assign(h("td", lines ? button("link", () => unfold(lines), `↕ ${label}`) : label), { colSpan }));
  }
}

/**
 * @param {(Line | Gap)[]} items
 * @param {boolean} split
 */
function rowsOf(items, split) {
  /** @type {Row[]} */
  const rows = [];
  let at = 0;
  const take = (/** @type {string} */ sign) => {
    const start = at;
    while (/** @type {Line | undefined} */ (items[at])?.sign === sign) at++;
    return /** @type {Line[]} */ (items.slice(start, at));
  };
  while (at < items.length) {
    const item = items[at];
    if (!("sign" in item) || item.sign === " ") {
      rows.push("sign" in item ? [{ line: item }, { line: item }] : item);
      at++;
      continue;
    }
    const [removed, added] = [take("-"), take("+")];
    const [left, right] = [removed.map((line, i) => ({ line, partner: added[i] })), added.map((line, i) => ({ line, partner: removed[i] }))];
    if (split) for (let i = 0; i < Math.max(left.length, right.length); i++) rows.push([left[i], right[i]]);
    else for (const cell of left.concat(right)) rows.push([cell]);
  }
  return rows;
}

/** @param {Cell | undefined} cell */
function classOf(cell) {
  return cell ? ({ "+": ".plus", "-": ".minus" }[cell.line.sign] ?? "") : ".absent";
}

/**
 * The number is drawn by the style sheet, so that it is not copied with the text.
 * @param {Cell | undefined} cell
 * @param {"before" | "after"} side
 */
function numberCell(cell, side) {
  const element = h(`td.number${classOf(cell)}`);
  if (cell && cell.line.sign !== (side === "before" ? "+" : "-")) element.dataset.number = String(cell.line[side]);
  return element;
}

/** @param {Cell | undefined} cell */
function codeCell(cell) {
  const element = h(`td.code${classOf(cell)}`);
  if (!cell) return element;
  const { line, partner } = cell;
  const marks = partner && (line.sign === "-" ? changedWords(line.text, partner.text)[0] : changedWords(partner.text, line.text)[1]);
  const ending = line.unended && h("small.unended", "no newline at the end");
  if (line.text.length <= lineLimit) fill(element, h("span", paint(line.tokens ?? [], marks)), ending);
  else {
    const rest = button("link", () => fill(element, visible(line.text), ending), ` … ${number(line.text.length - lineLimit)} more characters`);
    fill(element, visible(line.text.slice(0, lineLimit)), rest);
  }
  return element;
}
