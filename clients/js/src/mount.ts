import { resolve } from "node:path";

import type { BaseStore } from "@langchain/langgraph";
import { stringify } from "smol-toml";

import { type Address, type Credentials, unixAddress, urlAddress } from "./address.js";
import { Backend, Sandbox, type Thread } from "./backend.js";
import { Caller, type LabelsOf, escape } from "./caller.js";
import { Calls, checked } from "./calls.js";
import { type Permission, isTable, merge, rules } from "./config.js";
import { Daemon, type Status, find } from "./daemon.js";
import { type StoreRoute, StoreServer } from "./store.js";
import { Transport, decode } from "./transport.js";

export interface ConnectOptions {
  /** Seconds after which a call gives up on a daemon that is frozen. 20 by default. */
  livenessTimeout?: number;
  /** Returns a thread's labels, such as `{ user: "ann" }`, from LangGraph's runtime. */
  labels?: LabelsOf;
}

export interface MountOptions extends ConnectOptions {
  /**
   * Maps a prefix or glob to a SPEC such as `"bolt:results.db"`, or to a LangGraph store. By
   * default `/results/` is kept and the rest is in memory.
   */
  routes?: Record<string, string | BaseStore | StoreRoute>;
  /**
   * `"sandbox"`, `"shell"` or a remote sandbox's prefix; or the configuration file's whole
   * `exec` table. Without it, the agent gets no `execute` tool.
   */
  execute?: string | Record<string, unknown>;
  /**
   * Rules for the daemon to enforce on tools, commands and the mount. Pass them here and not to
   * `createDeepAgent`.
   */
  permissions?: readonly Permission[];
  /** Where the socket, the log and the history go, instead of the XDG directories. */
  state?: string;
  /** False serves the file tools without mounting anything. */
  fuse?: boolean;
  /** Any other keys of the configuration file, such as `{ "read-only": true }`. */
  config?: Record<string, unknown>;
  /**
   * Gives each LangGraph thread a workspace of its own, at `directory/THREAD`. A SPEC may then
   * hold `{thread}` or a label. True, or the configuration file's `threads` table.
   */
  perThread?: boolean | Record<string, unknown>;
}

/** Starts a workspace at `directory`, which lasts until `close` or the end of this process. */
export function mount(
  directory: string,
  options: MountOptions & Required<Pick<MountOptions, "execute">>,
): Promise<Sandbox>;
export function mount(directory: string, options?: MountOptions): Promise<Backend>;
export async function mount(directory: string, options: MountOptions = {}): Promise<Backend> {
  checkOptions(options);
  const timeout = livenessTimeout(options);
  const perThread = Boolean(options.perThread || options.config?.["per-thread"]);
  if (options.labels && !perThread) {
    throw new TypeError("labels needs perThread: true: without it, every thread sees every file");
  }
  const servers: StoreServer[] = [];
  const closeServers = () => servers.forEach((server) => server.close());
  try {
    const routes = options.routes && (await serveRoutes(options.routes, perThread, servers));
    const config = configuration(options, routes);
    const daemon = new Daemon(resolve(directory), options.fuse ?? true);
    const status = await daemon.start(config);
    for (const warning of status.warnings ?? []) process.emitWarning(`deepmount: ${warning}`);
    const transport = new Transport(unixAddress(status.socket, status.mountpoint), timeout);
    const routeLabels = Object.fromEntries(servers.flatMap(({ labels }) => Object.entries(labels)));
    const caller = new Caller(options.labels, routeLabels);
    return backend(status, transport, caller, () => daemon.stop().finally(closeServers));
  } catch (error) {
    closeServers();
    throw error;
  }
}

/**
 * Joins a running workspace: the one at `directory`, or at the URL of a daemon that has `--listen`.
 * With `/THREAD` after either, it is that thread's, and with `/.deepmount/forks/NAME` after a
 * directory, that fork's. Closing the backend leaves it running.
 * The result is a `Sandbox` if it grants `execute`.
 */
export async function connect(
  directory: string,
  options: ConnectOptions & Credentials = {},
): Promise<Backend> {
  const timeout = livenessTimeout(options);
  const address = await locate(directory, options);
  const transport = new Transport(address, timeout);
  const get = async <T>(path: string) =>
    decode<T>(checked(await transport.send({ method: "GET", path })));
  const status = await get<Status>("/v1/status");
  if (options.labels && !status.threads) {
    throw new TypeError(`labels needs a workspace with --per-thread, and ${directory} has none`);
  }
  const whole = backend(status, transport, new Caller(options.labels));
  let joined = whole;
  if (address.thread) {
    const { id, labels } = await get<Thread>(`/v1/threads/${escape(address.thread)}`);
    joined = joined.thread(id, labels ?? {});
  }
  for (const name of address.fork?.split("/") ?? []) joined = await joined.openFork(name);
  return joined.closingWith(() => whole.close());
}

async function locate(directory: string, credentials: Credentials): Promise<Address> {
  if (directory.includes("://")) return urlAddress(directory, credentials);
  if (credentials.token || credentials.tokenFile || credentials.caFile) {
    throw new TypeError(`a token and caFile are for a URL, and ${directory} is a directory`);
  }
  const { socket, mountpoint, thread, fork } = await find(resolve(directory));
  return { ...unixAddress(socket, mountpoint), thread, fork };
}

function backend(
  status: Status,
  transport: Transport,
  caller: Caller,
  stop?: () => Promise<void>,
): Backend {
  // Deep Agents takes no permissions beside execute, so there are then none to get around.
  const calls = new Calls(transport, caller, !status.exec);
  const release = async () => {
    transport.close();
    await stop?.();
  };
  return new (status.exec ? Sandbox : Backend)(status, { path: status.mountpoint, calls }, release);
}

function livenessTimeout({ livenessTimeout = 20 }: ConnectOptions): number {
  if (livenessTimeout > 0 && livenessTimeout <= 86_400) return livenessTimeout;
  throw new RangeError(
    `livenessTimeout must be above 0 seconds and at most a day, not ${livenessTimeout}`,
  );
}

const OPTIONS = [
  "routes",
  "execute",
  "permissions",
  "state",
  "fuse",
  "config",
  "livenessTimeout",
  "perThread",
  "labels",
];

function checkOptions(options: MountOptions): void {
  // A misspelt `permissions` or `perThread` must not go unnoticed.
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown) throw new TypeError(`unknown option ${unknown}: mount takes ${OPTIONS.join(", ")}`);
}

/** Returns the configuration's routes, and adds a server to `servers` for each that is a store. */
async function serveRoutes(
  routes: NonNullable<MountOptions["routes"]>,
  perThread: boolean,
  servers: StoreServer[],
): Promise<object[]> {
  const specs = [];
  for (const [match, route] of Object.entries(routes)) {
    if (typeof route === "string") {
      specs.push({ match, spec: route });
      continue;
    }
    const server = new StoreServer(storeRoute(match, route), match, perThread);
    servers.push(server);
    specs.push({ match, spec: await server.listen() });
  }
  return specs;
}

function storeRoute(match: string, route: BaseStore | StoreRoute): StoreRoute {
  const isStore = (value: unknown): value is BaseStore => isTable(value) && "batch" in value;
  if (isStore(route)) return { store: route };
  if (isStore(route?.store)) return route;
  throw new TypeError(
    `route ${match} is neither a string nor a store: give a SPEC such as "memory" or "disk:DIR", ` +
      "a LangGraph store, or { store, namespace }",
  );
}

/** Turns the options into TOML. */
function configuration(options: MountOptions, routes: object[] | undefined): string {
  const { execute, permissions, state, perThread, config = {} } = options;
  const own = {
    route: routes,
    exec: typeof execute === "string" ? { mode: execute } : execute,
    policy: { rules: permissions?.flatMap(rules) },
    state,
    "per-thread": perThread ? true : undefined,
    threads: isTable(perThread) ? perThread : undefined,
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
