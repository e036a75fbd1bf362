// Turns the options of `mount` into the daemon's configuration, which the daemon checks.
import type { FilesystemPermission } from "deepagents";

/** A rule of Deep Agents, or one whose mode is `"interrupt"`: the file tools ask a person first. */
export type Permission = Omit<FilesystemPermission, "mode"> & {
  mode?: "allow" | "deny" | "interrupt";
};

const ACTIONS = new Map([
  ["allow", "allow"],
  ["deny", "deny"],
  ["interrupt", "ask"],
]);

type Table = Record<string, unknown>;

export function isTable(value: unknown): value is Table {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Adds the caller's `config` to the keys that the other options set. */
export function merge(own: Table, extra: Table, table = ""): Table {
  const merged = { ...own };
  for (const [key, value] of Object.entries(extra)) {
    const given = own[key];
    if (given === undefined) merged[key] = value;
    else if (isTable(given) && isTable(value)) merged[key] = merge(given, value, `${table}${key}.`);
    else throw new TypeError(`config sets ${table}${key}, which another option sets too`);
  }
  return merged;
}

export function rules({ mode = "allow", operations, paths }: Permission): string[] {
  const action = ACTIONS.get(mode);
  if (!action) {
    const what = `mode ${JSON.stringify(mode)} on ${paths.join(", ")}`;
    throw new TypeError(`deepmount cannot enforce ${what}: use "allow", "deny" or "interrupt"`);
  }
  // Upstream reads parentheses as a group and the daemon as text, so a denial would miss.
  const grouped = paths.find((path) => /(?<!\\)\(/.test(path));
  if (grouped) {
    throw new TypeError(
      `deepmount cannot enforce the group in ${grouped}: use {a,b}, or \\( for a parenthesis`,
    );
  }
  return operations.length ? paths.map((path) => `${action} ${operations.join(",")}:${path}`) : [];
}
