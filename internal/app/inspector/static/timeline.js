// @ts-check
// The list of steps. Only the rows in view exist, and older steps are fetched as
// they come near, so its cost does not grow with the history.

import { follow, get } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { actor, clock, subject, verdict } from "./steps.js";

/** @import {Query, Step} from "./api.js" */

const rowHeight = 52;
const list = byId("timeline");
const rows = byId("rows");

export class Timeline {
  /** @type {Step[]} Oldest first. */
  steps = [];
  /** @type {Query} */
  filter = {};
  more = false;
  chosen = 0;
  session = new AbortController();
  /** @type {Promise<void> | undefined} */
  loading;
  frame = 0;

  /**
   * @param {(id: number) => void} show Shows a step that was chosen, or has changed since.
   */
  constructor(show) {
    this.show = show;
    list.addEventListener("scroll", () => this.draw());
    list.addEventListener("keydown", (event) => void this.press(event));
    new ResizeObserver(() => this.draw()).observe(list);
  }

  /**
   * Starts over with a filter, and follows the history until the next call.
   * @param {Query} filter
   */
  async watch(filter) {
    this.session.abort();
    const { signal } = (this.session = new AbortController());
    this.filter = filter;
    while (!signal.aborted) {
      try {
        await this.connect(signal);
      } catch (error) {
        if (signal.aborted) return;
        this.say(error instanceof Error ? error.message : "");
      }
      this.setLive(false);
      await new Promise((resolve) => setTimeout(resolve, 2000));
    }
  }

  /** @param {AbortSignal} signal */
  async connect(signal) {
    const page = await get("v1/history/steps", { ...this.filter, limit: 500 });
    signal.throwIfAborted();
    this.steps = page.steps.reverse();
    this.more = page.more;
    const running = this.steps.find((step) => step.running);
    const after = running ? running.id - 1 : (this.steps.at(-1)?.id ?? 0);
    await follow({ ...this.filter, after }, signal, (steps) => this.receive(steps));
  }

  /** @param {Step[]} steps */
  receive(steps) {
    let added = 0;
    for (const step of steps) {
      const at = this.place(step.id);
      const known = this.steps[at]?.id === step.id;
      this.steps.splice(at, known ? 1 : 0, step);
      if (!known) added++;
      else if (step.id === this.chosen && !step.running) this.show(step.id);
    }
    this.setLive(true);
    this.say(this.steps.length ? "" : Object.keys(this.filter).length ? "No step matches." : "No steps yet.");
    this.resize();
    // Someone who has scrolled down keeps their place.
    if (list.scrollTop > 0) list.scrollTop += added * rowHeight;
    if (!this.chosen) this.choose(0);
    this.draw();
  }

  /**
   * Returns where a step is, or belongs.
   * @param {number} id
   */
  place(id) {
    let [low, high] = [0, this.steps.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.steps[middle].id < id) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** @param {number} limit */
  loadOlder(limit) {
    const load = async () => {
      const known = this.steps;
      const page = await get("v1/history/steps", { ...this.filter, before: known[0].id, limit });
      if (known !== this.steps) return;
      this.steps = page.steps.reverse().concat(known);
      this.more = page.more;
      this.resize();
      this.draw();
    };
    this.loading ??= load()
      .catch((error) => {
        this.more = false;
        this.say(error.message);
      })
      .finally(() => (this.loading = undefined));
    return this.loading;
  }

  /** @param {KeyboardEvent} event */
  async press(event) {
    const page = Math.floor(list.clientHeight / rowHeight);
    /** @type {Record<string, number>} */
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    if (!(event.key in moves)) return;
    event.preventDefault();
    while (event.key === "End" && this.more) await this.loadOlder(10_000);
    this.choose(this.steps.length - 1 - this.place(this.chosen) + moves[event.key]);
  }

  /** @param {number} wanted A row's number, from the top. */
  choose(wanted) {
    const row = Math.max(0, Math.min(wanted, this.steps.length - 1));
    const step = this.steps.at(-1 - row);
    if (!step) return;
    this.chosen = step.id;
    list.scrollTop = Math.max(Math.min(list.scrollTop, row * rowHeight), (row + 1) * rowHeight - list.clientHeight);
    this.show(step.id);
    this.draw();
  }

  /** @param {number} id */
  mark(id) {
    this.chosen = id;
    this.draw();
  }

  resize() {
    rows.style.height = `${this.steps.length * rowHeight}px`;
  }

  draw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      const first = Math.max(0, Math.floor(list.scrollTop / rowHeight) - 5);
      const end = Math.min(this.steps.length, first + Math.ceil(list.clientHeight / rowHeight) + 10);
      fill(rows, ...Array.from({ length: Math.max(0, end - first) }, (_, i) => this.row(first + i)));
      list.setAttribute("aria-activedescendant", `step-${this.chosen}`);
      if (this.more && this.steps.length - end < 200) void this.loadOlder(2000);
    });
  }

  /** @param {number} row */
  row(row) {
    const step = this.steps[this.steps.length - 1 - row];
    const element = h(
      "div.row",
      h("span", h("span.number", String(step.id)), h(`b.kind-${step.kind}`, actor(step))),
      h("span.faint", clock(step)),
      h("span.path", subject(step)),
      verdict(step),
    );
    Object.assign(element, { id: `step-${step.id}`, role: "option", ariaSelected: String(step.id === this.chosen) });
    element.style.top = `${row * rowHeight}px`;
    // A click would be lost if the row were drawn again before it ended.
    element.addEventListener("mousedown", () => this.choose(this.steps.length - 1 - this.place(step.id)));
    return element;
  }

  /** @param {string} text */
  say(text) {
    Object.assign(byId("timeline-note"), { textContent: text, hidden: !text });
  }

  /** @param {boolean} on */
  setLive(on) {
    const text = on ? "● live" : "○ not connected";
    if (byId("live").textContent !== text) Object.assign(byId("live"), { textContent: text, className: on ? "on" : "" });
  }
}
