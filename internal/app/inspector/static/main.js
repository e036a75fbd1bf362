// @ts-check
// The page's frame: it shows what the address says, and has the keys and the theme.

import { adjust, go, here, link, onMove, to } from "./address.js";
import { request, Workspace } from "./api.js";
import { checkpointsView } from "./checkpoints-view.js";
import { byId, fill, h, messageOf, pathText, update, visible } from "./dom.js";
import { fileView } from "./file-view.js";
import { forksView, runsView } from "./forks-view.js";
import { follow, onSteps } from "./live.js";
import { Pane } from "./pane.js";
import { undo } from "./revert.js";
import { reviewView } from "./review-view.js";
import { stepView } from "./step-view.js";
import { threadsView } from "./threads-view.js";
import { Timeline } from "./timeline.js";
import { treeView } from "./tree.js";
import { current } from "./widgets.js";

/** @import {View} from "./pane.js" */

const titles = { timeline: "Timeline", files: "Files", review: "Review", checkpoints: "Checkpoints", forks: "Forks", threads: "Threads" };
const detail = new Pane(byId("detail"));
const tree = new Pane(byId("files-pane"));
const timeline = new Timeline();

/** @type {Workspace} */
let w;
let connection = new AbortController();
/** Whether the workspace has answered yet. */
let known = false;

/** @param {Workspace} workspace */
function enter(workspace) {
  connection.abort();
  [w, connection, known] = [workspace, new AbortController(), false];
  for (const pane of [detail, tree]) {
    pane.stop();
    fill(pane.element);
  }
  timeline.leave();
  void follow(w, connection.signal, {
    connected() {
      known = detail.stepped = tree.stepped = true;
      showConnection("");
      if (!w.needsThread) timeline.enter(w);
      show();
    },
    lost(error) {
      showConnection(messageOf(error));
    },
  });
}

/** @param {string} trouble */
function showConnection(trouble) {
  update(byId("live"), !trouble, () => [trouble ? h("span.failed", "○ not connected") : h("span.created", "● live")]);
  update(byId("trouble"), trouble, () => [trouble]);
  byId("trouble").hidden = !trouble;
}

function viewName() {
  if (w.needsThread) return "threads";
  return Object.keys(titles).find((name) => name === here().view) ?? "timeline";
}

function show() {
  const { thread, fork } = here();
  if (thread !== w.thread || fork !== w.fork) enter(new Workspace(w.origin, thread, fork));
  const name = viewName();
  showHeader(name);
  const sides = ["timeline", "files", "review"];
  for (const side of sides) byId(`${side}-pane`).hidden = side !== name;
  byId("side").hidden = !known || !sides.includes(name);
  if (!known) return;
  if (name === "timeline") timeline.move();
  if (name === "files") tree.show([thread, fork, here().at], () => treeView(w, here().at || "now"));
  else tree.stop();
  const [identity, make] = detailOf(name);
  detail.show([thread, fork, name, ...identity], make);
}

/**
 * Returns what tells the address's view from others of its kind, and the way to make it.
 * @param {string} name
 * @returns {[unknown[], () => View]}
 */
function detailOf(name) {
  const a = here();
  const hint = (/** @type {string} */ text) => () => ({ element: h("p.empty", text), refresh: async () => {} });
  switch (name) {
    case "timeline":
      return [[a.step], a.step ? () => stepView(w, Number(a.step)) : hint("Each tool call, command and change shows here as a step.")];
    case "files":
      return [[a.path, a.at, a.of, a.part], a.path ? () => fileView(w, a) : hint("Choose a file to read it, and to see its versions.")];
    case "review":
      return [[a.compare, a.from, a.to, a.route, a.against], () => reviewView(w, a, byId("review-pane"))];
    case "checkpoints":
      return [[], () => checkpointsView(w)];
    case "forks":
      return [[], () => (w.origin.project ? runsView(w) : forksView(w))];
  }
  return [[], () => threadsView(w)];
}

/** @param {string} name */
function showHeader(name) {
  const offered = Object.entries(titles).filter(([view]) => (view === "threads" ? !w.origin.thread && (w.thread || w.needsThread) : !w.needsThread));
  const tab = (/** @type {string[]} */ [view, title]) => Object.assign(current(view === name, link("", { view, find: "" }, title)), { id: `${view}-tab` });
  update(byId("tabs"), [name, offered, w.thread, w.fork], () => offered.map(tab));
  const forks = w.fork ? w.fork.split("/") : [];
  update(byId("place"), [w.thread, w.fork], () => [
    link("top", to.workspace(w.origin.thread, ""), pathText(w.origin.name)),
    w.thread && link("chip", to.workspace(w.thread, ""), h("small", "thread "), pathText(w.thread)),
    ...forks.map((fork, i) => link("chip", to.workspace(w.thread, forks.slice(0, i + 1).join("/")), h("small", "fork "), pathText(fork))),
  ]);
  const subject = { timeline: here().step && `Step ${here().step}`, files: here().path }[name];
  document.title = visible([subject || titles[/** @type {keyof titles} */ (name)], w.fork, w.thread, "deepmount"].filter(Boolean).join(" · "));
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = dataset.theme = dark ? "light" : "dark";
}

/** @type {Record<string, () => unknown>} */
const keys = {
  t: () => (go({ view: "timeline" }), byId("timeline").focus()),
  f: () => (go({ view: "files" }), byId("files-pane").focus()),
  r: () => (go({ view: "review" }), byId("detail").focus()),
  c: () => go({ view: "checkpoints", find: "" }),
  // The address has the step at once, while its view may still be loading.
  u: () => viewName() === "timeline" && here().step && undo(w, Number(here().step)),
  "/": () => /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[type=search]")]).find((field) => field.offsetParent)?.focus(),
};

/** @param {KeyboardEvent} event */
function press(event) {
  const typing = event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select");
  if (typing || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  const action = detail.view?.keys?.[event.key] ?? keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

async function start() {
  const origin = await (await request("origin")).json();
  if (!location.hash) adjust({ thread: origin.thread, fork: origin.fork, view: origin.project ? "review" : "timeline" });
  enter(new Workspace(origin, here().thread, here().fork));
  onMove(show);
  onSteps(() => (detail.stepped = tree.stepped = true));
  document.addEventListener("keydown", press);
  show();
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
byId("theme").addEventListener("click", toggleTheme);
start().catch((error) => showConnection(messageOf(error)));
