// @ts-check
// A review: the files in which two things differ, and what can be done with them.

import { here, link } from "./address.js";
import { apply } from "./apply.js";
import { Changeset } from "./changeset.js";
import { button, counted, fill, h, input, pathText, update, visible } from "./dom.js";
import { lineCounts } from "./file-card.js";
import { merge } from "./merge.js";
import { restore } from "./revert.js";
import { pick } from "./review-picker.js";
import { arrowKeys, current, setTabStop } from "./widgets.js";

/**
 * @import {Address} from "./address.js"
 * @import {Workspace} from "./api.js"
 * @import {FileStat} from "./model.js"
 * @import {View} from "./pane.js"
 * @import {Subject} from "./review-picker.js"
 */

/**
 * @param {Workspace} w
 * @param {Address} address
 * @param {HTMLElement} side Takes the list of files.
 * @returns {View}
 */
export function reviewView(w, address, side) {
  const element = h("div");
  /** @type {Review | undefined} */
  let review;
  return {
    element,
    async refresh() {
      review ??= new Review(w, await pick(w, address));
      fill(element, review.element);
      await review.refresh();
    },
    isLive: () => !!review?.subject.isLive,
    move() {
      fill(side, review?.index, h("footer", h("kbd", "n"), h("kbd", "p"), " next, previous ", h("kbd", "s"), " layout"));
      review?.changeset.move();
    },
    get keys() {
      return review?.changeset.keys;
    },
  };
}

class Review {
  /** @type {Set<string>} */
  chosen = new Set();
  loaded = false;
  index = h("div.index");
  actions = h("span.bar.actions");
  empty = Object.assign(h("p.empty", "Nothing differs."), { hidden: true });

  /**
   * @param {Workspace} w
   * @param {Subject} subject
   */
  constructor(w, subject) {
    this.w = w;
    this.subject = subject;
    const { kind, comparison, from } = subject;
    this.canChoose = kind === "fork" || (kind === "pending" && !w.origin.remote);
    const key = (/** @type {string} */ path) => `viewed ${comparison.diff({ path })}`;
    this.viewed = {
      get: (/** @type {string} */ path) => sessionStorage.getItem(key(path)) ?? undefined,
      set: (/** @type {string} */ path, /** @type {string | undefined} */ version) => {
        if (version === undefined) sessionStorage.removeItem(key(path));
        else sessionStorage.setItem(key(path), version);
        this.drawIndex();
      },
    };
    this.changeset = new Changeset(comparison, {
      viewed: this.viewed,
      chooser: (file) => this.canChoose && this.chooser(file),
      actions: ({ path }) => [from && button("small", () => restore(w, from, path), "Restore this file")],
    });
    this.changeset.onDraw = () => this.drawIndex();
    arrowKeys(this.index, { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 });
    this.element = h("div.review", h("div.bar.picker", ...subject.controls, this.actions), this.empty, this.changeset.element);
  }

  async refresh() {
    if (this.loaded && !this.subject.isLive) return;
    await this.changeset.refresh();
    this.loaded = true;
    const { files } = this.changeset;
    const isListed = (/** @type {string} */ path) => files.some((file) => file.path === path || (file.count > 0 && path.startsWith(`${file.path}/`)));
    for (const path of this.chosen) if (!isListed(path)) this.chosen.delete(path);
    this.empty.hidden = files.length > 0;
    this.drawActions();
  }

  /** @param {FileStat} file */
  chooser({ path }) {
    const box = input({ type: "checkbox", className: "choose", checked: this.chosen.has(path), ariaLabel: `Choose ${visible(path)}` });
    box.addEventListener("change", () => {
      if (box.checked) this.chosen.add(path);
      else this.chosen.delete(path);
      this.drawActions();
    });
    return box;
  }

  drawActions() {
    const { w, subject, changeset } = this;
    const [paths, isEmpty] = [[...this.chosen], !changeset.files.length];
    const what = paths.length ? `${paths.length} chosen` : "all";
    const take = (/** @type {boolean} */ discard) => () => {
      const cautions = changeset.files.filter(({ path, note }) => note && this.chosen.has(path)).map(({ path, note }) => ({ path, reason: note }));
      apply(w, { paths: paths.length ? paths : [subject.comparison.root ?? "/"], cautions, discard });
    };
    update(this.actions, [paths, isEmpty], () => {
      const { kind, from } = subject;
      if (isEmpty) return [];
      if (kind === "fork") return [button("primary", () => merge(w, paths), `Merge ${what}`)];
      if (kind !== "pending") return [from && button("", () => restore(w, from), "Restore all")];
      if (!this.canChoose) return [h("span.faint", "Apply or discard these on the daemon's machine.")];
      return [button("", take(true), `Discard ${what}`), button("primary", take(false), `Apply ${what}`)];
    });
  }

  /** Lists the files of the page that is shown, under their directories. */
  drawIndex() {
    const { changeset } = this;
    const [files, sums] = [changeset.list.files, changeset.matching(true)];
    const seen = files.map(({ path }) => this.viewed.get(path) !== undefined);
    const entry = (/** @type {FileStat} */ file, /** @type {string} */ name, /** @type {boolean} */ isSeen) => {
      const mark = h(`span.mark.${file.kind}`, isSeen ? "✓" : file.count ? "▸" : file.kind[0].toUpperCase());
      const counts = file.count ? h("small", counted(file.count, "file")) : file.binary ? h("small", "binary") : lineCounts(file);
      const element = link(isSeen || file.count ? "entry.faint" : "entry", { file: file.path }, mark, pathText(name), file.note && h("span.modified", "⚠"), counts);
      element.addEventListener("click", () => changeset.reveal(file.path));
      return Object.assign(current(file.path === here().file, element), { id: `index-${encodeURIComponent(file.path)}`, title: visible(file.path) });
    };
    const dirOf = (/** @type {FileStat | undefined} */ file) => file?.path.slice(0, file.path.lastIndexOf("/") + 1) ?? "";
    update(this.index, [files, sums, seen, here().file], () => [
      ...files.flatMap((file, i) => [dirOf(file) !== dirOf(files[i - 1]) && h("h4", pathText(dirOf(file))), entry(file, file.path.slice(dirOf(file).length), seen[i])]),
      sums.length > 0 && h("h4", "Folded"),
      ...sums.map((sum) => entry(sum, sum.path, false)),
    ]);
    setTabStop(this.index);
  }
}
