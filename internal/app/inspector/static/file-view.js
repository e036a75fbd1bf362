// @ts-check
// One file at one point, with its versions.

import { link, to } from "./address.js";
import { hasStatus } from "./api.js";
import { CardList } from "./changeset.js";
import { ofStep } from "./comparison.js";
import { button, fill, h, pathText, problem, update } from "./dom.js";
import { Preview } from "./preview.js";
import { forget, restore } from "./revert.js";
import { actor, capital, clock, when } from "./steps.js";
import { arrowKeys, current, setTabStop } from "./widgets.js";

/**
 * @import {Address} from "./address.js"
 * @import {Workspace} from "./api.js"
 * @import {Change, Step} from "./model.js"
 * @import {View} from "./pane.js"
 */

/** How many versions are asked for. It grows with each request for older ones. */
let versionLimit = 100;

/**
 * Returns the name under which each step changed a file. Where a step changed
 * several of the names that the file has had, the latest name counts.
 * @param {string} path
 * @param {{step: Step, change: Change}[]} versions Newest first.
 */
function named(path, versions) {
  const names = [path];
  const holds = (/** @type {string | undefined} */ dir, /** @type {string} */ name) => !!dir && `${name}/`.startsWith(`${dir}/`);
  const touches = (/** @type {Change} */ change, /** @type {string} */ name) => holds(change.path, name) || holds(change.to, name);
  return versions.map(({ step, change }) => {
    const changes = step.changes ?? [change];
    const name = names.find((name) => changes.some((change) => touches(change, name))) ?? change.to ?? change.path;
    for (const { op, path: from, to: destination = "" } of changes) {
      const moves = op === "exchanged" ? [[from, destination], [destination, from]] : [[from, destination]];
      for (const [source, target] of moves) {
        const earlier = names.filter((name) => holds(target, name)).map((name) => source + name.slice(target.length));
        names.push(...earlier.filter((name) => !names.includes(name)));
      }
    }
    return { step, name, op: (changes.findLast((change) => touches(change, name)) ?? change).op };
  });
}

/**
 * The path is always read as it is given, as `.deepmount/at` has it. Only a
 * version's link may lead to an earlier name.
 * @param {Workspace} w
 * @param {Address} address
 * @returns {View}
 */
export function fileView(w, { path, at: given, of, part }) {
  const [at, line] = [given || "now", of || path];
  const id = /^\d+$/.test(at) ? Number(at) : 0;
  const preview = new Preview(w.content(path, at), path, part);
  const cards = new CardList(ofStep(w, id), {});
  const [versions, content, change] = [h("div.versions"), h("div"), h("div")];
  arrowKeys(versions, { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 });
  /** Whether the point is a step that has not ended. */
  let running = false;
  let loaded = false;

  /**
   * @param {string} name
   * @param {string} point
   * @param {import("./dom.js").Child[]} label
   */
  const choice = (name, point, ...label) => {
    const element = link("button", { ...to.file(name, point), of: name === line ? "" : line }, ...label);
    return Object.assign(current(point === at, element), { id: `version-${point}` });
  };

  async function loadVersions() {
    const page = await w.get("v1/history/versions", { path: line, limit: versionLimit });
    const all = named(line, page.versions);
    running = all.some(({ step }) => step.id === id && step.running);
    const older = async () => {
      versionLimit = Math.min(10_000, versionLimit * 4);
      await loadVersions().catch((error) => fill(versions, problem(error)));
      /** @type {HTMLElement | undefined} */ (versions.children[all.length + 1])?.focus();
    };
    update(versions, [all.map(({ step, name, op }) => [step.id, name, op]), page.more], () => [
      choice(line, "now", "now"),
      ...all.map(({ step, name, op }) =>
        choice(name, String(step.id), h("b", String(step.id)), ` ${op} by ${actor(step)} `, name !== line && pathText(`as ${name} `), h("small", clock(step))),
      ),
      page.more && button("", older, "Older"),
    ]);
    setTabStop(versions);
    return all;
  }

  async function loadContent() {
    try {
      await preview.refresh();
      update(content, true, () => [preview.element]);
    } catch (error) {
      if (hasStatus(error, 0, 502)) throw error;
      const earlier = id > 0 && hasStatus(error, 404) && h("p", link("", { at: `${id}^` }, "See it before this step"));
      update(content, String(error), () => [problem(error), earlier]);
    }
  }

  async function loadChange() {
    const files = await cards.stat(path, true);
    cards.show(files);
    update(change, files.length, () => (files.length ? [h("h3", `What step ${id} did to it`), cards.element] : []));
    await cards.reload();
  }

  const download = Object.assign(h("a.button", "Download"), { href: w.content(path, at), download: path.split("/").at(-1) });
  const actions = [
    id > 0 && link("button", to.step(id), `Show step ${id}`),
    at !== "now" && link("button", { ...to.review({ compare: "points", from: at }), filter: path }, "Compare with now"),
    at !== "now" && button("", () => restore(w, at, path), "Restore this version"),
    download,
    button("", () => forget(w, path), "Forget its past"),
  ];
  return {
    // The versions come first for the keyboard, and the style sheet puts the title above them.
    element: h("div.file-view", versions, h("div.bar.title", h("h2", pathText(path)), ...actions), h("h3", capital(when(at))), content, change),
    async refresh(stepped) {
      const mayDiffer = !loaded || running || at === "now";
      if (mayDiffer) await loadContent();
      if (stepped) await loadVersions();
      if (mayDiffer && id > 0) await loadChange();
      loaded = true;
    },
    isLive: () => at === "now" || running,
  };
}
