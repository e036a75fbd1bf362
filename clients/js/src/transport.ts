import http from "node:http";
import { buffer } from "node:stream/consumers";

import type { Address } from "./address.js";
import { DeepmountError, FIXES } from "./errors.js";

export interface Request {
  method: string;
  path: string;
  headers?: Record<string, string>;
  body?: string | Uint8Array;
  signal?: AbortSignal;
}

export interface Response {
  ok: boolean;
  headers: http.IncomingHttpHeaders;
  body: Buffer;
}

// Answered without asking any route.
const PING: Request = { method: "GET", path: "/v1/tools" };

type Decoded<T> = T & { error?: string | null; code?: string };

/** Decodes a body. A failure has an `error`, even if a proxy gave it. */
export function decode<T>(response: Response): Decoded<T> {
  const text = response.body.toString();
  let answer: Decoded<T> | undefined;
  try {
    answer = JSON.parse(text) as Decoded<T>;
  } catch {
    answer = undefined;
  }
  if (!answer || !(response.ok || answer.error)) {
    return { error: text.trim() || "the daemon's answer was empty" } as Decoded<T>;
  }
  const fix = FIXES.get(answer.code ?? "");
  return fix ? { ...answer, error: `${answer.error}. ${fix}` } : answer;
}

/**
 * HTTP to the daemon.
 *
 * A call has no deadline, since a command may run for an hour. Instead, each time it has waited
 * for half of the liveness timeout, the daemon gets the other half to answer a trivial request.
 */
export class Transport {
  readonly #address: Address;
  readonly #livenessTimeout: number;
  #closed = false;

  constructor(address: Address, livenessTimeout: number) {
    this.#address = address;
    this.#livenessTimeout = livenessTimeout;
  }

  close(): void {
    this.#closed = true;
    this.#address.options.agent.destroy();
  }

  async send(request: Request): Promise<Response> {
    if (this.#closed) throw new DeepmountError(`the backend of ${this.#address.name} is closed`);
    const interval = this.#livenessTimeout * 500;
    const silence = new AbortController();
    const watch = setInterval(() => {
      const signal = AbortSignal.timeout(Math.ceil(interval));
      // Any other failure is a daemon that has gone, which the call itself will notice.
      this.#exchange(PING, signal).catch(() => signal.aborted && silence.abort());
    }, interval);
    const signals = request.signal ? [silence.signal, request.signal] : [silence.signal];
    try {
      return await this.#exchange(request, AbortSignal.any(signals));
    } catch (cause) {
      request.signal?.throwIfAborted();
      const what = silence.signal.aborted
        ? `has not responded for ${this.#livenessTimeout} s; the call may still take effect`
        : describe(cause as NodeJS.ErrnoException);
      throw new DeepmountError(`the deepmount daemon of ${this.#address.name} ${what}`, { cause });
    } finally {
      clearInterval(watch);
    }
  }

  #exchange(request: Request, signal: AbortSignal): Promise<Response> {
    const { method, body } = request;
    const { prefix, options } = this.#address;
    const path = prefix + request.path;
    const headers = { ...this.#address.headers, ...request.headers };
    return new Promise((resolve, reject) => {
      const outgoing = http.request({ ...options, method, path, headers, signal }, (incoming) => {
        const ok = (incoming.statusCode ?? 500) < 300;
        buffer(incoming).then((body) => resolve({ ok, headers: incoming.headers, body }), reject);
      });
      outgoing.on("error", (error: NodeJS.ErrnoException) => {
        // An idle connection was dead, as after a restart, and the request was not delivered.
        if (outgoing.reusedSocket && error.code === "EPIPE")
          resolve(this.#exchange(request, signal));
        else reject(error);
      });
      outgoing.end(body);
    });
  }
}

function describe(error: NodeJS.ErrnoException): string {
  switch (error.code) {
    case "ENOENT":
    case "ECONNREFUSED":
      return "is not running; calls will work again once the workspace is mounted";
    case "ECONNRESET":
    case "EPIPE":
      return "stopped during the call, which may or may not have taken effect";
    default:
      return `cannot be reached: ${error.message}`;
  }
}
