// The calls that make, compare, merge and delete forks. Each goes to the fork's parent.
import { randomBytes } from "node:crypto";

import { forkRoute } from "./caller.js";
import { type Calls, checked } from "./calls.js";
import { DeepmountError } from "./errors.js";
import { type Problem, type Rewind, describe } from "./history.js";
import { decode } from "./transport.js";

/** What is known of a fork. */
export interface Fork {
  name: string;
  path: string;
  created: string;
  /** The number of paths with work that is not merged. */
  changes: number;
  bytes: number;
  merges: number;
  at?: string;
  /** What a new fork lacks of its parent. */
  uncovered?: Problem[];
  error?: string;
}

export interface ForkOptions {
  /** A checkpoint's name or a step's id to start from, instead of the present. */
  at?: string | number;
}

/** Settles a conflict for the parent, for the fork, or in text by writing both sides' lines. */
export type Strategy = "ours" | "theirs" | "markers";

export interface MergeOptions {
  /** Only these files and directories. */
  paths?: string[];
  strategy?: Strategy;
  /** Other strategies for some paths. */
  choices?: Record<string, Strategy>;
  /** Returns the changes or the conflicts, and changes nothing. */
  dryRun?: boolean;
}

/** What a merge changed or, in a dry run, would change. */
export interface Merged extends Rewind {
  /** The conflicts that a strategy decided. */
  settled: Problem[];
  /** The git refs that both sides moved. Each has kept its value, and the fork's is `saved_as`. */
  branches: { repository: string; ref: string; saved_as: string }[];
}

/** A merge was refused, and changed nothing. */
export class MergeConflictError extends DeepmountError {
  override name = "MergeConflictError";

  constructor(
    message: string,
    readonly conflicts: Problem[],
  ) {
    super(message);
  }
}

export async function make(
  calls: Calls,
  name = `fork-${randomBytes(4).toString("hex")}`,
  { at }: ForkOptions = {},
): Promise<Fork> {
  if (at === "") {
    throw new TypeError("at is empty: give a checkpoint's name or a step's id, or leave it out");
  }
  return decode<Fork>(checked(await calls.post("/v1/forks", { name, at: at?.toString() })));
}

export async function get(calls: Calls, name: string): Promise<Fork> {
  return decode<Fork>(checked(await calls.send("GET", forkRoute(name))));
}

export async function find(calls: Calls, name: string): Promise<Fork | undefined> {
  const response = await calls.send("GET", forkRoute(name));
  return decode(response).code === "fork_not_found" ? undefined : decode<Fork>(checked(response));
}

export async function getAll(calls: Calls): Promise<Fork[]> {
  return decode<{ forks: Fork[] }>(checked(await calls.send("GET", "/v1/forks"))).forks;
}

export async function remove(calls: Calls, name: string, force: boolean): Promise<void> {
  checked(await calls.send("DELETE", forkRoute(name), { force: `${force}` }));
}

export async function merge(calls: Calls, name: string, options: MergeOptions): Promise<Merged> {
  // The daemon refuses any other key, so that a misspelt dryRun merges nothing.
  const { dryRun, ...rest } = options;
  const response = await calls.post(`${forkRoute(name)}/merge`, { ...rest, dry_run: dryRun });
  const merged = decode<Merged>(checked(response));
  const { conflicts, skipped } = merged;
  if (conflicts.length && !dryRun) {
    throw new MergeConflictError(`cannot merge ${name}: ${describe(conflicts)}`, conflicts);
  }
  if (skipped.length && !dryRun) {
    throw new DeepmountError(
      `${name} was merged only in part: ${describe(skipped)}. Merging again does the rest`,
    );
  }
  return merged;
}

/** Leaves alone a later fork that has taken the name. */
export async function dropUnlessMerged(calls: Calls, made: Fork): Promise<void> {
  const now = await find(calls, made.name);
  if (now?.created === made.created && !now.merges) await remove(calls, made.name, true);
}
