// @ts-check
// The workspace's API, as far as the page uses it.

/**
 * @typedef {{op: string, path: string, to?: string, type: string, lost?: string}} Change
 * @typedef {{path: string, reason: string}} Problem
 * @typedef {{name: string, type: string, size: number, route?: string, lost?: string}} Entry
 * @typedef {{match: string, backend: string, persistent: boolean}} Route
 * @typedef {{step?: number, changes: Change[], conflicts: Problem[], skipped: Problem[], warnings: string[]}} Outcome
 * @typedef {Record<string, string | number>} Query
 * @typedef {{
 *   id: number, kind: string, time: string, duration_ms: number, running?: boolean,
 *   tool?: string, thread?: string, call_id?: string, name?: string, undoes?: number, undone_by?: number,
 *   process?: {pid: number, name: string, uid: number, user?: string},
 *   command?: string, exit_code?: number, failed?: boolean, error?: string,
 *   arguments?: unknown, result?: unknown, output?: string, withheld?: string,
 *   paths?: string[], denied?: {op: string, path: string}[], change_count: number, changes?: Change[],
 * }} Step
 */

/**
 * @param {string} route
 * @param {Query} query
 */
export function address(route, query) {
  return `${route}?${new URLSearchParams(Object.entries(query).map(([key, value]) => [key, String(value)]))}`;
}

/**
 * @param {string} route
 * @param {Query} query
 * @param {RequestInit} [init]
 */
async function request(route, query, init) {
  const response = await fetch(address(route, query), init);
  if (!response.ok) {
    throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  }
  return response;
}

/**
 * @param {string} route
 * @param {Query} [query]
 */
export async function get(route, query = {}) {
  return (await request(route, query)).json();
}

/**
 * @param {number} step
 * @param {boolean} dryRun
 * @returns {Promise<Outcome>}
 */
export async function undo(step, dryRun) {
  const body = JSON.stringify({ step, dry_run: dryRun });
  return (await request("v1/history/undo", {}, { method: "POST", body })).json();
}

/** @param {Response} response */
function reader(response) {
  return /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ (response.body).getReader();
}

/**
 * Reads the start of an answer that may be huge.
 * @param {string} route
 * @param {Query} query
 * @param {number} limit
 */
export async function opening(route, query, limit) {
  const body = reader(await request(route, query));
  const parts = [];
  for (let length = 0; length <= limit; ) {
    const { value } = await body.read();
    if (!value) break;
    parts.push(value);
    length += value.length;
  }
  void body.cancel();
  const all = new Blob(parts);
  return { bytes: new Uint8Array(await all.slice(0, limit).arrayBuffer()), cut: all.size > limit };
}

/**
 * Passes on steps in batches as they happen, until the stream ends.
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {(steps: Step[]) => void} receive Called with none once connected.
 */
export async function follow(query, signal, receive) {
  const body = reader(await request("v1/history/follow", query, { signal }));
  const decoder = new TextDecoder();
  receive([]);
  for (let rest = ""; ; ) {
    const { value } = await body.read();
    if (!value) return;
    const lines = (rest + decoder.decode(value, { stream: true })).split("\n");
    rest = lines.pop() ?? "";
    receive(lines.map((line) => JSON.parse(line)));
  }
}
