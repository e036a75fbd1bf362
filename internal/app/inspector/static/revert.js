// @ts-check
// Undo, restore and forget.

import { go, link, to } from "./address.js";
import { button, counted, h, pathText, visible } from "./dom.js";
import { account, propose, shortfall } from "./plan.js";
import { capital, when } from "./steps.js";
import { pagedList } from "./widgets.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Child} from "./dom.js"
 * @import {Outcome, Problem} from "./model.js"
 */

/**
 * @param {Workspace} w
 * @param {number} step
 * @param {string} [path] The part of the step to take back.
 */
export function undo(w, step, path) {
  const title = path ? `Undo ${path} in step ${step}` : `Undo step ${step}`;
  const instead = () => button("", () => restore(w, `${step}^`, path), `Restore to before step ${step}`);
  revert(w, { title, verb: "Undo", route: "v1/history/undo", request: { step, path }, instead }, false);
}

/**
 * @param {Workspace} w
 * @param {string} point
 * @param {string} [path]
 */
export function restore(w, point, path) {
  const title = `Restore ${path ?? "the workspace"} as it was ${when(point)}`;
  revert(w, { title, verb: "Restore", route: "v1/history/restore", request: { to: point, path } }, false);
}

/**
 * @param {Workspace} w
 * @param {{title: string, verb: string, route: string, request: object, instead?: () => Child}} what
 * @param {boolean} force
 */
function revert(w, what, force) {
  const { title, verb, route, request, instead } = what;
  /** @type {(dryRun: boolean) => Promise<Outcome>} */
  const call = (dryRun) => w.post(route, { ...request, force, dry_run: dryRun });
  propose({
    title,
    plan: () => call(true),
    offer(outcome) {
      const { changes, conflicts } = outcome;
      if (conflicts.length) {
        return { body: obstacles(w, conflicts), others: [instead?.(), button("", () => revert(w, what, true), `${verb} anyway`)] };
      }
      const warning = force && h("p.warning", "This overwrites later changes. Undoing it brings them back.");
      return { body: [warning, ...account(outcome)], confirm: changes.length > 0 && `${verb} it`, changes: changes.length };
    },
    async run() {
      const outcome = await call(false);
      return { report: shortfall(outcome), next: () => outcome.step && go(to.step(outcome.step)) };
    },
  });
}

/**
 * Groups the files that are in the way by their cause, the latest step first.
 * @param {Workspace} w
 * @param {Problem[]} conflicts
 */
function obstacles(w, conflicts) {
  /** @type {Map<string, string[]>} */
  const groups = new Map();
  for (const { path, reason } of conflicts) {
    if (!groups.has(reason)) groups.set(reason, []);
    groups.get(reason)?.push(path);
  }
  const stepIn = (/** @type {string} */ reason) => Number(/\bstep (\d+)/.exec(reason)?.[1] ?? 0);
  const group = (/** @type {[string, string[]]} */ [reason, paths]) => {
    const id = stepIn(reason);
    const words = capital(visible(paths.length > 1 ? reason.replace(/changed it\b/, "changed them") : reason)).split(/(\bstep \d+)/i).map((text, i) => (i % 2 ? link("", to.step(parseInt(text.slice(5))), text) : text));
    const first = id > 0 && button("small", () => undo(w, id), `Undo step ${id} first`);
    const files = Object.assign(h("details", h("summary", counted(paths.length, "file")), pagedList(paths, (path) => [pathText(path)])), { open: paths.length <= 5 });
    return [h("div.bar", h("span.grow", ...words), first), files];
  };
  const sorted = [...groups].sort(([a], [b]) => stepIn(b) - stepIn(a));
  return [h("p", `It cannot be done as it is, because of ${counted(conflicts.length, "file")}.`), h("div.obstacles", pagedList(sorted, group, 20))];
}

/**
 * @param {Workspace} w
 * @param {string} [path] Without one, all of the past goes.
 */
export function forget(w, path) {
  propose({
    title: path ? `Forget the past of ${path}` : "Forget all of the past",
    plan: async () => (await w.checkpoints()).length,
    offer: (checkpoints) => ({
      body: [
        h("p", `This removes the old content of ${path ? "this file, under every name that it has had" : "every file"}, and the arguments and output of the steps that may quote it.`),
        checkpoints > 0 && h("p", path ? `It is taken out of ${counted(checkpoints, "checkpoint")}.` : `It deletes ${counted(checkpoints, "checkpoint")}.`),
        h("p.warning", "It cannot be undone. The files stay as they are now."),
      ],
      confirm: "Forget for good",
    }),
    async run() {
      const { versions, steps } = await w.post("v1/history/forget", path ? { path } : { all: true });
      return { report: [h("p", `Forgot ${counted(versions, "version")}, and text of ${counted(steps, "step")}.`)], next: () => go({ at: "", of: "" }) };
    },
  });
}
