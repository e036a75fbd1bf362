// @ts-check
// The dialog through which every action goes: its plan first, then a second word.

import { button, counted, fill, h, number, pathText, problem, visible } from "./dom.js";
import { announce, onSteps } from "./live.js";
import { changeLine } from "./steps.js";
import { pagedList } from "./widgets.js";

/**
 * @import {Child} from "./dom.js"
 * @import {Outcome, Problem} from "./model.js"
 */

/**
 * @typedef {object} Offer How a plan is shown.
 * @property {Child[]} body
 * @property {string | false} [confirm] The button that carries it out, if it can be.
 * @property {Child[]} [others] Buttons for what to do instead.
 * @property {number} [changes] How many changes its step is to make.
 *
 * @typedef {object} Result
 * @property {Child[]} [report] What must be read afterwards. With none, the dialog closes.
 * @property {() => void} [next] Goes to what was made, unless the dialog has been left.
 */

/**
 * @template Plan
 * @typedef {object} Action
 * @property {string} title
 * @property {() => Promise<Plan>} plan Changes nothing.
 * @property {(plan: Plan, replan: () => void) => Offer} offer
 * @property {() => Promise<Result>} run
 * @property {boolean} [safe] True if it overwrites and removes nothing.
 */

/** @template Plan */
class PlanDialog {
  body = Object.assign(h("div.body"), { tabIndex: -1 });
  footer = h("div.bar");
  element = document.createElement("dialog");
  cancel = button("", () => this.element.close(), "Cancel");
  /** Counts the plans asked for, so that only the latest is shown. */
  asked = 0;

  /** @param {Action<Plan>} action */
  constructor(action) {
    this.action = action;
    const { element } = this;
    element.append(Object.assign(h("h2", visible(action.title)), { id: "dialog-title" }), this.body, this.footer);
    element.setAttribute("aria-labelledby", "dialog-title");
    element.addEventListener("close", () => element.open || element.remove());
    element.addEventListener("click", (event) => event.defaultPrevented && element.close()); // a link was followed in this tab
    element.addEventListener("keydown", ({ key, target }) => {
      if (key === "Enter" && target instanceof HTMLInputElement) /** @type {HTMLElement | null} */ (element.querySelector("#confirm"))?.click();
    });
  }

  /**
   * @param {Child[]} body
   * @param {string} leave The word for closing it.
   * @param {Child[]} [buttons]
   */
  draw(body, leave, buttons = []) {
    const isOpening = !this.element.open;
    this.cancel.textContent = leave;
    fill(this.body, ...body);
    fill(this.footer, this.cancel, ...buttons);
    if (isOpening) {
      closeDialogs();
      document.body.append(this.element);
      this.element.showModal();
    }
    if (isOpening || !this.body.contains(document.activeElement)) (this.body.querySelector("input") ?? this.cancel).focus();
  }

  /** @param {Child} [notice] */
  async replan(notice) {
    const mine = ++this.asked;
    this.footer.querySelector("#confirm")?.remove();
    try {
      const plan = await this.action.plan();
      if (mine === this.asked && this.element.open) this.offer(plan, notice);
    } catch (error) {
      if (mine === this.asked && this.element.open) this.draw([notice || problem(error)], "Close");
    }
  }

  /**
   * @param {Plan} plan
   * @param {Child} notice
   */
  offer(plan, notice) {
    const { body, confirm, others = [], changes } = this.action.offer(plan, () => void this.replan());
    const proceed = Object.assign(h(this.action.safe ? "button.primary" : "button.danger", confirm), { id: "confirm" });
    // The second half of a double click was not aimed at this button.
    proceed.addEventListener("click", (event) => event.detail > 1 || void this.carryOut(plan, changes));
    this.draw([notice, ...body], confirm || others.length ? "Cancel" : "Close", [...others, confirm && proceed]);
  }

  /**
   * @param {Plan} shown
   * @param {number} [total]
   */
  async carryOut(shown, total) {
    const [bar, count] = [document.createElement("progress"), h("p", "Checking that the plan still holds…")];
    // The buttons stay where they are, so that a second click meets no other.
    for (const element of this.footer.querySelectorAll("button")) element.disabled = element !== this.cancel;
    this.body.style.minHeight = `${this.body.offsetHeight}px`;
    this.draw([count, bar], "Close", [...this.footer.children].slice(1));
    const stop = onSteps((steps) => {
      const own = steps.findLast((step) => step.running && ["undo", "restore", "apply"].includes(step.kind));
      if (!own || !total) return;
      Object.assign(bar, { max: total, value: own.change_count });
      count.textContent = `${number(Math.min(own.change_count, total))} of ${counted(total, "change")}`;
    });
    try {
      const plan = await this.action.plan();
      if (JSON.stringify(plan) !== JSON.stringify(shown)) return this.offer(plan, h("p.warning", "Nothing was done, since the files have changed meanwhile. This is the plan now."));
      count.textContent = total ? `0 of ${counted(total, "change")}` : "Working…";
      bar.after(h("p.faint", "It goes on to its end even if you close this, or the page."));
      const { report = [], next } = await this.action.run();
      const wasOpen = this.element.open;
      if (report.some(Boolean)) this.draw(report, "Close");
      else this.element.close();
      if (wasOpen) next?.();
    } catch (error) {
      this.draw([problem(error)], "Close");
      await this.replan(problem(error));
    } finally {
      this.body.style.minHeight = "";
      stop();
      announce([]);
    }
  }
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.close();
    dialog.remove();
  }
}

addEventListener("popstate", closeDialogs);

/**
 * @template Plan
 * @param {Action<Plan>} action
 */
export function propose(action) {
  const dialog = new PlanDialog(action);
  dialog.draw([h("p.faint", "Working out what would change…")], "Cancel");
  void dialog.replan();
}

/**
 * @param {string} heading
 * @param {Problem[] | null | undefined} problems
 * @returns {Child[]}
 */
export function problemList(heading, problems) {
  if (!problems?.length) return [];
  return [h("div.warning", heading, pagedList(problems, ({ path, reason }) => [h("b", pathText(path)), ` ${visible(reason)}`]))];
}

/**
 * Says what an undo, a restore or a merge would do.
 * @param {Outcome} outcome
 */
export function account({ changes, skipped, warnings }) {
  return [
    h("p", changes.length ? `This makes ${counted(changes.length, "change")}, as one step that can be undone.` : "There is nothing to change."),
    ...warnings.map((warning) => h("p.warning", visible(warning))),
    ...problemList("These stay as they are:", skipped),
    pagedList(changes, (change) => changeLine(change)),
  ];
}

/**
 * Says what an undo, a restore or a merge has left undone.
 * @param {Outcome} outcome
 */
export function shortfall({ conflicts, skipped }) {
  return [...problemList("Nothing was changed, because of these files:", conflicts), ...problemList("The rest is done, but these could not be changed:", skipped)];
}
