import { DeepmountError } from "./errors.js";
import { currentRun } from "./run.js";
import { type Response, type Transport, decode } from "./transport.js";

type Query = Record<string, string | number | undefined>;

/** What the daemon answers to a tool call: the fields of `T`, or an error. */
export type Answer<T> = Partial<T> & { error?: string };

/** The kinds of request that the API has, each made on behalf of the current agent run. */
export class Calls {
  constructor(readonly transport: Transport) {}

  /** Sends a request whose arguments are in its query. */
  send(method: string, path: string, query: Query = {}, body?: Uint8Array): Promise<Response> {
    const given = Object.entries(query).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(
      given.map(([key, value]): [string, string] => [key, `${value}`]),
    );
    return this.transport.send({
      ...currentRun(),
      method,
      path: `${path}?${search.toString()}`,
      body,
    });
  }

  post(path: string, args: object): Promise<Response> {
    const { headers, signal } = currentRun();
    return this.transport.send({
      method: "POST",
      path,
      headers: { ...headers, "Content-Type": "application/json" },
      body: JSON.stringify(args),
      signal,
    });
  }

  /** Calls a tool. A daemon that cannot be reached is an `error` like any other. */
  async tool<T>(name: string, args: object): Promise<Answer<T>> {
    try {
      const answer = decode<object>(await this.post(`/v1/tools/${name}`, args));
      // Where Python has None, JavaScript leaves the field out.
      return Object.fromEntries(Object.entries(answer).filter(([, v]) => v !== null)) as Answer<T>;
    } catch (error) {
      if (error instanceof DeepmountError) return { error: error.message } as Answer<T>;
      throw error;
    }
  }
}

/** Returns a successful response, and throws the error of any other. */
export function checked(response: Response): Response {
  if (!response.ok) throw new DeepmountError(decode(response).error ?? "the call failed");
  return response;
}
