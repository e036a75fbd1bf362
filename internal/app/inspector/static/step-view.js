// @ts-check
// One step: what was asked, what came of it, and the way back.

import { link, to } from "./address.js";
import { Changeset } from "./changeset.js";
import { ofStep } from "./comparison.js";
import { button, counted, date, fill, h, pathText, problem, update, visible } from "./dom.js";
import { makeFork } from "./merge.js";
import { restore, undo } from "./revert.js";
import { actor, changeLine } from "./steps.js";
import { codeBlock } from "./syntax.js";
import { Pager } from "./widgets.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Step} from "./model.js"
 * @import {View} from "./pane.js"
 */

const changesPerPage = 100;

/**
 * @param {Workspace} w
 * @param {number} id
 * @returns {View}
 */
export function stepView(w, id) {
  const [title, head, command, output, list, data, failure] = ["div.bar.title", "div", "div", "div", "ul.changes", "div", "div"].map((tag) => h(tag));
  const summary = h("summary");
  const pager = new Pager((page) => load(page).catch((error) => fill(list, problem(error))));
  const changes = Object.assign(h("details", summary, pager.element, list), { hidden: true, open: false });
  const changeset = new Changeset(ofStep(w, id), { actions: ({ path }) => [button("small", () => undo(w, id, path), "Undo this file")] });
  /** @type {Step | undefined} */
  let step;
  /** Whether the files are shown as the step left them for good. */
  let settled = false;

  /** @param {number} page */
  async function load(page) {
    const loaded = await w.step(id, { offset: page * changesPerPage, limit: changesPerPage });
    pager.set(page, changesPerPage, loaded.change_count);
    draw(loaded);
    step = loaded;
    return loaded;
  }

  /** @param {Step} now */
  function draw(now) {
    const [listed, isChange] = [now.changes ?? [], now.change_count > 0];
    update(title, [actor(now), isChange], () => [h("h2", `Step ${id} · ${actor(now)}`), ...actions(w, now)]);
    update(head, { ...now, changes: 0, change_count: 0 }, () => verdicts(now));
    update(command, now.command, () => (now.command ? [h("h3", "Command"), codeBlock(now.command, "bash")] : []));
    update(output, now.output, () => (now.output ? [h("h3", "Output"), h("pre.output", visible(now.output))] : []));
    update(summary, now.change_count, () => [counted(now.change_count, "change")]);
    update(list, listed, () =>
      listed.map((change) => h("li", ...changeLine(change, (path) => link("", to.file(path, change.op === "removed" ? `${id}^` : String(id)), pathText(path))))),
    );
    changes.hidden = !isChange;
    // The diff says all there is to say of plain changes to files.
    if (!step) changes.open = listed.length < 20 && listed.some((change) => change.to || change.lost || change.type !== "file");
    update(data, [now.arguments, now.result], () => [!now.command && folded("Arguments", now.arguments, !isChange), folded("Result", now.result, !isChange && !now.command)]);
  }

  return {
    element: h("div", title, head, command, output, changes, failure, changeset.element, data),
    async refresh() {
      const { running, change_count: count } = await load(pager.page);
      if (settled || !count) return;
      const error = await changeset.refresh().catch((error) => error);
      update(failure, error?.message, () => [error && problem(error)]);
      settled = !running && !error;
    },
    isLive: () => !!step?.running,
    move: () => changeset.move(),
    keys: changeset.keys,
  };
}

/**
 * @param {Workspace} w
 * @param {Step} step
 */
function actions(w, step) {
  return [
    link("button", { view: "files", at: String(step.id), of: "", part: "" }, "Files at this step"),
    link("button", to.review({ compare: "points", from: String(step.id) }), "Changes since"),
    !w.origin.project && button("", () => makeFork(w, String(step.id)), "Fork"),
    Object.assign(button("", () => restore(w, String(step.id)), "Restore"), { title: "Make the workspace what this step left" }),
    step.change_count > 0 && Object.assign(button("", () => undo(w, step.id), "Undo ", h("kbd", "u")), { id: "undo" }),
  ];
}

/** @param {Step} step */
function verdicts(step) {
  const stepLink = (/** @type {number} */ id) => link("", to.step(id), `step ${id}`);
  return [
    h("p.facts", facts(step), ...(step.undoes ? [" · takes back ", stepLink(step.undoes)] : [])),
    !!step.undone_by && h("p.warning", "This was undone by ", stepLink(step.undone_by), "."),
    step.running && step.kind !== "process" && h("progress"),
    step.error && problem(step.error),
    ...(step.denied ?? []).map(({ op, path }) => problem(`Denied: ${op} ${path}`)),
    step.shared && h("p.warning", `Some of these changes may be others': ${visible(step.shared)}.`),
    step.withheld && h("p.faint", `Some of its text is not shown: ${visible(step.withheld)}.`),
  ];
}

/** @param {Step} step */
function facts(step) {
  const { process, duration_ms: ms } = step;
  const parts = [
    date(step.time),
    step.running ? "running" : ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(1)} s`,
    step.exit_code !== undefined && `exit ${step.exit_code}`,
    process && `pid ${process.pid}, user ${process.user ?? process.uid}`,
    step.name,
    step.thread && `thread ${step.thread}`,
    step.call_id && `call ${step.call_id}`,
  ];
  return visible(parts.filter(Boolean).join(" · "));
}

/**
 * @param {string} title
 * @param {unknown} value
 * @param {boolean} open
 */
function folded(title, value, open) {
  return !!value && Object.assign(h("details", h("summary", title), codeBlock(JSON.stringify(value, null, 2), "json")), { open });
}
