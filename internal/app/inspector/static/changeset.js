// @ts-check
// The files of a comparison, a page at a time, with what git ignores folded at the end.

import { adjust, go, here } from "./address.js";
import { request } from "./api.js";
import { button, byId, counted, fill, h, input, pathText, problem, update } from "./dom.js";
import { FileCard, lineCounts } from "./file-card.js";
import { Pager } from "./widgets.js";

/**
 * @import {Comparison} from "./comparison.js"
 * @import {CardOptions} from "./file-card.js"
 * @import {FileStat} from "./model.js"
 */

const filesPerPage = 100;

const isSplit = () => (here().layout || localStorage.layout) === "split";

/** A list of cards. A card outlasts a refresh, so that its reader is not disturbed. */
export class CardList {
  /** @type {FileStat[]} */
  files = [];
  /** @type {Map<string, FileCard>} */
  cards = new Map();
  element = h("div.cards");
  observer = new IntersectionObserver((entries) => this.notice(entries), { root: byId("detail"), rootMargin: "600px" });

  /**
   * @param {Comparison} comparison
   * @param {CardOptions} options
   */
  constructor(comparison, options) {
    this.comparison = comparison;
    this.options = options;
  }

  /**
   * @param {string | undefined} path
   * @param {boolean} all Whether to list git's own files, and those that it ignores, one by one.
   * @returns {Promise<FileStat[]>}
   */
  async stat(path, all) {
    /** @type {{files: FileStat[]}} */
    const { files } = await (await request(this.comparison.diff({ path, all, stat: true, binary: "brief" }))).json();
    // A directory's own files stay together, before those of its subdirectories.
    const key = (/** @type {FileStat} */ file) => file.path.replace(/\/(?=[^/]*$)/, "\0").replaceAll("/", "\x01");
    return files.sort((a, b) => (key(a) < key(b) ? -1 : 1));
  }

  /** @param {FileStat[]} files */
  show(files) {
    const old = this.cards;
    this.files = files;
    this.cards = new Map(files.map((file) => [file.path, old.get(file.path) ?? new FileCard(this.comparison, file, this.options)]));
    for (const [path, card] of old) if (!this.cards.has(path)) this.observer.unobserve(card.element);
    for (const file of files) this.cards.get(file.path)?.describe(file);
    for (const card of this.cards.values()) {
      card.setLayout(isSplit());
      this.observer.observe(card.element);
    }
    fill(this.element, ...[...this.cards.values()].map((card) => card.element));
  }

  /** @param {IntersectionObserverEntry[]} entries */
  notice(entries) {
    const near = new Map(entries.map((entry) => [entry.target, entry.isIntersecting]));
    for (const card of this.cards.values()) {
      card.near = near.get(card.element) ?? card.near;
      if (near.has(card.element)) void card.load();
    }
  }

  /** Has each card look again, now or when it comes near. */
  async reload() {
    for (const card of this.cards.values()) card.stale = true;
    for (const card of this.cards.values()) await card.load();
  }
}

/** The files below one path that are only counted, until someone opens the fold. */
class Fold {
  /** @type {FileStat[]} */
  files = [];
  count = h("span.faint");
  failure = h("div");
  pager = new Pager((page) => this.draw(page));

  /**
   * @param {Comparison} comparison
   * @param {FileStat} sum
   * @param {CardOptions} options
   */
  constructor(comparison, sum, options) {
    this.path = sum.path;
    this.list = new CardList(comparison, { ...options, viewed: undefined });
    const summary = h("summary", options.chooser?.(sum), pathText(sum.path), this.count);
    this.element = /** @type {HTMLDetailsElement} */ (h("details.folded", summary, this.failure, this.pager.element, this.list.element));
    this.element.addEventListener("toggle", () => this.refresh().then(() => fill(this.failure), (error) => fill(this.failure, problem(error))));
  }

  async refresh() {
    if (!this.element.open) return;
    this.files = await this.list.stat(this.path, true);
    this.draw(this.pager.page);
    await this.list.reload();
  }

  /** @param {number} page */
  draw(page) {
    this.list.show(this.files.slice(...this.pager.set(page, filesPerPage, this.files.length)));
  }
}

export class Changeset {
  /** @type {FileStat[]} */
  files = [];
  /** @type {Map<string, Fold>} */
  folds = new Map();
  /** The file that was last scrolled to. */
  revealed = "";
  /** Is called after each drawing. */
  onDraw = () => {};
  totals = h("span.totals");
  filter = input({ type: "search", placeholder: "Filter files", ariaLabel: "Filter files" });
  layouts = ["unified", "split"].map((layout) => button("", () => setLayout(layout), layout === "split" ? "Side by side" : "Unified"));
  pagers = [0, 1].map(() => new Pager((page) => this.turn(page)));
  toolbar = h("div.bar.toolbar", this.totals, this.filter, h("span.segments", ...this.layouts));
  foldList = h("div");
  keys = { n: () => this.advance(1), p: () => this.advance(-1), s: () => setLayout(isSplit() ? "unified" : "split") };

  /**
   * @param {Comparison} comparison
   * @param {CardOptions} options
   */
  constructor(comparison, options) {
    this.list = new CardList(comparison, options);
    this.element = h("div", this.toolbar, this.pagers[0].element, this.list.element, this.pagers[1].element, this.foldList);
    this.toolbar.hidden = true;
    this.filter.addEventListener("input", () => adjust({ filter: this.filter.value, page: "", file: "" }));
  }

  async refresh() {
    this.files = await this.list.stat(this.list.comparison.root, false);
    this.draw();
    await this.list.reload();
    for (const fold of this.folds.values()) await fold.refresh();
  }

  /** @param {boolean} folded */
  matching(folded) {
    const text = here().filter.trim().toLowerCase();
    return this.files.filter((file) => file.count > 0 === folded && file.path.toLowerCase().includes(text));
  }

  draw() {
    const { file, page, filter } = here();
    const files = this.matching(false);
    const index = files.findIndex(({ path }) => path === file);
    const [bounds] = this.pagers.map((pager) => pager.set(index < 0 ? Number(page) - 1 : Math.floor(index / filesPerPage), filesPerPage, files.length));
    this.list.show(files.slice(...bounds));
    this.drawFolds();
    const sum = (/** @type {"added" | "removed"} */ key) => files.reduce((total, file) => total + file[key], 0);
    const lines = { added: sum("added"), removed: sum("removed") };
    update(this.totals, [files.length, lines], () => [h("b", counted(files.length, "file")), lineCounts(lines)]);
    if (this.filter.value !== filter) this.filter.value = filter;
    this.filter.hidden = this.files.length < 2 && !filter;
    this.toolbar.hidden = !this.files.length;
    this.layouts.forEach((element, i) => (element.ariaPressed = String(i === Number(isSplit()))));
    this.onDraw();
  }

  drawFolds() {
    const [old, { comparison, options }] = [this.folds, this.list];
    this.folds = new Map();
    for (const sum of this.matching(true)) {
      const fold = old.get(sum.path) ?? new Fold(comparison, sum, options);
      fold.count.textContent = `${counted(sum.count, "file")} ${sum.git ? "of git's own" : "that git ignores"}`;
      fold.draw(fold.pager.page);
      this.folds.set(sum.path, fold);
    }
    fill(this.foldList, ...[...this.folds.values()].map((fold) => fold.element));
  }

  /** Follows the address. */
  move() {
    this.draw();
    const { file } = here();
    if (file !== this.revealed) this.reveal(file);
  }

  /** @param {string} path */
  reveal(path) {
    this.revealed = path;
    (this.list.cards.get(path) ?? this.folds.get(path))?.element.scrollIntoView();
  }

  /** @param {number} page */
  turn(page) {
    go({ page: page ? String(page + 1) : "", file: "" });
    if (this.toolbar.getBoundingClientRect().top < 0) this.toolbar.scrollIntoView();
  }

  /** @param {number} by */
  advance(by) {
    const files = this.matching(false);
    const index = files.findIndex(({ path }) => path === here().file);
    const next = index < 0 ? this.list.files[0] : files[index + by];
    if (next) adjust({ file: next.path });
  }
}

/** @param {string} layout */
function setLayout(layout) {
  localStorage.layout = layout;
  adjust({ layout });
}
