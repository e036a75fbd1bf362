// @ts-check
// The checkpoints, and what can be done with each.

import { link, to } from "./address.js";
import { button, date, h, input, pathText } from "./dom.js";
import { makeFork } from "./merge.js";
import { problemList, propose } from "./plan.js";
import { forget, restore } from "./revert.js";
import { tableView } from "./table-view.js";

/** @import {Workspace} from "./api.js" */

/** @param {Workspace} w */
export function checkpointsView(w) {
  return tableView({
    title: "Checkpoints",
    empty: "There are no checkpoints. One names the present, so that you can compare with it and return to it.",
    actions: [button("", () => forget(w), "Forget all of the past"), button("primary", () => makeCheckpoint(w), "New checkpoint")],
    columns: ["Name", "Step", "Made", ""],
    load: async () => (await w.checkpoints()).reverse(),
    text: ({ name }) => name,
    cells: ({ name, step, time }) => [
      link("", to.review({ compare: "points", from: name }), pathText(name)),
      link("", to.step(step), String(step)),
      date(time),
      h(
        "span.bar",
        link("button.small", to.review({ compare: "points", from: name }), "Changes since"),
        link("button.small", to.file("", name), "Files"),
        !w.origin.project && button("small", () => makeFork(w, name), "Fork"),
        button("small", () => restore(w, name), "Restore"),
        button("small", () => deleteCheckpoint(w, name), "Delete"),
      ),
    ],
  });
}

/** @param {Workspace} w */
function makeCheckpoint(w) {
  const name = input({ id: "name" });
  propose({
    title: "Make a checkpoint",
    safe: true,
    plan: async () => {},
    offer: () => ({
      body: [h("p", "This names the files as they are now, and keeps them whatever changes later. No file is changed."), h("label.field", "Name", name)],
      confirm: "Make the checkpoint",
    }),
    async run() {
      const { uncovered } = await w.post("v1/history/checkpoints", { name: name.value.trim() });
      return { report: problemList("The checkpoint is made, but it does not hold these:", uncovered) };
    },
  });
}

/**
 * @param {Workspace} w
 * @param {string} name
 */
function deleteCheckpoint(w, name) {
  propose({
    title: `Delete checkpoint ${name}`,
    plan: async () => {},
    offer: () => ({ body: [h("p", "This lets go of the name, and of old content that is kept only for it. No file is changed.")], confirm: "Delete the checkpoint" }),
    run: () => w.delete(`v1/history/checkpoints/${encodeURIComponent(name)}`).then(() => ({})),
  });
}
