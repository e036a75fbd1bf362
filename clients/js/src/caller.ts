import { DeepmountError } from "./errors.js";
import type { Run, Runtime } from "./run.js";

export type Labels = Record<string, string | number | null | undefined>;
export type LabelsOf = (runtime: Runtime) => Labels;
/** The labels that carry the namespaces of store routes, where those are functions. */
export type RouteLabels = Record<string, (runtime: Runtime) => string>;

type Strings = Record<string, string>;

const THREAD = "Deepmount-Thread-Id";
const LABELS = "Deepmount-Labels";
const FORK = "Deepmount-Fork";

/** Tells the daemon whom each request is for: the thread, its labels and the tool call. */
export class Caller {
  constructor(
    private readonly labels: LabelsOf = () => ({}),
    private readonly routeLabels: RouteLabels = {},
    /** The headers of a derived backend, which the current run does not change. */
    private readonly fixed: Strings = {},
  ) {}

  forThread(thread: string, labels: Labels): Caller {
    const headers = { [THREAD]: escape(thread), [LABELS]: labelsHeader(this.allLabels(labels)) };
    return this.#with(headers);
  }

  /** Returns a caller that stays with a run's thread. */
  inThreadOf(run: Run): Caller {
    const { [THREAD]: thread = "", [LABELS]: labels = "" } = this.headers(run);
    return this.#with({ [THREAD]: thread, [LABELS]: labels });
  }

  forFork(name: string): Caller {
    const above = this.fixed[FORK];
    return this.#with({ [FORK]: above ? `${above}/${escape(name)}` : escape(name) });
  }

  outsideForks(): Caller {
    return this.#with({ [FORK]: "" });
  }

  #with(headers: Strings): Caller {
    return new Caller(this.labels, this.routeLabels, { ...this.fixed, ...headers });
  }

  /** Adds the labels of store routes to those that were given outside a run. */
  allLabels(labels: Labels): Strings {
    const given = labelValues(labels);
    return this.#withRouteLabels(given, { context: given });
  }

  headers({ thread = "", callId = "", runtime }: Run): Strings {
    const headers: Strings = { [THREAD]: escape(thread), "Deepmount-Call-Id": escape(callId) };
    if (runtime && !(THREAD in this.fixed)) {
      const fix = "pass what it reads as the run's context";
      const given = blaming("the labels function", fix, () => labelValues(this.labels(runtime)));
      headers[LABELS] = labelsHeader(this.#withRouteLabels(given, runtime));
    }
    return Object.fromEntries(Object.entries({ ...headers, ...this.fixed }).filter(([, v]) => v));
  }

  #withRouteLabels(labels: Strings, runtime: Runtime): Strings {
    const fix = "pass what it reads as the run's context or, outside a run, as labels";
    const all = { ...labels };
    for (const [name, label] of Object.entries(this.routeLabels)) {
      all[name] ??= blaming("a StoreRoute's namespace function", fix, () => label(runtime));
    }
    return all;
  }
}

/** Percent-encodes a string. Mending half a surrogate pair would give two users one name. */
export function escape(text: string): string {
  if (!/\p{Surrogate}/u.test(text)) return encodeURIComponent(text);
  throw new DeepmountError(`${JSON.stringify(text)} holds half a surrogate pair: give whole text`);
}

export function forkRoute(name: string): string {
  if (!name) throw new TypeError("the fork's name is empty");
  return `/v1/forks/${escape(name).replaceAll(".", "%2E")}`; // ".." must not lead to another route
}

/** Leaves out a label that is unset, which would otherwise be one user named "undefined". */
function labelValues(labels: Labels): Strings {
  if (typeof labels !== "object" || labels === null || labels instanceof Promise) {
    throw new TypeError('labels must be an object such as { user: "ann" }, and not a promise');
  }
  const values: Strings = {};
  for (const [name, value] of Object.entries(labels)) {
    if (value == null) continue;
    if (typeof value !== "string" && !Number.isSafeInteger(value)) {
      throw new TypeError(`label ${name} is neither a string nor a whole number`);
    }
    values[name] = `${value}`;
  }
  return values;
}

function labelsHeader(labels: Strings): string {
  return Object.entries(labels)
    .map(([name, value]) => `${escape(name)}=${escape(value)}`)
    .join(",");
}

function blaming<T>(what: string, fix: string, evaluate: () => T): T {
  try {
    return evaluate();
  } catch (cause) {
    throw new DeepmountError(`${what} threw ${String(cause)}: ${fix}`, { cause });
  }
}
