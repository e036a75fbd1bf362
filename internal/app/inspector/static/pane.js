// @ts-check
// A part of the page that shows one view, and keeps it current without replacing it.

import { hasStatus } from "./api.js";
import { fill, h, problem, sleep, update } from "./dom.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(stepped: boolean) => Promise<unknown>} refresh Loads what it shows. Stepped is true at first, and after any step.
 * @property {() => boolean} [isLive] Whether it can change with no step to tell of it, and so must be polled.
 * @property {() => void} [move] Follows a change of address within the view. It is also called once the view is shown.
 * @property {Record<string, () => void>} [keys]
 */

const pollPause = 1000;
/** A view rests this many times as long as its refresh took, so that it never keeps a daemon busy. */
const restFactor = 4;

export class Pane {
  key = "";
  /** @type {View | undefined} The view in use, which there is none of while the next one loads. */
  view;
  stepped = false;
  notice = h("div");
  /** @type {Map<string, number>} How far each view was scrolled. */
  offsets = new Map();
  session = new AbortController();

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
    // The buttons of the view before must not act while the next one loads.
    const guard = (/** @type {Event} */ event) => {
      if (!this.view && event.target instanceof Element && event.target.closest("button")) event.stopPropagation();
    };
    element.addEventListener("click", guard, { capture: true });
  }

  /**
   * Shows a view, unless one with the same key is there.
   * @param {unknown[]} identity
   * @param {() => View} make
   */
  show(identity, make) {
    const key = JSON.stringify(identity);
    if (key === this.key) return this.view?.move?.();
    this.stop();
    this.key = key;
    void this.run(make, this.session.signal);
  }

  /** Leaves the view as it is, and out of use. */
  stop() {
    if (this.view) this.offsets.set(this.key, this.element.scrollTop);
    this.session.abort();
    [this.session, this.key, this.view] = [new AbortController(), "", undefined];
    this.element.ariaBusy = "true";
  }

  /**
   * @param {() => View} make
   * @param {AbortSignal} signal
   */
  async run(make, signal) {
    await sleep(40); // a held key passes over steps that nobody means to read
    if (signal.aborted) return;
    const view = make();
    for (let first = true; !signal.aborted; first = false) {
      const [began, stepped] = [performance.now(), first || this.stepped];
      this.stepped = false;
      const failure = await view.refresh(stepped).then(() => undefined, (error) => error);
      if (signal.aborted) return;
      // The header tells of a lost connection, and what has been loaded can still be read.
      const shown = hasStatus(failure, 0, 502) && !first ? undefined : failure;
      update(this.notice, shown?.message, () => [shown && problem(shown)]);
      if (first) this.install(view);
      await sleep(Math.min(10_000, Math.max(200, restFactor * (performance.now() - began))));
      await this.due(() => !!failure || !!view.isLive?.(), signal);
      this.stepped ||= !!failure && !signal.aborted;
    }
  }

  /** @param {View} view */
  install(view) {
    this.view = view;
    fill(this.element, this.notice, view.element);
    this.element.ariaBusy = "false";
    this.element.scrollTop = this.offsets.get(this.key) ?? 0;
    view.move?.();
  }

  /**
   * Waits until the view should be refreshed.
   * @param {() => boolean} isPolled
   * @param {AbortSignal} signal
   */
  async due(isPolled, signal) {
    const poll = performance.now() + pollPause;
    const isDue = () => !document.hidden && (this.stepped || (isPolled() && performance.now() > poll));
    while (!signal.aborted && !isDue()) await sleep(100);
  }
}
