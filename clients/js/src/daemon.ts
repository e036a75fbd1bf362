import { type ChildProcessWithoutNullStreams, execFile, spawn } from "node:child_process";
import { existsSync } from "node:fs";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { DeepmountError } from "./errors.js";

/** What `deepmount status --json` prints. It has more fields than are named here. */
export interface Status {
  mountpoint: string;
  pid: number;
  socket: string;
  /** Where the daemon listens, if it has `--listen`. */
  url?: string;
  /** How commands run, if the workspace grants `execute`. */
  exec?: string;
  warnings?: string[];
  /** The thread, in the status of one. */
  thread?: string;
  /** The fork, in the status of one: NAME, or NAME/NAME for a fork's fork. */
  fork?: string;
  /** Set for a per-thread mount. */
  threads?: { count: number; open: number };
  routes: { match: string; backend: string; persistent: boolean }[];
}

// Generous, because a route may have to create a remote sandbox or commit to a slow store.
const START_SECONDS = 300;
const STOP_SECONDS = 120;
const COMMAND_SECONDS = 20;

/** Returns DEEPMOUNT_BIN, else the binary in this package, else a name to find on the PATH. */
function binary(): string {
  const bundled = fileURLToPath(new URL("../bin/deepmount", import.meta.url));
  return process.env.DEEPMOUNT_BIN || (existsSync(bundled) ? bundled : "deepmount");
}

function cannotRun(error: Error): string {
  return `cannot run ${binary()} (${error.message}): reinstall this package, or set DEEPMOUNT_BIN`;
}

function run(...args: string[]): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(binary(), args, { timeout: COMMAND_SECONDS * 1000 }, (error, stdout, stderr) => {
      if (!error) resolve(stdout);
      else if (error.killed)
        reject(new DeepmountError(`deepmount ${args.join(" ")} did not respond`));
      else reject(new DeepmountError(stderr.trim() || cannotRun(error)));
    });
  });
}

/** Returns the status of the workspace that is running at `directory`. */
export async function find(directory: string): Promise<Status> {
  return JSON.parse(await run("status", directory, "--json")) as Status;
}

function within<T>(seconds: number, work: Promise<T>, complaint: string): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new DeepmountError(complaint)), seconds * 1000);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** A workspace's process, which ends when this one does, however that happens. */
export class Daemon {
  readonly #directory: string;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #ended: Promise<void>;
  #stderr = "";

  constructor(directory: string, fuse: boolean) {
    const args = [fuse ? "mount" : "serve", directory, "--foreground", "--json"];
    this.#directory = directory;
    // Detached, because Ctrl-C is for the program, which may still need its files.
    this.#child = spawn(binary(), [...args, "--parent", `${process.pid}`, "--config", "-"], {
      detached: true,
    });
    this.#ended = new Promise((resolve) => this.#child.once("close", () => resolve()));
    this.#child.on("error", (error) => (this.#stderr = cannotRun(error)));
    this.#child.stdin.on("error", () => undefined); // it has ended, and stderr says why
    this.#child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-4096);
    });
  }

  /** Hands over the configuration, and resolves once the workspace is usable. */
  async start(config: string): Promise<Status> {
    const child = this.#child;
    child.stdin.end(config);
    const ready = new Promise<string>((resolve) =>
      createInterface(child.stdout).once("line", resolve),
    );
    const late = `${this.#directory} did not start in ${START_SECONDS} s`;
    const line = await within(START_SECONDS, Promise.race([ready, this.#ended]), late).catch(
      (error: unknown) => {
        child.kill();
        throw error;
      },
    );
    if (!line) {
      const hint = this.#stderr.includes("deepmount serve")
        ? "\nFrom JavaScript, pass { fuse: false } to mount(): the file tools work without FUSE."
        : "";
      throw new DeepmountError(this.#complaint() + hint);
    }
    // An open workspace must not keep a finished program alive.
    for (const handle of [child, child.stdout as Socket, child.stderr as Socket]) handle.unref();
    return JSON.parse(line) as Status;
  }

  /** Flushes and unmounts. Rejects if the daemon says that it could not. */
  async stop(): Promise<void> {
    this.#child.kill();
    // Killing it for good would drop what it has yet to commit.
    const late =
      `the daemon of ${this.#directory} (pid ${this.#child.pid}) has not stopped in ` +
      `${STOP_SECONDS} s; \`deepmount status\` shows what it is waiting for`;
    await within(STOP_SECONDS, this.#ended, late);
    if (this.#child.exitCode === 0) return;
    // Remove what a dead daemon left, unless another has taken its place.
    await find(this.#directory).catch(() => run("unmount", this.#directory).catch(() => ""));
    // Whoever killed it knows, and calls have said so.
    if (!this.#child.signalCode) {
      throw new DeepmountError(`closing ${this.#directory} failed: ${this.#complaint()}`);
    }
  }

  #complaint(): string {
    const { exitCode, signalCode } = this.#child;
    return this.#stderr.trim() || `deepmount exited with ${signalCode ?? `status ${exitCode}`}`;
  }
}
