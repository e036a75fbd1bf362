// @ts-check
// The forks of a workspace, or the runs of a project.

import { link, to } from "./address.js";
import { button, counted, date, h, pathText, visible } from "./dom.js";
import { deleteFork, makeFork, merge } from "./merge.js";
import { when } from "./steps.js";
import { tableView } from "./table-view.js";

/** @import {Workspace} from "./api.js" */

/**
 * In a fork, it lists that one's siblings and then its own forks.
 * @param {Workspace} w
 */
export function forksView(w) {
  const of = async (/** @type {Workspace} */ parent) => (await parent.forks()).map((fork) => ({ ...fork, parent: parent.fork }));
  const parentOf = (/** @type {{parent: string}} */ { parent }) => (parent === w.fork ? w : w.parent);
  return tableView({
    title: "Forks",
    empty: "There are no forks. One is a copy of the workspace, in which to try something and then merge it or drop it.",
    actions: [button("primary", () => makeFork(w, "now"), w.fork ? `New fork of ${w.forkName}` : "New fork")],
    columns: ["Name", "Not merged", "Made", ""],
    load: async () => [...(w.fork ? await of(w.parent) : []), ...(await of(w))],
    text: ({ name, parent }) => `${parent}/${name}`,
    cells(item) {
      const fork = parentOf(item).child(item.name);
      const there = to.workspace(w.thread, fork.fork);
      return [
        h("span", link("", there, pathText(fork.fork)), fork.fork === w.fork && h("span.tag", "you are here")),
        item.error ? h("span.failed", visible(item.error)) : item.changes ? counted(item.changes, "path") : "nothing",
        date(item.created) + (item.at ? `, from the files ${when(item.at)}` : ""),
        h(
          "span.bar",
          link("button.small", { ...there, ...to.review({ compare: "fork" }) }, "Review"),
          button("small", () => merge(fork, []), "Merge"),
          fork.fork !== w.fork && button("small", () => deleteFork(fork), "Delete"),
        ),
      ];
    },
  });
}

/** @param {Workspace} w */
export function runsView(w) {
  return tableView({
    title: "Forks",
    empty: "There are no runs in this project.",
    actions: [h("span.faint", "deepmount run --fork NAME starts another")],
    columns: ["Name", ""],
    load: async () => /** @type {string[]} */ ((await w.get("origin")).runs),
    text: (name) => name || "the main run",
    cells: (name) => [
      h("span", link("", { ...to.workspace("", name), view: "review" }, name ? pathText(name) : "the main run"), name === w.fork && h("span.tag", "you are here")),
      name !== w.fork && h("span.bar", link("button.small", to.review({ compare: "fork", against: name || "/" }), "Compare")),
    ],
  });
}
