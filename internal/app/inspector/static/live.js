// @ts-check
// The connection that tells of steps as they happen. It is a WebSocket, since a
// browser allows one server only six ordinary connections, among all its tabs.

import { sleep } from "./dom.js";

/**
 * @import {Workspace} from "./api.js"
 * @import {Step} from "./model.js"
 * @typedef {{connected(): void, lost(error: unknown): void}} Watcher
 */

/** @type {Set<(steps: Step[]) => void>} */
const listeners = new Set();

/**
 * Passes on each batch of new or changed steps, and returns the way to stop that.
 * @param {(steps: Step[]) => void} listener
 */
export function onSteps(listener) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/**
 * Tells the listeners that the workspace has changed, with the steps if there are any.
 * @param {Step[]} steps
 */
export function announce(steps) {
  for (const listener of listeners) listener(steps);
}

/**
 * Follows a workspace until the signal, and connects again whenever it must.
 * @param {Workspace} w
 * @param {AbortSignal} signal
 * @param {Watcher} watcher
 */
export async function follow(w, signal, watcher) {
  while (!signal.aborted) {
    try {
      await connect(w, signal, watcher);
    } catch (error) {
      if (!signal.aborted) watcher.lost(error);
      await sleep(1000);
    }
  }
}

/**
 * @param {Workspace} w
 * @param {AbortSignal} signal
 * @param {Watcher} watcher
 */
async function connect(w, signal, watcher) {
  w.status = await w.get("v1/status");
  signal.throwIfAborted();
  if (w.needsThread) {
    watcher.connected();
    return sleep(3000);
  }
  /** @type {Step[]} */
  const latest = (await w.get("v1/history/steps", { limit: 200 })).steps;
  signal.throwIfAborted();
  const running = latest.findLast((step) => step.running);
  const url = new URL(w.url("follow", { after: running ? running.id - 1 : (latest[0]?.id ?? 0) }), location.href);
  const socket = new WebSocket(url.href.replace(/^http/, "ws"));
  const close = () => socket.close();
  let opened = false;
  signal.addEventListener("abort", close);
  socket.addEventListener("open", () => {
    opened = true;
    watcher.connected();
  });
  socket.addEventListener("message", ({ data }) => signal.aborted || announce(JSON.parse(data)));
  await new Promise((resolve) => socket.addEventListener("close", resolve));
  signal.removeEventListener("abort", close);
  if (!opened) throw new Error("New steps cannot be followed. A proxy in between must let WebSockets through.");
  await sleep(200); // the next attempt finds out why it ended
}
