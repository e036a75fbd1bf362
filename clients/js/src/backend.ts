import { AsyncLocalStorage } from "node:async_hooks";
import { join } from "node:path";

import type {
  BackendProtocolV2,
  DeleteResult,
  EditResult,
  ExecuteResponse,
  FileDownloadResponse,
  FileInfo,
  FileOperationError,
  FileUploadResponse,
  GlobResult,
  GrepResult,
  LsResult,
  ReadRawResult,
  ReadResult,
  SandboxBackendProtocolV2,
  WriteResult,
} from "deepagents";

import { type Labels, escape } from "./caller.js";
import { type Calls, checked, jsonRequest } from "./calls.js";
import type { Status } from "./daemon.js";
import { DeepmountError } from "./errors.js";
import * as forks from "./forks.js";
import { History, describe } from "./history.js";
import { currentRun } from "./run.js";
import { type Response, decode } from "./transport.js";

/** A thread that has a workspace. */
export interface Thread {
  id: string;
  labels: Record<string, string>;
  path: string;
  created: string;
  used: string;
  open: boolean;
  error?: string;
}

export interface TextOptions {
  /** Such as `"latin-1"` or `"shift_jis"`. By default, the route's. */
  encoding?: string;
}

export interface ReadOptions extends TextOptions {
  /** The most bytes that the page may have. */
  maxBytes?: number;
  /** How many bytes of the first line to skip. */
  byteOffset?: number;
}

export interface Page extends ReadResult {
  /** Set if the page ends within its one line: read that line again with this `byteOffset`. */
  nextByteOffset?: number;
}

export interface Execution extends ExecuteResponse {
  /** The first hundred of the files that the command changed, if any, and how many there are. */
  changed?: { files: { path: string; change: string; to?: string }[]; total: number };
}

interface ReadAnswer {
  file_data: { content: string; encoding: "utf-8" | "base64"; modified_at: string };
  mime_type: string;
  truncated: boolean;
  total_lines: number;
  start_line: number;
  end_line: number;
  next_offset: number;
  next_byte_offset: number;
  no_lines_requested: boolean;
}

// Has the daemon follow the conventions of Deep Agents for JavaScript.
const dialect = "js";

// Deep Agents' read_file tool knows an empty file by this very text.
const EMPTY = "System reminder: File exists but has empty contents";

const TRANSFER_CODES: Record<string, FileOperationError> = {
  file_not_found: "file_not_found",
  permission_denied: "permission_denied",
  is_directory: "is_directory",
  invalid_path: "invalid_path",
  not_a_directory: "invalid_path",
};

/** Returns the protocol's code for a failed upload or download, and throws if it has none. */
function transferError(response: Response): FileOperationError | null {
  const code = response.ok ? undefined : TRANSFER_CODES[decode(response).code ?? ""];
  if (!code) checked(response);
  return code ?? null;
}

/** Replaces half a surrogate pair, as `slice` leaves of an emoji, like Node's own writes. */
function wellFormed(text: string): string {
  return text.replace(/\p{Surrogate}/gu, "\ufffd");
}

function contentOf({ content, encoding }: ReadAnswer["file_data"]): string | Uint8Array {
  return encoding === "base64" ? new Uint8Array(Buffer.from(content, "base64")) : content;
}

/** The workspace that a backend's calls go to. */
interface Place {
  path: string;
  calls: Calls;
  fork?: { name: string; parent: Calls };
}

/** The backends whose calls go to a subagent's fork in the current context. */
const redirections = new AsyncLocalStorage<ReadonlyMap<Backend, Place>>();

/** A running workspace as a Deep Agents backend. `mount` and `connect` make one. */
export class Backend extends History implements BackendProtocolV2 {
  readonly #status: Status;
  readonly #ownPlace: Place;
  readonly #release: () => Promise<void>;
  #released?: Promise<void>;

  /** @internal */
  constructor(status: Status, place: Place, release: () => Promise<void>) {
    super();
    this.#status = status;
    this.#ownPlace = place;
    this.#release = release;
  }

  get #place(): Place {
    return redirections.getStore()?.get(this) ?? this.#ownPlace;
  }

  /** @internal */
  redirected<T>(to: Backend, work: () => T): T {
    return redirections.run(new Map(redirections.getStore()).set(this, to.#place), work);
  }

  /** @internal */
  get calls(): Calls {
    return this.#place.calls;
  }

  /** The workspace's directory on the daemon's machine. */
  get path(): string {
    return this.#place.path;
  }

  /** The fork's name, if this is a fork's backend. */
  get forkName(): string | undefined {
    return this.#place.fork?.name;
  }

  /**
   * Disconnects, and flushes and unmounts the workspace if `mount` started it. A backend from
   * `fork` instead deletes its fork, unless that has been merged.
   */
  close(): Promise<void> {
    return (this.#released ??= this.#release());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Returns what `deepmount status --json` prints. */
  async status(): Promise<Status> {
    return decode<Status>(checked(await this.calls.send("GET", "/v1/status")));
  }

  /** Returns the backend of one thread, for use outside a run. It needs no closing. */
  thread(id: string, labels: Labels = {}): this {
    const caller = this.calls.caller.forThread(id, labels);
    if (!this.#status.threads)
      return this.#derive({ ...this.#place, calls: this.calls.by(caller) });
    const path = join(this.#status.mountpoint, id);
    return this.#derive({ path, calls: this.calls.by(caller.outsideForks()) });
  }

  #derive(place: Place, release = () => Promise.resolve()): this {
    const Kind = this.constructor as typeof Backend;
    return new Kind(this.#status, place, release) as this;
  }

  /** @internal */
  closingWith(release: () => Promise<void>): this {
    return this.#derive(this.#place, release);
  }

  /**
   * Returns the backend of a new fork: a whole workspace that starts as this one is. Its name is
   * by default a random one. Closing it deletes the fork, unless that has been merged.
   */
  async fork(name?: string, options: forks.ForkOptions = {}): Promise<this> {
    const made = await forks.make(this.calls, name, options);
    if (made.uncovered) process.emitWarning(`the fork lacks ${describe(made.uncovered)}`);
    const fork = this.#backendOf(made);
    return fork.closingWith(() => forks.dropUnlessMerged(fork.asFork().parent, made));
  }

  /** Returns the backend of a fork that exists. It needs no closing. */
  async openFork(name: string): Promise<this> {
    return this.#backendOf(await forks.get(this.calls, name));
  }

  #backendOf({ name, path }: forks.Fork): this {
    const { caller } = this.calls;
    const parent = this.calls.by(this.#status.threads ? caller.inThreadOf(currentRun()) : caller);
    const calls = parent.by(parent.caller.forFork(name));
    return this.#derive({ path, calls, fork: { name, parent } });
  }

  /** @internal */
  protected asFork(): { name: string; parent: Calls } {
    if (this.#place.fork) return this.#place.fork;
    throw new DeepmountError(`${this.path} is not a fork: call this on what fork() returns`);
  }

  /** Returns this workspace's forks, by name. */
  forks(): Promise<forks.Fork[]> {
    return forks.getAll(this.calls);
  }

  /** Frees a fork's space. It refuses one with unmerged work, unless `force` is set. */
  deleteFork(name: string, options: { force?: boolean } = {}): Promise<void> {
    return forks.remove(this.calls, name, options.force ?? false);
  }

  /**
   * Brings this fork's changes into its parent, as one step. If conflicts are left, it changes
   * nothing and rejects with a `MergeConflictError`.
   */
  async merge(options: forks.MergeOptions = {}): Promise<forks.Merged> {
    const { parent, name } = this.asFork();
    return forks.merge(parent, name, options);
  }

  /** Returns the threads of a per-thread mount, by ID. */
  async threads(): Promise<Thread[]> {
    const response = await this.calls.transport.send({ method: "GET", path: "/v1/threads" });
    return decode<{ threads: Thread[] }>(checked(response)).threads;
  }

  /** Makes a thread's workspace, as its first call would. */
  async addThread(id: string, labels: Labels = {}): Promise<Thread> {
    const request = jsonRequest("/v1/threads", { id, labels: this.calls.caller.allLabels(labels) });
    return decode<Thread>(checked(await this.calls.transport.send(request)));
  }

  /** Removes a thread's own stores and its history, and nothing that it shared. */
  async deleteThread(id: string): Promise<void> {
    checked(
      await this.calls.transport.send({ method: "DELETE", path: `/v1/threads/${escape(id)}` }),
    );
  }

  async ls(path: string): Promise<LsResult> {
    const args = { path, dialect };
    const { error, entries } = await this.calls.tool<{ entries: FileInfo[] }>("ls", args);
    return error ? { error } : { files: entries };
  }

  async read(filePath: string, offset = 0, limit = 500, options: ReadOptions = {}): Promise<Page> {
    const { encoding, maxBytes, byteOffset } = options;
    const window = { offset, limit, max_bytes: maxBytes, byte_offset: byteOffset };
    const args = { file_path: filePath, ...window, encoding, dialect };
    const page = await this.calls.tool<ReadAnswer>("read_file", args);
    if (!page.file_data) return { error: page.error };
    const content = contentOf(page.file_data);
    const mimeType = page.mime_type;
    if (typeof content !== "string" || page.no_lines_requested) return { content, mimeType };
    if (!page.start_line) return { content: EMPTY, mimeType };
    // The tool would count what follows the file's last newline as a line over the limit.
    const justFits = !page.next_offset && page.end_line === page.start_line + limit - 1;
    return {
      content: justFits ? content.replace(/\n$/, "") : content,
      mimeType,
      totalLines: page.total_lines,
      startLine: page.start_line,
      endLine: page.end_line,
      nextOffset: page.next_offset,
      ...(page.next_byte_offset && { nextByteOffset: page.next_byte_offset }),
    };
  }

  async readRaw(filePath: string): Promise<ReadRawResult> {
    const args = { file_path: filePath, limit: 2 ** 31 - 1, dialect };
    const { error, file_data, mime_type, truncated } = await this.calls.tool<ReadAnswer>(
      "read_file",
      args,
    );
    if (!file_data || !mime_type) return { error };
    if (truncated) return { error: `${filePath} is too large for readRaw: use downloadFiles` };
    const { modified_at } = file_data;
    const content = contentOf(file_data);
    return { data: { content, mimeType: mime_type, created_at: modified_at, modified_at } };
  }

  /** Writes text or, if the name is that of an image or other media, bytes given as base64. */
  async write(filePath: string, content: string, options: TextOptions = {}): Promise<WriteResult> {
    const { error } = await this.calls.tool("write_file", {
      file_path: filePath,
      content: wellFormed(content),
      encoding: options.encoding,
      dialect,
    });
    return error ? { error } : { path: filePath, filesUpdate: null };
  }

  async edit(
    filePath: string,
    oldString: string,
    newString: string,
    replaceAll = false,
    options: TextOptions = {},
  ): Promise<EditResult> {
    const { error, occurrences } = await this.calls.tool<EditResult>("edit_file", {
      file_path: filePath,
      old_string: oldString,
      new_string: wellFormed(newString),
      replace_all: replaceAll,
      encoding: options.encoding,
      dialect,
    });
    return error ? { error } : { path: filePath, filesUpdate: null, occurrences };
  }

  async delete(filePath: string): Promise<DeleteResult> {
    const { error } = await this.calls.tool("delete", { file_path: filePath });
    return error ? { error } : { path: filePath, filesUpdate: null };
  }

  async glob(pattern: string, path = "/"): Promise<GlobResult> {
    const { error, matches, truncated } = await this.calls.tool<{
      matches: FileInfo[];
      truncated: boolean;
    }>("glob", { pattern, path, dialect });
    return { error, files: matches, truncated };
  }

  async grep(
    pattern: string,
    path?: string | null,
    glob?: string | null,
    maxCount?: number | null,
    options: TextOptions = {},
  ): Promise<GrepResult> {
    const args = { pattern, path, glob, max_count: maxCount, encoding: options.encoding, dialect };
    const { error, matches, truncated } = await this.calls.tool<GrepResult>("grep", args);
    return { error, matches, truncated };
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const results = [];
    for (const [path, content] of files) {
      const response = await this.#transfer("PUT", path, content);
      results.push({ path, error: transferError(response) });
    }
    return results;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const results = [];
    for (const path of paths) {
      const response = await this.#transfer("GET", path);
      const error = transferError(response);
      results.push({ path, content: error ? null : new Uint8Array(response.body), error });
    }
    return results;
  }

  #transfer(method: string, path: string, content?: Uint8Array): Promise<Response> {
    // A URL would mend half a surrogate pair, and so name another file. No name is invalid_path.
    const query = { path: path === wellFormed(path) ? path : "", dialect };
    return this.calls.send(method, "/v1/files", query, content);
  }
}

/** The backend of a workspace that grants `execute`. */
export class Sandbox extends Backend implements SandboxBackendProtocolV2 {
  readonly id: string = `deepmount:${this.path}`;

  /** Runs a shell command. Aborting the agent's run ends it. `timeout` is in seconds. */
  async execute(command: string, options: { timeout?: number } = {}): Promise<Execution> {
    const {
      error,
      output = "",
      exit_code = null,
      truncated = false,
      changed,
    } = await this.calls.tool<{
      output: string;
      exit_code: number;
      truncated: boolean;
      changed: Execution["changed"];
    }>("execute", { command, timeout: options.timeout });
    if (error) return { output: `Error: ${error}`, exitCode: 1, truncated: false };
    return { output, exitCode: exit_code, truncated, ...(changed && { changed }) };
  }
}
