// @ts-check
// What a review compares: the address's choice, the default, and the controls that change it.

import { go, link, to } from "./address.js";
import { ofFork, ofPending, ofPoints, ofRuns } from "./comparison.js";
import { h, pathText } from "./dom.js";
import { current, pointField, select } from "./widgets.js";

/**
 * @import {Address} from "./address.js"
 * @import {Workspace} from "./api.js"
 * @import {Comparison} from "./comparison.js"
 * @import {Child} from "./dom.js"
 * @typedef {{kind: string, comparison: Comparison, controls: Child[], isLive: boolean, from?: string}} Subject
 */

/** Stands in the address for the run that has no name. */
const mainRun = "/";

/**
 * Returns the overlays that lie over real directories. A worktree's repository goes with its files.
 * @param {Workspace} w
 */
function overlays(w) {
  if (w.fork && !w.origin.project) return [];
  return (w.status.routes ?? []).filter(({ backend, match }) => backend === "overlay" && /^\/([^*?[{]*\/)?$/.test(match) && !match.startsWith("/.deepmount"));
}

/**
 * Returns the latest checkpoint, or else the start of the history.
 * @param {Workspace} w
 */
async function defaultStart(w) {
  const latest = (await w.checkpoints()).at(-1);
  if (latest) return latest.name;
  const [oldest] = (await w.get("v1/history/steps", { after: 0, limit: 1 })).steps;
  return oldest ? `${oldest.id}^` : "now";
}

/**
 * Returns what an address compares, and the links to the other kinds of comparison.
 * @param {Workspace} w
 * @param {Address} address
 */
export async function pick(w, address) {
  const { project } = w.origin;
  /** @type {string[]} */
  const forks = project ? (await w.get("origin")).runs : (await w.parent.forks()).map(({ name }) => name);
  const routes = overlays(w);
  const kind = address.compare || (routes.length ? "pending" : w.fork && !project ? "fork" : "points");
  const subject = kind === "pending" ? pending(w, address) : kind !== "fork" ? await points(w, address) : project ? runs(w, address, forks) : fork(w, address, forks);
  const forkTo = w.fork || project ? {} : to.workspace(w.thread, forks[0]);
  const kinds = h(
    "span.segments",
    routes.length > 0 && current(kind === "pending", link("button", to.review({ compare: "pending" }), "Pending")),
    current(subject.kind === "points", link("button", to.review({ compare: "points" }), "Two points")),
    forks.length > Number(!!project) && current(kind === "fork", link("button", { ...forkTo, ...to.review({ compare: "fork" }) }, "Forks")),
  );
  return { ...subject, controls: [kinds, ...subject.controls] };
}

/**
 * @param {Workspace} w
 * @param {Address} address
 * @returns {Promise<Subject>}
 */
async function points(w, address) {
  const [from, until] = [address.from || (await defaultStart(w)), address.to || "now"];
  const change = (/** @type {Partial<Address>} */ side) => go(to.review({ compare: "points", from, to: until, ...side }));
  const controls = [pointField(w, "From", from, (from) => change({ from })), pointField(w, "To", until, (to) => change({ to }))];
  return { kind: "points", comparison: ofPoints(w, from, until), controls, isLive: [from, until].includes("now"), from: until === "now" && from !== "now" ? from : undefined };
}

/**
 * @param {Workspace} w
 * @param {Address} address
 * @returns {Subject}
 */
function pending(w, address) {
  const routes = overlays(w);
  const route = routes.find(({ match }) => match === address.route) ?? routes[0];
  if (!route) throw new Error("This workspace has no overlay route, so nothing is pending.");
  const dir = /^overlay:([^?]+)/.exec(route.spec)?.[1];
  const controls = [
    routes.length > 1 && select("Route", routes.map(({ match }) => [match, match]), route.match, (route) => go(to.review({ compare: "pending", route }))),
    h("span.faint", "against ", dir ? pathText(dir) : "the real directory"),
  ];
  return { kind: "pending", comparison: ofPending(w, route.match), controls, isLive: true };
}

/**
 * @param {Workspace} w
 * @param {Address} address
 * @param {string[]} siblings
 * @returns {Subject}
 */
function fork(w, address, siblings) {
  if (!w.fork) throw new Error("Choose a fork to compare, under Forks.");
  const against = address.against || "start";
  const show = (/** @type {string} */ name, /** @type {string} */ against) =>
    go({ ...to.workspace(w.thread, w.parent.child(name).fork), ...to.review({ compare: "fork", against: against === name ? "" : against }) });
  const others = siblings.filter((name) => name !== w.forkName).map((name) => [name, `fork ${name}`]);
  const controls = [
    select("Fork", siblings.map((name) => [name, `fork ${name}`]), w.forkName, (name) => show(name, against)),
    h("span.faint", "against"),
    select("Against", [["start", "its start"], ["parent", "its parent now"], ...others], against, (other) => show(w.forkName, other)),
  ];
  return { kind: "fork", comparison: ofFork(w, against), controls, isLive: true };
}

/**
 * @param {Workspace} w
 * @param {Address} address
 * @param {string[]} names
 * @returns {Subject}
 */
function runs(w, address, names) {
  const options = names.map((name) => [name || mainRun, name ? `fork ${name}` : "the main run"]);
  const others = options.filter(([name]) => name !== (w.fork || mainRun));
  const against = address.against || others[0]?.[0] || mainRun;
  const nameOf = (/** @type {string} */ value) => (value === mainRun ? "" : value);
  const controls = [
    select("Fork", options, w.fork || mainRun, (name) => go({ ...to.workspace("", nameOf(name)), ...to.review({ compare: "fork" }) })),
    h("span.faint", "against"),
    select("Against", others, against, (against) => go(to.review({ compare: "fork", against }))),
  ];
  return { kind: "runs", comparison: ofRuns(w, nameOf(against)), controls, isLive: true };
}
