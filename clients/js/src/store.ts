// Serves a LangGraph store to the daemon, by the store part of the LangGraph Server API.
import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

import type { BaseStore, Item } from "@langchain/langgraph";

import type { RouteLabels } from "./caller.js";
import type { Runtime } from "./run.js";

/** A route kept in one namespace of a store, in the format of Deep Agents' `StoreBackend`. */
export interface StoreRoute {
  store: BaseStore;
  /**
   * `["filesystem"]` by default. In a per-thread mount, it may be a template such as
   * `["users", "{user}"]`, or a function of LangGraph's runtime.
   */
  namespace?: string[] | ((runtime: Runtime) => string[]);
  readOnly?: boolean;
}

// A function has no place in a SPEC, so the SPEC names a label instead, each call carries the
// function's result packed into that label, and the server unpacks it.
const PACKED = "packed-";

function joined(labels: string[]): string {
  const isLabel = (label: unknown) => typeof label === "string" && /^[^.]+$/.test(label);
  if (Array.isArray(labels) && labels.length && labels.every(isLabel)) return labels.join(".");
  throw new TypeError(
    'namespace must be an array of labels without dots, such as ["users", "u1"], ' +
      `not ${JSON.stringify(labels)}`,
  );
}

/** Returns the value of the SPEC's `namespace`, and the label that it needs, if any. */
function namespaceOption(route: StoreRoute, match: string, perThread: boolean) {
  const { namespace = ["filesystem"] } = route;
  if (typeof namespace !== "function") {
    const option = encodeURIComponent(joined(namespace));
    return { option: perThread ? option.replace(/%7[BD]/g, decodeURIComponent) : option };
  }
  if (!perThread) {
    throw new TypeError(`the namespace of route ${match} is a function: pass perThread: true`);
  }
  const label = `namespace_${createHash("sha256").update(match).digest("hex").slice(0, 8)}`;
  const pack = (runtime: Runtime) =>
    PACKED + Buffer.from(joined(namespace(runtime))).toString("base64url");
  return { option: `{${label}}`, labels: { [label]: pack } };
}

interface Arguments {
  namespace: string[];
  namespace_prefix: string[];
  key: string;
  value: Record<string, unknown>;
  index?: false | string[];
  filter?: Record<string, unknown>;
  limit?: number;
  offset?: number;
}

function item({ key, value, createdAt, updatedAt }: Item, namespace: string[]): object {
  return { namespace, key, value, created_at: createdAt, updated_at: updatedAt };
}

/** Listens on loopback, and answers only to a random key. */
export class StoreServer {
  readonly labels: RouteLabels;
  readonly #route: StoreRoute;
  readonly #namespace: string;
  readonly #key = randomBytes(32).toString("hex");
  readonly #server = http.createServer((request, response) => void this.#serve(request, response));

  constructor(route: StoreRoute, match: string, perThread: boolean) {
    const { option, labels = {} } = namespaceOption(route, match, perThread);
    this.labels = labels;
    this.#route = route;
    this.#namespace = option;
  }

  /** Resolves to the route's SPEC. */
  async listen(): Promise<string> {
    // An open workspace must not keep a finished program alive.
    this.#server.on("connection", (socket) => socket.unref());
    this.#server.keepAliveTimeout = 0;
    await once(this.#server.listen(0, "127.0.0.1").unref(), "listening");
    const { port } = this.#server.address() as AddressInfo;
    const options = `namespace=${this.#namespace}&api-key=${this.#key}`;
    return `langgraph:http://127.0.0.1:${port}?${options}${this.#route.readOnly ? "&ro" : ""}`;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  async #serve(request: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    const reply = (status: number, body?: unknown) =>
      void response
        .writeHead(status, { "Content-Type": "application/json" })
        .end(JSON.stringify(body));
    const key = Buffer.from(String(request.headers["x-api-key"]));
    if (key.length !== this.#key.length || !timingSafeEqual(key, Buffer.from(this.#key))) {
      return reply(403, { detail: "wrong x-api-key" });
    }
    try {
      const url = new URL(request.url ?? "", "http://localhost");
      const query = url.searchParams;
      const body = await text(request);
      const inQuery = { namespace: query.get("namespace")?.split("."), key: query.get("key") };
      const args = (body ? JSON.parse(body) : inQuery) as Arguments;
      const result = await this.#operate(`${request.method} ${url.pathname}`, args);
      reply(result === undefined ? 204 : 200, result);
    } catch (error) {
      // The daemon reports it, and retries a 500.
      const refused = error instanceof Error && error.name === "InvalidNamespaceError";
      reply(refused ? 400 : 500, { detail: String(error) });
    }
  }

  async #operate(operation: string, args: Arguments): Promise<unknown> {
    const { store } = this.#route;
    const named = args.namespace ?? args.namespace_prefix;
    const namespace = this.#resolve(named);
    switch (operation) {
      case "GET /store/items": {
        const found = await store.get(namespace, args.key);
        return found && item(found, named);
      }
      case "PUT /store/items":
        return store.put(namespace, args.key, args.value, args.index);
      case "DELETE /store/items":
        return store.delete(namespace, args.key);
      case "POST /store/items/search": {
        const { filter, limit, offset } = args;
        const found = await store.search(namespace, { filter, limit, offset });
        // Some stores match the prefix as text, and so find u10 under u1.
        const below = (other: string[]) => namespace.every((label, n) => other[n] === label);
        const shown = (other: string[]) =>
          below(other) ? [...named, ...other.slice(namespace.length)] : [...named, "other"];
        return { items: found.map((one) => item(one, shown(one.namespace))) };
      }
      default:
        throw new Error(`${operation} is not a store operation`);
    }
  }

  /** Replaces a packed last label. The daemon puts another before it for its own records. */
  #resolve(labels: string[]): string[] {
    const last = labels.at(-1);
    if (typeof this.#route.namespace !== "function" || !last?.startsWith(PACKED)) return labels;
    const unpacked = Buffer.from(last.slice(PACKED.length), "base64url").toString();
    return [...labels.slice(0, -1), ...unpacked.split(".")];
  }
}
