// @ts-check
// One step: what was asked, what came of it, and the way back.

import { get, undo } from "./api.js";
import { diffView } from "./diff.js";
import { button, byId, counted, fill, h, problem, visible } from "./dom.js";
import { actor, changeList } from "./steps.js";

/**
 * @import {Outcome, Step} from "./api.js"
 * @import {Places} from "./main.js"
 */

/**
 * @param {number} id
 * @param {Places} go
 */
export async function stepView(id, go) {
  /** @type {Step} */
  const step = await get(`v1/history/steps/${id}`, { limit: 200 });
  const changes = step.changes ?? [];
  const undoButton = button("", () => void confirmUndo(id, go), "Undo ", h("kbd", "u"));
  undoButton.id = "undo";
  /** @type {Parameters<typeof changeList>[1]} */
  const link = (path, change) =>
    change.type === "dir"
      ? h("span.path", `${visible(path)}/`)
      : button("link", () => go.file(path, change.op === "removed" ? `${id}^` : String(id)), h("span.path", visible(path)));
  return [
    h("div.bar", h("h2", `Step ${id} · ${actor(step)}`), button("", () => go.tree(String(id)), "Files at this step"), changes.length > 0 && undoButton),
    h("p.facts", facts(step)),
    step.error && problem(visible(step.error)),
    ...(step.denied ?? []).map(({ op, path }) => problem(`Denied: ${op} ${visible(path)}`)),
    step.withheld && h("p.faint", step.withheld),
    ...block("Command", step.command),
    ...block("Output", step.output),
    ...(changes.length
      ? [
          h("h3", counted(step.change_count, "change")),
          changeList(changes, link),
          step.change_count > changes.length && h("p.faint", `and ${step.change_count - changes.length} more`),
          h("h3", "Diff"),
          await diffView({ step: id }).catch(problem),
        ]
      : []),
    !step.command && folded("Arguments", step.arguments, !changes.length),
    folded("Result", step.result, !changes.length),
  ];
}

/** @param {Step} step */
function facts(step) {
  const { process, duration_ms: ms } = step;
  const parts = [
    new Date(step.time).toLocaleString(),
    step.running ? "running" : ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(1)} s`,
    step.exit_code !== undefined && `exit ${step.exit_code}`,
    process && `pid ${process.pid}, user ${process.user ?? process.uid}`,
    step.name,
    step.undoes && `takes back step ${step.undoes}`,
    step.undone_by && `undone by step ${step.undone_by}`,
    step.thread && `thread ${step.thread}`,
    step.call_id && `call ${step.call_id}`,
  ];
  return visible(parts.filter(Boolean).join(" · "));
}

/**
 * @param {string} title
 * @param {string | undefined} text
 */
function block(title, text) {
  return text ? [h("h3", title), h("pre", visible(text))] : [];
}

/**
 * @param {string} title
 * @param {unknown} value
 * @param {boolean} open
 */
function folded(title, value, open) {
  return !!value && Object.assign(h("details", h("summary", title), h("pre", visible(JSON.stringify(value, null, 2)))), { open });
}

/**
 * Shows what an undo would do, and does it on a second word.
 * @param {number} id
 * @param {Places} go
 */
async function confirmUndo(id, go) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const attempt = async (/** @type {boolean} */ dryRun) => {
    const close = button("", () => dialog.close(), "Close");
    const title = Object.assign(h("h2", `Undo step ${id}`), { id: "dialog-title" });
    try {
      const outcome = await undo(id, dryRun);
      if (outcome.step) go.step(outcome.step);
      if (outcome.step && !outcome.skipped.length) return dialog.close();
      const possible = dryRun && !outcome.conflicts.length && outcome.changes.length > 0;
      fill(dialog, title, ...account(outcome), h("div.bar", close, possible && button("danger", () => void attempt(false), "Undo it")));
    } catch (error) {
      fill(dialog, title, problem(error), h("div.bar", close));
    }
    if (!dialog.open) dialog.showModal();
    close.focus();
  };
  await attempt(true);
}

/** @param {Outcome} outcome */
function account({ changes, conflicts, skipped, warnings }) {
  const reasons = (/** @type {Outcome["skipped"]} */ problems) => problem(problems.map((p) => visible(`${p.path}: ${p.reason}`)).join("\n"));
  if (conflicts.length) return [h("p", "It cannot be undone, because of these files:"), reasons(conflicts)];
  return [
    changes.length ? changeList(changes.slice(0, 200), (path) => h("span.path", visible(path))) : h("p", "There is nothing to change."),
    changes.length > 200 && h("p.faint", `and ${changes.length - 200} more`),
    ...(skipped.length ? [h("p", "These cannot be restored:"), reasons(skipped)] : []),
    ...warnings.map((warning) => h("p.faint", warning)),
  ];
}
