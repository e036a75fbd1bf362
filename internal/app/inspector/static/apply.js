// @ts-check
// Applying and discarding an overlay's pending changes.

import { button, counted, h, pathText, visible } from "./dom.js";
import { problemList, propose } from "./plan.js";
import { pagedList } from "./widgets.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Problem} from "./model.js"
 * @typedef {{path: string, kind: string, is_dir: boolean, conflict: boolean, merged: boolean, ignored: boolean, held: string, set_aside: string}} Pending
 * @typedef {{dir: string, changes: Pending[] | null, refused: boolean}} Applied
 * @typedef {object} Choice
 * @property {string[]} paths
 * @property {Problem[]} cautions What the review says of the files that the paths name, which are then not held back.
 * @property {boolean} [discard]
 * @property {boolean} [force]
 * @property {Choice} [after] What was being planned when this came up, and is planned again after it.
 */

/**
 * @param {Workspace} w
 * @param {Choice} choice
 */
export function apply(w, choice) {
  const { paths, cautions, discard = false, force = false, after } = choice;
  const verb = discard ? "Discard" : force ? "Overwrite with" : "Apply";
  /** @type {(dryRun: boolean) => Promise<Applied>} */
  const call = (dryRun) => w.post("v1/overlay/apply", { paths, discard, force, dry_run: dryRun });
  propose({
    title: `${verb} ${paths.length > 1 ? counted(paths.length, "path") : paths[0].endsWith("/") ? "all pending changes" : paths[0]}`,
    plan: () => call(true),
    offer({ dir, changes }) {
      const taken = (changes ?? []).filter((change) => !change.held);
      const conflicts = discard || force ? [] : taken.filter((change) => change.conflict);
      if (conflicts.length) return { body: settling(w, choice, dir, conflicts) };
      const count = counted(taken.length, "change");
      const effect = discard ? [`This drops ${count}, and leaves `, pathText(dir), " as it is. It can be undone."] : [`This writes ${count} to `, pathText(dir), ". It cannot be undone from here."];
      // What git keeps or ignores comes last, as in the review.
      const isMinor = (/** @type {Pending} */ change) => Number(change.ignored || /\/\.git(\/|$)/.test(change.path));
      return {
        body: [
          h("p", ...(taken.length ? effect : ["There is nothing to change."])),
          ...problemList("Read these with care:", discard ? [] : cautions),
          ...stillPending(changes),
          pagedList(taken.toSorted((a, b) => isMinor(a) - isMinor(b)), (change) => line(change, discard)),
        ],
        confirm: taken.length > 0 && `${discard ? "Discard" : "Apply"} ${count}`,
      };
    },
    async run() {
      const { refused } = await call(false);
      if (refused) throw new Error("Nothing was applied, since the directory has changed meanwhile.");
      const rest = after?.paths.filter((path) => !paths.includes(path)) ?? [];
      return { next: () => after && rest.length && apply(w, { ...after, paths: rest }) };
    },
  });
}

/**
 * @param {Pending} change
 * @param {boolean} discard
 */
function line({ kind, path, is_dir: isDir, conflict, merged, set_aside: setAside }, discard) {
  return [
    h(`span.op.${kind}`, kind),
    pathText(isDir ? `${path.replace(/\/$/, "")}/` : path),
    !discard && conflict && h("span.failed", " overwrites the change in the directory"),
    !discard && merged && h("span.faint", " merged with the change in the directory"),
    !discard && setAside && h("span.faint", ` gets the new commits, since both sides have moved ${visible(setAside)}`),
  ];
}

/** @param {Pending[] | null} changes */
function stillPending(changes) {
  const held = (changes ?? []).filter((change) => change.held).map(({ path, held }) => ({ path, reason: held }));
  return problemList("These stay pending. What would run with your rights is applied only if you choose it by name.", held);
}

/**
 * @param {Workspace} w
 * @param {Choice} choice
 * @param {string} dir
 * @param {Pending[]} conflicts
 */
function settling(w, choice, dir, conflicts) {
  const settle = (/** @type {Pending[]} */ changes, /** @type {Partial<Choice>} */ how) => {
    const paths = changes.map((change) => change.path);
    const cautions = choice.cautions.filter(({ path }) => paths.includes(path));
    return () => apply(w, { paths, cautions, after: choice, ...how });
  };
  const row = (/** @type {Node | string} */ label, /** @type {Pending[]} */ changes) =>
    h("div.bar", h("span.grow", label), button("small", settle(changes, { discard: true }), "Keep the directory's"), button("small", settle(changes, { force: true }), "Overwrite it"));
  return [
    h("p", `${counted(conflicts.length, "file")} changed in `, pathText(dir), " too, in a way that cannot be merged. Settle each, and the rest can be applied."),
    conflicts.length > 1 && row("All of them", conflicts),
    h("div.obstacles", pagedList(conflicts, (change) => [row(pathText(change.path), [change])])),
  ];
}
