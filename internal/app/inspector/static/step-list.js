// @ts-check
// The steps that match a search, as far back as they have been asked for.

/**
 * @import {Query, Workspace} from "./api.js"
 * @import {Step} from "./model.js"
 */

/**
 * Turns the host's paths in a search into the workspace's.
 * @param {Workspace} w
 * @param {string} text
 */
function withoutHostPaths(w, text) {
  const places = [[w.status.mountpoint, "/"], [w.origin.project, "/"]];
  for (const { spec, match } of w.status.routes ?? []) {
    if (match.endsWith("/")) places.push([/^(?:disk|overlay):(\/[^?]+)/.exec(spec)?.[1] ?? "", match]);
  }
  let words = ` ${text} `;
  for (const [dir, prefix] of places.filter(([dir]) => dir).sort(([a], [b]) => b.length - a.length)) {
    words = words.split(` ${dir}/`).join(` ${prefix}`).split(` ${dir} `).join(` ${prefix} `);
  }
  return words.trim();
}

export class StepList {
  /** @type {Step[]} Oldest first. */
  steps = [];
  more = true;
  /** Requests take turns, so that an older answer never overwrites a newer one. */
  queue = Promise.resolve();

  /**
   * @param {Workspace} w
   * @param {string} search
   * @param {boolean} changed Whether to keep only the steps that changed something.
   */
  constructor(w, search, changed) {
    this.w = w;
    this.filter = { q: withoutHostPaths(w, search) || undefined, changed: changed || undefined };
    this.isFiltered = !!this.filter.q || changed;
  }

  /** @param {() => Promise<void>} work */
  inTurn(work) {
    const done = this.queue.then(work);
    this.queue = done.catch(() => {}); // its caller hears of it
    return done;
  }

  /**
   * @param {Query} bounds
   * @returns {Promise<{steps: Step[], more: boolean}>}
   */
  fetch(bounds) {
    return this.w.get(this.filter.q ? "v1/history/search" : "v1/history/steps", { ...this.filter, ...bounds });
  }

  /** @param {number} limit */
  loadOlder(limit) {
    return this.inTurn(async () => {
      if (!this.more) return;
      const page = await this.fetch({ before: this.steps[0]?.id, limit });
      [this.steps, this.more] = [page.steps.reverse().concat(this.steps), page.more];
    });
  }

  /**
   * Takes in steps that are new or have changed.
   * @param {Step[]} batch
   */
  receive(batch) {
    return this.inTurn(async () => {
      const fresh = batch.filter((step) => !this.has(step.id) && !(this.more && step.id < this.steps[0]?.id));
      const matching = this.isFiltered ? await this.matching(fresh) : fresh;
      const changed = [...batch, ...(await this.undoneBy(batch))].filter((step) => this.has(step.id));
      for (const step of [...changed, ...matching]) this.steps.splice(this.place(step.id), this.has(step.id) ? 1 : 0, step);
    });
  }

  /** @param {Step[]} steps */
  async matching(steps) {
    if (!steps.length) return [];
    const ids = steps.map((step) => step.id);
    return (await this.fetch({ after: Math.min(...ids) - 1, before: Math.max(...ids) + 1, limit: 10_000 })).steps;
  }

  /**
   * Returns the steps whose mark an undo has changed. Undoing an undo brings its step back.
   * @param {Step[]} batch
   */
  async undoneBy(batch) {
    const marked = [];
    for (let step of batch.filter((step) => !step.running)) {
      while (step.undoes) {
        step = await this.w.step(step.undoes, { limit: 5 });
        marked.push(step);
      }
    }
    return marked;
  }

  /** @param {number} id */
  has(id) {
    return this.steps[this.place(id)]?.id === id;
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

  /**
   * Returns a step's row, counted from the newest.
   * @param {number} id
   */
  rowOf(id) {
    return this.steps.length - 1 - this.place(id);
  }
}
