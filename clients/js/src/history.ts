import { type Calls, checked } from "./calls.js";
import { escape, forkRoute } from "./caller.js";
import { DeepmountError } from "./errors.js";
import { type Response, decode } from "./transport.js";

/** What happened to one path. */
export interface Change {
  op: string;
  path: string;
  type: string;
  to?: string;
  lost?: string;
}

/** A tool call, a command, or a burst of work by one process, as `deepmount log --json` has it. */
export interface Step {
  id: number;
  kind: string;
  time: string;
  change_count: number;
  changes?: Change[];
  tool?: string;
  thread?: string;
  call_id?: string;
  command?: string;
  exit_code?: number;
  error?: string;
  /** The step that took this one back. */
  undone_by?: number;
}

/** A name for the workspace as it was after a step. */
export interface Checkpoint {
  name: string;
  step: number;
  time: string;
  /** What it does not hold, such as a remote sandbox. */
  uncovered?: Problem[];
}

/** A path that stands in the way of an undo, or that cannot be put back. */
export interface Problem {
  path: string;
  reason: string;
}

/** What an undo or a restore changed or, in a dry run, would change. */
export interface Rewind {
  dry_run: boolean;
  changes: Change[];
  conflicts: Problem[];
  skipped: Problem[];
  warnings: string[];
  step?: number;
}

/** How many of each thing `forget` erased. */
export interface Forgotten {
  versions: number;
  steps: number;
  checkpoints: number;
}

export interface RewindOptions {
  /** Only what is at or below this path. */
  path?: string;
  dryRun?: boolean;
  /** Goes ahead past conflicts, and keeps what it overwrites. */
  force?: boolean;
}

export interface LogOptions {
  path?: string;
  thread?: string;
  tool?: string;
  since?: Date;
  /** A step's id, to page back from. */
  before?: number;
  /** 100 by default. */
  limit?: number;
}

export interface DiffOptions {
  from?: string;
  to?: string;
  path?: string;
  /** One step's changes, instead of `from` and `to`. */
  step?: number;
  /** In a fork, instead of those: its "start", its "parent" or a sibling's name. */
  against?: string;
  /** Sums up nothing. Without it, a git directory is one line that starts with `#`. */
  all?: boolean;
  /** Also sums up the files that git ignores. */
  sumIgnored?: boolean;
}

/** A changed file or, if `count` is not zero, so many that git keeps or ignores at `path`. */
export interface FileStat {
  path: string;
  kind: "added" | "modified" | "deleted";
  added: number;
  removed: number;
  binary: boolean;
  ignored: boolean;
  git: boolean;
  count: number;
  note: string;
}

export function describe(problems: Problem[]): string {
  return problems.map(({ path, reason }) => `${path} (${reason})`).join(", ");
}

/** The history methods of a backend. Each rejects with a `DeepmountError` when it fails. */
export abstract class History {
  /** @internal */
  abstract readonly calls: Calls;
  /** @internal */
  protected abstract asFork(): { name: string; parent: Calls };

  /** Returns the steps that match, newest first. */
  async log({ since, limit = 100, ...filters }: LogOptions = {}): Promise<Step[]> {
    const query = { ...filters, limit, since: since?.toISOString() };
    const response = await this.calls.send("GET", "/v1/history/steps", query);
    return decode<{ steps: Step[] }>(checked(response)).steps;
  }

  /** Returns a unified diff between two checkpoints or steps. */
  async diff(options: DiffOptions = {}): Promise<string> {
    return (await this.#diff(options)).body.toString();
  }

  /** Returns the files of `diff`, with the lines added and removed. */
  async diffStat(options: DiffOptions = {}): Promise<FileStat[]> {
    return decode<{ files: FileStat[] }>(await this.#diff(options, "true")).files;
  }

  async #diff({ all, sumIgnored, ...range }: DiffOptions, stat?: "true"): Promise<Response> {
    const query = { ...range, stat, all: all?.toString(), sum_ignored: sumIgnored?.toString() };
    if (range.against === undefined) {
      return checked(await this.calls.send("GET", "/v1/history/diff", query));
    }
    const { parent, name } = this.asFork();
    return checked(await parent.send("GET", `${forkRoute(name)}/diff`, query));
  }

  /** Names the workspace as it is now. `ownRoutes` leaves out what threads share. */
  async checkpoint(name: string, options: { ownRoutes?: boolean } = {}): Promise<Checkpoint> {
    const args = { name, own_routes: options.ownRoutes };
    return decode<Checkpoint>(checked(await this.calls.post("/v1/history/checkpoints", args)));
  }

  /** Returns the checkpoints, oldest first. */
  async checkpoints(): Promise<Checkpoint[]> {
    const response = await this.calls.send("GET", "/v1/history/checkpoints");
    return decode<{ checkpoints?: Checkpoint[] }>(checked(response)).checkpoints ?? [];
  }

  /** Drops a checkpoint, and changes no file. */
  async deleteCheckpoint(name: string): Promise<void> {
    checked(await this.calls.send("DELETE", `/v1/history/checkpoints/${escape(name)}`));
  }

  /** Puts the workspace back as it was at a checkpoint. Refuses to undo changes behind the mount. */
  restore(name: string, options: RewindOptions = {}): Promise<Rewind> {
    const { path, dryRun, force } = options;
    return this.#rewind("restore", { to: name, path, dry_run: dryRun, force });
  }

  /** Takes back one step, by default the last change. Refuses if its files have changed since. */
  undo(options: RewindOptions & { step?: number } = {}): Promise<Rewind> {
    const { step, path, dryRun, force } = options;
    return this.#rewind("undo", { step, path, dry_run: dryRun, force });
  }

  /** Erases the past of `path`, or `all` of it, for good. The files stay as they are. */
  async forget(options: { path: string } | { all: true }): Promise<Forgotten> {
    return decode<Forgotten>(checked(await this.calls.post("/v1/history/forget", options)));
  }

  async #rewind(name: string, args: object): Promise<Rewind> {
    const result = decode<Rewind>(checked(await this.calls.post(`/v1/history/${name}`, args)));
    if (!result.dry_run) {
      const { conflicts, skipped } = result;
      if (conflicts.length) throw new DeepmountError(`cannot ${name}: ${describe(conflicts)}`);
      if (skipped.length) process.emitWarning(`${name} left out ${describe(skipped)}`);
    }
    return result;
  }
}
