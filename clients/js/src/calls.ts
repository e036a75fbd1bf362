import type { Caller } from "./caller.js";
import { DeepmountError } from "./errors.js";
import { ask, currentRun } from "./run.js";
import { type Request, type Response, type Transport, decode } from "./transport.js";

type Query = Record<string, string | number | undefined>;
type Headers = Record<string, string>;

/** What the daemon answers to a tool call: the fields of `T`, or an error. */
export type Answer<T> = Partial<T> & { error?: string; code?: string };

// Passes the rules that ask a person first. They are for the agent's tools, not for the program.
const APPROVED = { "Deepmount-Approved": "1" };
const NOT_YET_APPROVED = { "Deepmount-Approved": "0" };
// Deep Agents checks its own permissions on a path as it is spelled, so a file must have one name.
const PLAIN_PATHS = { "Deepmount-Plain-Paths": "1" };

/** The kinds of request that the API has, each made on behalf of the current agent run. */
export class Calls {
  constructor(
    readonly transport: Transport,
    readonly caller: Caller,
    /** Whether the agent's tools know a file by its workspace path alone. */
    private readonly plainPaths: boolean,
  ) {}

  by(caller: Caller): Calls {
    return new Calls(this.transport, caller, this.plainPaths);
  }

  /** Sends a request whose arguments are in its query. */
  send(method: string, path: string, query: Query = {}, body?: Uint8Array): Promise<Response> {
    const given = Object.entries(query).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(
      given.map(([key, value]): [string, string] => [key, `${value}`]),
    );
    return this.#send({ method, path: `${path}?${search.toString()}`, headers: APPROVED, body });
  }

  post(path: string, args: object, headers: Headers = APPROVED): Promise<Response> {
    return this.#send(jsonRequest(path, args, headers));
  }

  /**
   * Calls a tool, and again if a person has to approve it. A daemon that cannot be reached is an
   * `error` like any other.
   */
  async tool<T>(name: string, args: object): Promise<Answer<T>> {
    try {
      const answer = await this.#tool<T>(name, args, NOT_YET_APPROVED);
      if (answer.code !== "approval_required" || isOffloading(args)) return answer;
      return await this.#tool<T>(name, ask(name, args, answer.error ?? ""), APPROVED);
    } catch (error) {
      if (error instanceof DeepmountError) return { error: error.message } as Answer<T>;
      throw error;
    }
  }

  async #tool<T>(name: string, args: object, approval: Headers): Promise<Answer<T>> {
    const headers = name === "execute" ? {} : this.#fileToolHeaders(approval);
    const answer = decode<object>(await this.post(`/v1/tools/${name}`, args, headers));
    // Where Python has None, JavaScript leaves the field out.
    return Object.fromEntries(Object.entries(answer).filter(([, v]) => v !== null)) as Answer<T>;
  }

  #fileToolHeaders(approval: Headers): Headers {
    if (!currentRun().inTool) return APPROVED;
    return this.plainPaths ? { ...approval, ...PLAIN_PATHS } : approval;
  }

  async #send(request: Request): Promise<Response> {
    const run = currentRun();
    const headers = { ...request.headers, ...this.caller.headers(run) };
    return this.transport.send({ ...request, headers, signal: run.runtime?.signal });
  }
}

/** A paused tool starts over, so a pause while its result is offloaded would repeat it. */
function isOffloading({ file_path }: { file_path?: string }): boolean {
  return file_path?.startsWith("/large_tool_results/") ?? false;
}

export function jsonRequest(path: string, args: object, headers: Headers = {}): Request {
  const body = JSON.stringify(args);
  return {
    method: "POST",
    path,
    headers: { ...headers, "Content-Type": "application/json" },
    body,
  };
}

/** Returns a successful response, and throws the error of any other. */
export function checked(response: Response): Response {
  if (!response.ok) throw new DeepmountError(decode(response).error ?? "the call failed");
  return response;
}
