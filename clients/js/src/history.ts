import { type Calls, checked } from "./calls.js";
import { DeepmountError } from "./errors.js";
import { decode } from "./transport.js";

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
}

/** A name for the workspace as it was after a step. */
export interface Checkpoint {
  name: string;
  step: number;
  time: string;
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
}

function describe(problems: Problem[]): string {
  return problems.map(({ path, reason }) => `${path} (${reason})`).join(", ");
}

/** The history methods of a backend. Each rejects with a `DeepmountError` when it fails. */
export class History {
  readonly #calls: Calls;

  /** @internal */
  constructor(calls: Calls) {
    this.#calls = calls;
  }

  /** Returns the steps that match, newest first. */
  async log({ since, limit = 100, ...filters }: LogOptions = {}): Promise<Step[]> {
    const query = { ...filters, limit, since: since?.toISOString() };
    const response = await this.#calls.send("GET", "/v1/history/steps", query);
    return decode<{ steps: Step[] }>(checked(response)).steps;
  }

  /** Returns a unified diff between two checkpoints or steps. */
  async diff(options: DiffOptions = {}): Promise<string> {
    return checked(
      await this.#calls.send("GET", "/v1/history/diff", { ...options }),
    ).body.toString();
  }

  /** Names the workspace as it is now. */
  async checkpoint(name: string): Promise<Checkpoint> {
    return decode<Checkpoint>(checked(await this.#calls.post("/v1/history/checkpoints", { name })));
  }

  /** Puts the workspace, or `path`, back as it was at a checkpoint. */
  restore(name: string, options: { path?: string; dryRun?: boolean } = {}): Promise<Rewind> {
    return this.#rewind("restore", { to: name, path: options.path, dry_run: options.dryRun });
  }

  /** Takes back one step, by default the last change. Refuses if later steps built on it. */
  undo(options: { step?: number; dryRun?: boolean } = {}): Promise<Rewind> {
    return this.#rewind("undo", { step: options.step, dry_run: options.dryRun });
  }

  async #rewind(name: string, args: object): Promise<Rewind> {
    const result = decode<Rewind>(checked(await this.#calls.post(`/v1/history/${name}`, args)));
    if (!result.dry_run) {
      const { conflicts, skipped } = result;
      if (conflicts.length) throw new DeepmountError(`cannot ${name}: ${describe(conflicts)}`);
      if (skipped.length) process.emitWarning(`${name} left out ${describe(skipped)}`);
    }
    return result;
  }
}
