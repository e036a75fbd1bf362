// @ts-check
// The list of steps. Only the rows in view exist, and older steps are fetched as
// they come near, so its cost does not grow with the history.

import { adjust, go, here, to } from "./address.js";
import { byId, counted, fill, h, messageOf } from "./dom.js";
import { onSteps } from "./live.js";
import { StepList } from "./step-list.js";
import { actor, clock, subject, verdict } from "./steps.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Step} from "./model.js"
 */

const rowHeight = 52;
const box = byId("timeline");
const rows = byId("rows");
const search = /** @type {HTMLInputElement} */ (byId("search"));
const changed = /** @type {HTMLInputElement} */ (byId("changed"));

export class Timeline {
  /** @type {Workspace | undefined} */
  w;
  /** @type {StepList | undefined} */
  list;
  /** The search that the list is for, if there is a list. */
  filter = "";
  /** The step that was last scrolled to. */
  revealed = 0;
  /** How far the list is scrolled. The element forgets that while it is hidden. */
  offset = 0;
  /** The newest step that has a row, and the newest that has been in view. */
  newest = 0;
  seen = 0;
  loading = false;
  frame = 0;

  constructor() {
    box.addEventListener("scroll", () => box.offsetParent && this.scrollTo(box.scrollTop));
    box.addEventListener("keydown", (event) => void this.press(event));
    new ResizeObserver(() => this.scrollTo(this.offset)).observe(box);
    let typed = 0;
    const apply = () => adjust({ search: search.value.trim(), changed: changed.checked ? "true" : "" });
    byId("filters").addEventListener("input", () => {
      clearTimeout(typed);
      typed = setTimeout(apply, 200);
    });
    search.addEventListener("keydown", (event) => {
      if (!["Enter", "ArrowDown"].includes(event.key)) return;
      event.preventDefault();
      apply();
      box.focus();
    });
    byId("newer").addEventListener("click", () => (this.scrollTo(0), box.focus()));
    onSteps((steps) => void this.change((list) => list.receive(steps)));
  }

  /**
   * Has the next move load the steps afresh.
   * @param {Workspace} w
   */
  enter(w) {
    [this.w, this.list] = [w, undefined];
  }

  leave() {
    [this.w, this.list] = [undefined, undefined];
    fill(rows);
  }

  /** Follows the address. */
  move() {
    const address = here();
    const filter = JSON.stringify([address.search, address.changed]);
    if (this.list && this.newest && !address.step) return adjust({ step: String(this.newest) });
    if (!this.w || (this.list && filter === this.filter)) return void this.reveal();
    if (search.value.trim() !== address.search) search.value = address.search;
    changed.checked = !!address.changed;
    if (document.activeElement === document.body) box.focus();
    [this.filter, this.list] = [filter, new StepList(this.w, address.search, !!address.changed)];
    [this.revealed, this.newest, this.seen] = [0, 0, 0];
    this.scrollTo(0);
    void this.change((list) => list.loadOlder(500)).then(() => this.reveal());
  }

  /**
   * Runs something that changes the list, and shows the result unless there is another list by then.
   * @param {(list: StepList) => Promise<void>} work
   */
  async change(work) {
    const list = this.list;
    if (!list) return false;
    const failure = await work(list).then(() => "", messageOf);
    if (list !== this.list) return false;
    const note = failure || (list.steps.length ? "" : list.isFiltered ? "No step matches." : "No steps yet.");
    Object.assign(byId("timeline-note"), { textContent: note, hidden: !note });
    this.holdPlace(list);
    if (this.newest && !here().step && !byId("timeline-pane").hidden) adjust({ step: String(this.newest) });
    if (!failure) this.draw();
    return !failure;
  }

  /**
   * Makes room for new rows at the top. Someone who has scrolled keeps their place,
   * and the chosen row stays in view.
   * @param {StepList} list
   */
  holdPlace(list) {
    const [added, chosen] = [this.newest ? list.rowOf(this.newest) : 0, Number(here().step)];
    this.newest = list.steps.at(-1)?.id ?? 0;
    rows.style.height = `${list.steps.length * rowHeight}px`;
    if (!added) return;
    const bottom = (list.rowOf(chosen) + 1) * rowHeight;
    const wasInView = list.has(chosen) && bottom - added * rowHeight <= box.clientHeight;
    if (this.offset > 0) this.scrollTo(this.offset + added * rowHeight);
    else if (wasInView) this.scrollTo(Math.max(0, bottom - box.clientHeight));
  }

  /** Brings a newly chosen step into view. */
  async reveal() {
    const [list, id] = [this.list, Number(here().step)];
    this.draw();
    if (!list?.steps.length || id === this.revealed) return;
    await this.loadBackTo(id);
    if (list !== this.list || id !== Number(here().step) || !list.has(id)) return;
    this.revealed = id;
    const top = list.rowOf(id) * rowHeight;
    this.scrollTo(Math.max(Math.min(this.offset, top), top + rowHeight - box.clientHeight));
  }

  /** @param {number} id */
  async loadBackTo(id) {
    for (let loaded = true; loaded && this.list?.more && this.list.steps[0]?.id > id; ) {
      loaded = await this.change((list) => list.loadOlder(10_000));
    }
  }

  /** @param {number} offset */
  scrollTo(offset) {
    this.offset = offset;
    if (box.scrollTop !== offset) box.scrollTop = offset;
    this.draw();
  }

  /** @param {KeyboardEvent} event */
  async press(event) {
    const page = Math.floor(box.clientHeight / rowHeight);
    const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (event.key === "End") await this.loadBackTo(0);
    const [list, chosen] = [this.list, Number(here().step)];
    if (!list?.steps.length) return;
    const row = (list.has(chosen) ? list.rowOf(chosen) : -1) + move;
    this.revealed = 0;
    adjust(to.step(list.steps[list.steps.length - 1 - Math.max(0, Math.min(row, list.steps.length - 1))].id));
  }

  draw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      const list = this.list;
      if (!list || (list.more && !list.steps.length)) return;
      const top = Math.floor(this.offset / rowHeight);
      const first = Math.max(0, top - 5);
      const end = Math.min(list.steps.length, first + Math.ceil(box.clientHeight / rowHeight) + 10);
      fill(rows, ...Array.from({ length: Math.max(0, end - first) }, (_, i) => row(list.steps[list.steps.length - 1 - first - i], first + i)));
      box.setAttribute("aria-activedescendant", `step-${here().step}`);
      this.seen = Math.max(this.seen || this.newest, list.steps.at(-1 - top)?.id ?? 0);
      const unseen = list.rowOf(this.seen);
      Object.assign(byId("newer"), { hidden: unseen <= 0, textContent: `↑ ${counted(unseen, "new step")}` });
      if (list.more && list.steps.length - end < 200 && !this.loading) {
        this.loading = true;
        void this.change((list) => list.loadOlder(2000)).then(() => (this.loading = false));
      }
    });
  }
}

/**
 * @param {Step} step
 * @param {number} index
 */
function row(step, index) {
  const element = h(
    step.undone_by ? "div.row.undone" : "div.row",
    h("span", h("span.number", String(step.id)), h(`b.kind-${step.kind}`, actor(step))),
    h("span.faint", clock(step)),
    h("span.path", subject(step)),
    verdict(step),
  );
  Object.assign(element, { id: `step-${step.id}`, role: "option", ariaSelected: String(step.id === Number(here().step)) });
  element.style.top = `${index * rowHeight}px`;
  // A click would be lost if the row were drawn again before it ended.
  element.addEventListener("mousedown", () => go(to.step(step.id)));
  return element;
}
