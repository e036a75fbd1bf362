import { resolve } from "node:path";

import type { FilesystemPermission } from "deepagents";
import { stringify } from "smol-toml";

import { Backend, Sandbox } from "./backend.js";
import { Calls } from "./calls.js";
import { Daemon, type Status, find } from "./daemon.js";
import { Transport } from "./transport.js";

export interface ConnectOptions {
  /** Seconds after which a call gives up on a daemon that is frozen. 20 by default. */
  livenessTimeout?: number;
}

export interface MountOptions extends ConnectOptions {
  /**
   * Maps a prefix or glob to a SPEC such as `"bolt:results.db"`. By default `/results/` is kept
   * and the rest is in memory.
   */
  routes?: Record<string, string>;
  /**
   * `"sandbox"`, `"shell"` or a remote sandbox's prefix; or the configuration file's whole
   * `exec` table. Without it, the agent gets no `execute` tool.
   */
  execute?: string | Record<string, unknown>;
  /**
   * Rules for the daemon to enforce on tools, commands and the mount. Pass them here and not to
   * `createDeepAgent`.
   */
  permissions?: readonly FilesystemPermission[];
  /** Where the socket, the log and the history go, instead of the XDG directories. */
  state?: string;
  /** False serves the file tools without mounting anything. */
  fuse?: boolean;
  /** Any other keys of the configuration file, such as `{ "read-only": true }`. */
  config?: Record<string, unknown>;
}

/** Starts a workspace at `directory`, which lasts until `close` or the end of this process. */
export function mount(
  directory: string,
  options: MountOptions & Required<Pick<MountOptions, "execute">>,
): Promise<Sandbox>;
export function mount(directory: string, options?: MountOptions): Promise<Backend>;
export async function mount(directory: string, options: MountOptions = {}): Promise<Backend> {
  const config = configuration(options);
  const timeout = livenessTimeout(options);
  const daemon = new Daemon(resolve(directory), options.fuse ?? true);
  const status = await daemon.start(config);
  for (const warning of status.warnings ?? []) process.emitWarning(`deepmount: ${warning}`);
  return backend(status, timeout, () => daemon.stop());
}

/**
 * Joins the workspace that is running at `directory`. Closing the backend leaves it running.
 * The result is a `Sandbox` if the workspace grants `execute`.
 */
export async function connect(directory: string, options: ConnectOptions = {}): Promise<Backend> {
  const timeout = livenessTimeout(options);
  return backend(await find(resolve(directory)), timeout, () => Promise.resolve());
}

function backend(status: Status, timeout: number, release: () => Promise<void>): Backend {
  const calls = new Calls(new Transport(status.socket, status.mountpoint, timeout));
  return new (status.exec ? Sandbox : Backend)(status.mountpoint, calls, release);
}

function livenessTimeout({ livenessTimeout = 20 }: ConnectOptions): number {
  if (livenessTimeout > 0 && livenessTimeout <= 86_400) return livenessTimeout;
  throw new RangeError(
    `livenessTimeout must be above 0 seconds and at most a day, not ${livenessTimeout}`,
  );
}

const OPTIONS = ["routes", "execute", "permissions", "state", "fuse", "config", "livenessTimeout"];

/** Turns the options into TOML, which the daemon checks. */
function configuration(options: MountOptions): string {
  // A misspelt `permissions` must not go unnoticed.
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown) throw new TypeError(`unknown option ${unknown}: mount takes ${OPTIONS.join(", ")}`);

  const { routes, execute, permissions, state, config = {} } = options;
  const own = {
    route: routes && Object.entries(routes).map(route),
    exec: typeof execute === "string" ? { mode: execute } : execute,
    policy: { rules: permissions?.flatMap(rules) },
    state,
  };
  const settings = merge(own, config);
  const mode = isTable(settings.exec) && settings.exec.mode;
  if (permissions?.length && typeof mode === "string" && mode.startsWith("/")) {
    throw new TypeError(
      `deepmount cannot enforce permissions on commands in the remote sandbox at ${mode}. ` +
        "For rules that bind only the tools and the mount, use config: { policy: { rules: [...] } }",
    );
  }
  return stringify(settings);
}

type Table = Record<string, unknown>;

function isTable(value: unknown): value is Table {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function merge(own: Table, extra: Table, table = ""): Table {
  const merged = { ...own };
  for (const [key, value] of Object.entries(extra)) {
    const given = own[key];
    if (given === undefined) merged[key] = value;
    else if (isTable(given) && isTable(value)) merged[key] = merge(given, value, `${table}${key}.`);
    else throw new TypeError(`config sets ${table}${key}, which another option sets too`);
  }
  return merged;
}

function route([match, spec]: [string, string]): object {
  if (typeof spec === "string") return { match, spec };
  throw new TypeError(`route ${match} is not a string: give a SPEC such as "memory" or "disk:DIR"`);
}

function rules({ mode = "allow", operations, paths }: FilesystemPermission): string[] {
  if (mode !== "allow" && mode !== "deny") {
    const what = `mode ${JSON.stringify(mode)} on ${paths.join(", ")}`;
    throw new TypeError(`deepmount cannot enforce ${what}: use "allow" or "deny"`);
  }
  // Upstream reads parentheses as a group and the daemon as text, so a denial would miss.
  const grouped = paths.find((path) => /(?<!\\)\(/.test(path));
  if (grouped) {
    throw new TypeError(
      `deepmount cannot enforce the group in ${grouped}: use {a,b}, or \\( for a parenthesis`,
    );
  }
  return operations.length ? paths.map((path) => `${mode} ${operations.join(",")}:${path}`) : [];
}
