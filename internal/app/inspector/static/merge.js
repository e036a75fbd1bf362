// @ts-check
// Making, merging and deleting forks.

import { go, link, to } from "./address.js";
import { counted, h, input, pathText, visible } from "./dom.js";
import { account, problemList, propose, shortfall } from "./plan.js";
import { when } from "./steps.js";
import { pagedList, select } from "./widgets.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Fork, Outcome, Problem} from "./model.js"
 * @typedef {Outcome & {settled: Problem[], branches: {repository: string, ref: string, saved_as: string}[]}} Merged
 */

const strategies = [["", "Undecided"], ["ours", "Keep the parent's"], ["theirs", "Take the fork's"], ["markers", "Write both, with markers"]];

/** @param {Workspace} fork */
const routeOf = (fork) => `v1/forks/${encodeURIComponent(fork.forkName)}`;

/**
 * @param {Workspace} w
 * @param {string} point
 */
export function makeFork(w, point) {
  const name = input({ id: "name" });
  propose({
    title: "Make a fork",
    safe: true,
    plan: async () => point,
    offer: () => ({
      body: [h("p", `The fork starts with the files as they are ${when(point)}. What is done in it stays there until it is merged.`), h("label.field", "Name", name)],
      confirm: "Make the fork",
    }),
    async run() {
      /** @type {Fork} */
      const made = await w.post("v1/forks", { name: name.value.trim(), at: point === "now" ? undefined : point });
      return { report: problemList("The fork is made, but it lacks these:", made.uncovered), next: () => go({ view: "forks", find: "" }) };
    },
  });
}

/**
 * @param {Workspace} fork
 * @param {string[]} paths What to merge. With none, it is all.
 */
export function merge(fork, paths) {
  const parent = fork.parent;
  /** @type {Record<string, string>} The strategy for each conflict that has one. */
  const choices = {};
  /** @type {(dryRun: boolean) => Promise<Merged>} */
  const call = (dryRun) => parent.post(`${routeOf(fork)}/merge`, { paths, choices, dry_run: dryRun });

  /**
   * @param {Problem[]} conflicts
   * @param {string} label
   * @param {() => void} replan
   */
  const chooser = (conflicts, label, replan) => {
    const [first, ...others] = conflicts.map(({ path }) => choices[path] ?? "");
    return select(label, strategies, others.every((other) => other === first) ? first : "", (strategy) => {
      for (const { path } of conflicts) choices[path] = strategy;
      replan();
    });
  };

  propose({
    title: `Merge ${paths.length ? `${counted(paths.length, "path")} of ` : ""}fork ${fork.forkName}`,
    plan: () => call(true),
    offer(merged, replan) {
      const open = merged.conflicts.length;
      const all = [...merged.conflicts, ...merged.settled].sort((a, b) => a.path.localeCompare(b.path));
      const row = (/** @type {Problem} */ conflict) => {
        const { path, reason } = conflict;
        const sides = { ...to.workspace(fork.thread, fork.fork), ...to.review({ compare: "fork", against: "parent", file: path }) };
        return [h("div.bar", h("span.grow", link("", sides, pathText(path)), h("div.faint", visible(reason))), chooser([conflict], path, replan))];
      };
      const body = [
        open > 0 && h("p", `${counted(open, "conflict")} must be settled first.`),
        all.length > 1 && h("div.bar", h("span.grow", "All of them"), chooser(all, "All conflicts", replan)),
        all.length > 0 && h("div.obstacles", pagedList(all, row)),
        ...(open ? [] : account(merged)),
        ...merged.branches.map((b) => h("p.warning", visible(`In ${b.repository}, ${b.ref} keeps its commit, and the fork's goes to ${b.saved_as}.`))),
      ];
      return { body, confirm: !open && merged.changes.length + merged.settled.length > 0 && "Merge", changes: merged.changes.length };
    },
    async run() {
      const merged = await call(false);
      return { report: shortfall(merged), next: () => merged.step && go({ ...to.workspace(parent.thread, parent.fork), ...to.step(merged.step) }) };
    },
  });
}

/** @param {Workspace} fork */
export function deleteFork(fork) {
  const parent = fork.parent;
  let unmerged = 0;
  propose({
    title: `Delete fork ${fork.forkName}`,
    plan: async () => (await parent.forks()).find(({ name }) => name === fork.forkName)?.changes ?? 0,
    offer(changes) {
      unmerged = changes;
      const loss = changes ? h("p.warning", `Its work at ${counted(changes, "path")} is not merged, and is lost for good.`) : h("p", "It has no work that is not merged.");
      return { body: [h("p", "This deletes the fork with its history."), loss], confirm: "Delete the fork" };
    },
    run: () => parent.delete(routeOf(fork), { force: unmerged > 0 }).then(() => ({})),
  });
}
