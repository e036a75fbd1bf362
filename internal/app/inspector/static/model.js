// @ts-check
// What the API answers, as far as the page uses it.

/**
 * @typedef {{op: string, path: string, to?: string, type: string, lost?: string}} Change
 * @typedef {{path: string, reason: string}} Problem
 * @typedef {{name: string, type: string, size: number, route?: string, lost?: string}} Entry
 * @typedef {{match: string, backend: string, spec: string, persistent: boolean}} Route
 * @typedef {{mountpoint: string, routes: Route[] | null, threads?: object}} Status
 * @typedef {{name: string, step: number, time: string}} Checkpoint
 * @typedef {{name: string, created: string, at?: string, changes: number, error?: string, uncovered?: Problem[]}} Fork
 * @typedef {{id: string, labels: Record<string, string> | null, used: string, error?: string}} Thread
 * @typedef {{step?: number, changes: Change[], conflicts: Problem[], skipped: Problem[], warnings: string[]}} Outcome
 * @typedef {{
 *   id: number, kind: string, time: string, duration_ms: number, running?: boolean,
 *   tool?: string, thread?: string, call_id?: string, name?: string, undoes?: number, undone_by?: number,
 *   process?: {pid: number, name: string, uid: number, user?: string},
 *   command?: string, exit_code?: number, failed?: boolean, error?: string,
 *   arguments?: unknown, result?: unknown, output?: string, withheld?: string, shared?: string,
 *   paths?: string[], denied?: {op: string, path: string}[], change_count: number, changes?: Change[],
 * }} Step
 */

/**
 * A changed file or, if count is not zero, so many at or below its path.
 * @typedef {{
 *   path: string, kind: string, added: number, removed: number,
 *   binary: boolean, ignored: boolean, git: boolean, count: number, note: string,
 * }} FileStat
 */

/**
 * What `deepmount ui` was started on. In the project of a run, the forks are its named runs.
 * @typedef {{name: string, thread: string, fork: string, remote: boolean, project: string, runs: string[]}} Origin
 */

export {};
