// @ts-check
// The threads of a daemon, as far as its token reaches.

import { link, to } from "./address.js";
import { Workspace } from "./api.js";
import { date, h, pathText, visible } from "./dom.js";
import { tableView } from "./table-view.js";

/** @import {Thread} from "./model.js" */

/** @param {Thread} thread */
const labelsOf = ({ labels }) => Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);

/** @param {Workspace} w */
export function threadsView(w) {
  return tableView({
    title: "Threads",
    empty: "There are no threads yet. Each gets its workspace at its first call.",
    actions: [],
    columns: ["Thread", "Labels", "Last used", ""],
    async load() {
      /** @type {Thread[]} */
      const threads = (await new Workspace(w.origin, "", "").get("v1/threads")).threads ?? [];
      return threads.sort((a, b) => Date.parse(b.used) - Date.parse(a.used));
    },
    text: (thread) => [thread.id, ...labelsOf(thread)].join(" "),
    cells: (thread) => [
      h("span", link("", to.workspace(thread.id, ""), pathText(thread.id)), thread.id === w.thread && h("span.tag", "you are here")),
      h("span", ...labelsOf(thread).map((label) => h("span.tag", visible(label)))),
      thread.error ? h("span.failed", visible(thread.error)) : date(thread.used),
      h("span.bar", link("button.small", { ...to.workspace(thread.id, ""), view: "review" }, "Review")),
    ],
  });
}
