// @ts-check
// One changed file. Its patch is fetched when it comes near the screen.

import { link } from "./address.js";
import { opening } from "./api.js";
import { DiffTable } from "./diff-table.js";
import { button, fill, h, input, messageOf, number, pathText, problem, update, visible } from "./dom.js";
import { layOut, parsePatch } from "./patch.js";
import { isPicture, picture } from "./picture.js";

/**
 * @import {Comparison} from "./comparison.js"
 * @import {Child} from "./dom.js"
 * @import {FileStat} from "./model.js"
 * @typedef {object} CardOptions
 * @property {(file: FileStat) => Child} [chooser] A control before the name.
 * @property {(file: FileStat) => Child[]} [actions]
 * @property {{get(path: string): string | undefined, set(path: string, version?: string): void}} [viewed] The version of each file that has been read.
 */

/** A larger patch is loaded only on request, and a larger file gives no lines around the hunks. */
const byteLimit = 1 << 20;

/** @param {{added: number, removed: number}} file */
export function lineCounts({ added, removed }) {
  return h("span.counts", added > 0 && h("span.added", `+${number(added)}`), removed > 0 && h("span.deleted", `−${number(removed)}`));
}

export class FileCard {
  near = false;
  stale = true;
  limit = byteLimit;
  split = false;
  /** @type {string | undefined} The patch that is shown. */
  text;
  version = "";
  queue = Promise.resolve();
  table = new DiffTable();
  facts = h("span.bar");
  note = h("div");
  body = h("div.body");
  folder = button("fold", () => this.fold(!this.body.hidden));
  viewed = input({ type: "checkbox", disabled: true });

  /**
   * @param {Comparison} comparison
   * @param {FileStat} file
   * @param {CardOptions} options
   */
  constructor(comparison, file, options) {
    this.comparison = comparison;
    this.file = file;
    this.options = options;
    const name = link("name", comparison.open(file.path, file.kind === "deleted"), pathText(file.path));
    const viewed = options.viewed && h("label", this.viewed, "Viewed");
    const head = h("div.head", this.folder, options.chooser?.(file), name, this.facts, ...(options.actions?.(file) ?? []), viewed);
    this.element = h("section.card", head, this.note, this.body);
    // Room for what is to come keeps the files further down from loading too.
    this.body.style.minHeight = `${Math.min(file.added + file.removed + 4, 60) * 20}px`;
    this.folder.ariaLabel = `Fold ${visible(file.path)}`;
    this.viewed.checked = options.viewed?.get(file.path) !== undefined;
    this.viewed.addEventListener("change", () => this.mark(this.viewed.checked));
    this.fold(this.viewed.checked);
    this.describe(file);
  }

  /** @param {FileStat} file */
  describe(file) {
    this.file = file;
    update(this.facts, file, () => [file.kind !== "modified" && h(`span.tag.${file.kind}`, file.kind), lineCounts(file)]);
    update(this.note, file.note, () => [file.note && h("p.warning", visible(file.note))]);
  }

  /** @param {boolean} folded */
  fold(folded) {
    const wasAbove = this.element?.getBoundingClientRect().top < 0;
    this.body.hidden = folded;
    this.folder.ariaExpanded = String(!folded);
    if (folded && wasAbove) this.element.scrollIntoView();
  }

  /** @param {boolean} viewed */
  mark(viewed) {
    this.viewed.checked = viewed;
    this.options.viewed?.set(this.file.path, viewed ? this.version : undefined);
    this.fold(viewed);
  }

  /** @param {boolean} split */
  setLayout(split) {
    if (split === this.split) return;
    this.split = split;
    this.drawLines(this.table.items);
  }

  /** @param {DiffTable["items"]} items */
  drawLines(items) {
    this.table.show(items, this.split && this.file.kind === "modified");
  }

  /** Fetches the patch, if it is in view and may have changed. */
  load() {
    this.queue = this.queue.then(async () => {
      if (!this.near || !this.stale) return;
      this.stale = false;
      await this.fetch().catch((error) => {
        this.stale = true;
        if (this.text === undefined) update(this.body, messageOf(error), () => [problem(error)]);
      });
      this.body.style.minHeight = "";
    });
    return this.queue;
  }

  async fetch() {
    const { comparison, file } = this;
    const { text, cut } = await opening(comparison.diff({ path: file.path, binary: "brief", all: true }), this.limit);
    const patch = parsePatch(cut ? text.slice(0, text.indexOf("\n@@")) : text);
    this.version = patch.version;
    this.viewed.disabled = false;
    if (this.viewed.checked && this.options.viewed?.get(file.path) !== this.version) this.mark(false);
    if (cut) return update(this.body, "large", () => [h("p.remark", "This is a large change. ", button("link", () => this.loadAll(), "Show it"))]);
    if (text === this.text) return;
    const wanted = file.kind === "modified" && patch.hunks.length > 0;
    // Without the whole file there are still the hunks.
    const original = wanted ? await opening(comparison.before(file.path), byteLimit).catch(() => undefined) : undefined;
    this.drawLines(layOut(patch, file.path, original?.cut ? undefined : original?.text));
    const pictures = isPicture(file.path) && (file.binary || patch.hunks.length > 0) && this.pictures();
    const bare = !pictures && !patch.hunks.length && !patch.remarks.length && !file.note;
    fill(
      this.body,
      ...patch.remarks.map((remark) => h("p.remark", remark)),
      bare && h("p.remark", file.binary ? "A binary file." : text ? "An empty file." : "It no longer differs."),
      pictures,
      patch.hunks.length > 0 && this.table.element,
    );
    this.text = text;
  }

  loadAll() {
    [this.limit, this.stale] = [Infinity, true];
    return this.load();
  }

  pictures() {
    const { comparison, file, version } = this;
    return h(
      "div.pictures",
      file.kind !== "added" && picture(comparison.before(file.path), "Before", version),
      file.kind !== "deleted" && picture(comparison.after(file.path), "After", version),
    );
  }
}
