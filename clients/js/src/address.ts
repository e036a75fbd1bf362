import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { urlToHttpOptions } from "node:url";

/** Where a daemon listens: on its Unix socket, or at a URL. */
export interface Address {
  name: string;
  /** What comes before `/v1` in a request's path. */
  prefix: string;
  /** The thread that was named after the directory or the URL, if any. */
  thread?: string;
  /** The fork that the directory lies in, if any. */
  fork?: string;
  headers: Record<string, string>;
  options: http.RequestOptions & { agent: http.Agent };
}

export interface Credentials {
  /** The token for a URL; by default, DEEPMOUNT_TOKEN. */
  token?: string;
  /** A file whose first word is that token. */
  tokenFile?: string;
  /** The certificates to trust for an https URL, instead of the system's. */
  caFile?: string;
}

// The timeout is for idle connections, which something on the way may drop unnoticed.
const POOL = { keepAlive: true, maxFreeSockets: 32, timeout: 20_000 };

export function unixAddress(socketPath: string, directory: string): Address {
  const options = { socketPath, agent: new http.Agent(POOL) };
  return { name: directory, prefix: "", headers: {}, options };
}

export function urlAddress(text: string, credentials: Credentials): Address {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new TypeError("the URL must be like https://HOST:PORT");
  }
  if (url.username || url.password || url.search) {
    throw new TypeError("the URL cannot hold a user or a query: pass token or tokenFile");
  }
  const { caFile } = credentials;
  const secure = url.protocol === "https:";
  if (caFile && !secure) throw new TypeError(`caFile needs an https URL, not ${text}`);
  const headers = { Authorization: `Bearer ${chooseToken(credentials)}` };
  const ca = caFile ? readFileSync(caFile) : undefined;
  const agent = secure ? new https.Agent({ ...POOL, ca }) : new http.Agent(POOL);
  const { protocol, hostname, port = secure ? 443 : 80 } = urlToHttpOptions(url);
  const prefix = url.pathname.slice(0, url.pathname.lastIndexOf("/"));
  const thread = decodeURIComponent(url.pathname.slice(prefix.length + 1));
  const options = { protocol, hostname, port, agent };
  return { name: text, prefix, thread, headers, options };
}

/** Returns `token`, the first token in a file such as the daemon reads, or DEEPMOUNT_TOKEN. */
function chooseToken(credentials: Credentials): string {
  const { tokenFile, token = tokenFile ? undefined : process.env.DEEPMOUNT_TOKEN } = credentials;
  if ((token === undefined) === (tokenFile === undefined)) {
    throw new TypeError("a URL needs either token or tokenFile");
  }
  const inFile = tokenFile && /^\s*([^#\s]\S*)/m.exec(readFileSync(tokenFile, "utf8"))?.[1];
  const chosen = (token ?? inFile ?? "").trim();
  if (/^[!-~]+$/.test(chosen)) return chosen;
  throw new TypeError(`${tokenFile ?? "token"} must give one word of printable ASCII`);
}
