// @ts-check
// Calls to a workspace, by way of `deepmount ui`.

/**
 * @import {Checkpoint, Fork, Origin, Status, Step} from "./model.js"
 * @typedef {Record<string, string | number | boolean | undefined>} Query
 */

export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status Zero if nothing answered.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export function hasStatus(error, ...statuses) {
  return error instanceof Refusal && statuses.includes(error.status);
}

/**
 * @param {string} url
 * @param {RequestInit} [init]
 */
export async function request(url, init) {
  const response = await fetch(url, init).catch(() => {
    throw new Refusal("`deepmount ui` has stopped. Run it again, and open the address that it prints.", 0);
  });
  if (!response.ok) throw new Refusal((await response.json().catch(() => ({}))).error ?? response.statusText, response.status);
  return response;
}

/**
 * Reads the start of an answer that may be huge.
 * @param {string} url
 * @param {number} limit
 */
export async function opening(url, limit) {
  const body = /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ ((await request(url)).body).getReader();
  const parts = [];
  for (let length = 0; length <= limit; ) {
    const { value } = await body.read();
    if (!value) break;
    parts.push(value);
    length += value.length;
  }
  body.cancel().catch(() => {}); // the rest is not wanted, however it ends
  const all = new Blob(parts);
  return { text: new TextDecoder("utf-8", { ignoreBOM: true }).decode(await all.arrayBuffer()), cut: all.size > limit };
}

/** One workspace: the only one, a thread's or a fork's. What is done through it never reaches another. */
export class Workspace {
  /** @type {Status} As of the latest connection. */
  status = { mountpoint: "", routes: [] };

  /**
   * @param {Origin} origin
   * @param {string} thread
   * @param {string} fork Its name, after those of the forks above it and slashes.
   */
  constructor(origin, thread, fork) {
    this.origin = origin;
    this.thread = thread;
    this.fork = fork;
  }

  /** True of a daemon with a workspace for each thread, while none is chosen. */
  get needsThread() {
    return !this.thread && !!this.status.threads;
  }

  get forkName() {
    return this.fork.slice(this.fork.lastIndexOf("/") + 1);
  }

  get parent() {
    return new Workspace(this.origin, this.thread, this.fork.split("/").slice(0, -1).join("/"));
  }

  /** @param {string} name */
  child(name) {
    return new Workspace(this.origin, this.thread, [this.fork, name].filter(Boolean).join("/"));
  }

  /**
   * @param {string} route
   * @param {Query} [query]
   */
  url(route, query = {}) {
    const given = Object.entries(query).flatMap(([key, value]) => (value === undefined ? [] : [[key, String(value)]]));
    return `${route}?${new URLSearchParams([...given, ["in_thread", this.thread], ["in_fork", this.fork]])}`;
  }

  /**
   * @param {string} route
   * @param {Query} [query]
   */
  async get(route, query) {
    return (await request(this.url(route, query))).json();
  }

  /**
   * @param {string} route
   * @param {object} body
   */
  async post(route, body) {
    return (await request(this.url(route), { method: "POST", body: JSON.stringify(body) })).json();
  }

  /**
   * @param {string} route
   * @param {Query} [query]
   */
  async delete(route, query) {
    await request(this.url(route, query), { method: "DELETE" });
  }

  /**
   * Returns the address of a file's bytes.
   * @param {string} path
   * @param {string} at
   */
  content(path, at) {
    return this.url("v1/history/content", { path, at });
  }

  /**
   * @param {number} id
   * @param {Query} [query]
   * @returns {Promise<Step>}
   */
  step(id, query) {
    return this.get(`v1/history/steps/${id}`, query);
  }

  /** @returns {Promise<Checkpoint[]>} Oldest first. */
  async checkpoints() {
    return (await this.get("v1/history/checkpoints")).checkpoints ?? [];
  }

  /** @returns {Promise<Fork[]>} */
  async forks() {
    return (await this.get("v1/forks")).forks ?? [];
  }
}
