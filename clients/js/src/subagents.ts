// Gives each subagent a fork. The Python client uses the same names and words.
import { createHash } from "node:crypto";

import { ToolMessage } from "@langchain/core/messages";
import type { Command } from "@langchain/langgraph";
import { type AgentMiddleware, createMiddleware, tool } from "langchain";
import { z } from "zod";

import type { Backend } from "./backend.js";
import { DeepmountError } from "./errors.js";
import { MergeConflictError, type Merged, type Strategy, find } from "./forks.js";
import { currentRun } from "./run.js";

const PREFIX = "task-";
const MOST_CONFLICTS = 50;
// Subagents may offload their messages to one file. A conflict there keeps them all.
const OFFLOADED = "/conversation_history";

const STRATEGIES =
  '"markers" writes both versions of the lines in conflict into each text file, for you to ' +
  'edit; "ours" keeps your side of each conflict, and "theirs" takes the subagent\'s; ' +
  '"discard" drops all of the subagent\'s changes.';

const settlement = z.object({
  fork: z.string().describe("The name from the task's result."),
  strategy: z.enum(["markers", "ours", "theirs", "discard"]).describe(STRATEGIES),
  paths: z.array(z.string()).optional().describe("Merge only these, and keep the fork."),
});

/**
 * Has each subagent work in a fork of its own, which is merged when the subagent ends. Conflicts
 * are added to the task's result, and the agent gets the tool `merge_fork` to settle them.
 *
 * Give it the same object as the agent's backend, and list it after `fileCheckpointMiddleware`.
 */
export function subagentForkMiddleware(backend: Backend): AgentMiddleware {
  const mergeFork = tool((args) => settle(backend, args), {
    name: "merge_fork",
    description:
      "Finish with a subagent's work that could not be merged. Use it only when a task's result " +
      "names a fork.",
    schema: settlement,
  });
  return createMiddleware({
    name: "SubagentForkMiddleware",
    tools: [mergeFork],
    // A subagent that pauses or fails keeps its fork, and finds it when the run is resumed.
    async wrapToolCall(request, handler) {
      if (request.toolCall.name !== "task") return handler(request);
      const name = nameFor(request.toolCall.id);
      const exists = await find(backend.calls, name);
      const fork = await (exists ? backend.openFork(name) : backend.fork(name));
      const result = await backend.redirected(fork, () => handler(request));
      return withNote(result, await merge(backend, name));
    },
  });
}

/** Names a call's fork by its LangGraph task, which a resumed run has again. */
function nameFor(callId = ""): string {
  const task = String(currentRun().runtime?.configurable?.checkpoint_ns);
  return PREFIX + createHash("sha256").update(`${task}|${callId}`).digest("hex").slice(0, 12);
}

async function settle(backend: Backend, args: z.infer<typeof settlement>): Promise<string> {
  const { fork, strategy, paths = [] } = args;
  try {
    if (!fork.startsWith(PREFIX) || !(await find(backend.calls, fork))) {
      return `Error: no subagent's work is waiting in a fork called ${fork}.`;
    }
    if (strategy !== "discard") return (await merge(backend, fork, strategy, paths)) || "Merged.";
    if (paths.length) return 'Error: "discard" takes no paths. For some paths, use "ours".';
    await backend.deleteFork(fork, { force: true });
    return "Discarded.";
  } catch (error) {
    if (error instanceof DeepmountError) return `Error: ${error.message}`;
    throw error;
  }
}

/** Returns what the agent must know, if anything. */
async function merge(
  backend: Backend,
  name: string,
  strategy?: Strategy,
  paths: string[] = [],
): Promise<string> {
  let merged: Merged;
  try {
    const fork = await backend.openFork(name);
    merged = await fork.merge({ paths, strategy, choices: { [OFFLOADED]: "markers" } });
  } catch (error) {
    if (error instanceof DeepmountError) return notMerged(name, error);
    throw error;
  }
  const notes = merged.branches.map(
    (b) => `In ${b.repository}, ${b.ref} keeps its commit, and the subagent's is ${b.saved_as}.`,
  );
  notes.push(...merged.warnings);
  const settled = merged.settled.map((c) => c.path).filter((path) => !path.startsWith(OFFLOADED));
  if (strategy === "markers" && settled.length) {
    notes.push(`Merged. Now edit out the conflict markers in ${settled.join(", ")}.`);
  }
  if (paths.length) {
    notes.push("Those paths are merged. Call merge_fork without paths for the rest.");
  } else {
    await backend.deleteFork(name, { force: true });
  }
  return notes.join("\n");
}

function notMerged(name: string, error: DeepmountError): string {
  let why = error.message;
  if (error instanceof MergeConflictError) {
    const listed = error.conflicts.slice(0, MOST_CONFLICTS).map((c) => `- ${c.path}: ${c.reason}`);
    const more = error.conflicts.length - listed.length;
    if (more) listed.push(`- and ${more} more`);
    why = ["they conflict with yours:", ...listed].join("\n");
  }
  return (
    `The subagent's changes are NOT yet in your files: ${why}\n` +
    `To finish, call merge_fork with fork="${name}" and a strategy. ${STRATEGIES}`
  );
}

function withNote(result: ToolMessage | Command, note: string): ToolMessage | Command {
  if (!note) return result;
  const noted = ({ text, tool_call_id, name, status }: ToolMessage) =>
    new ToolMessage({ content: `${text}\n\n${note}`, tool_call_id, name, status });
  if (ToolMessage.isInstance(result)) return noted(result);
  const update = result.update as { messages: ToolMessage[] };
  update.messages = update.messages.map(noted);
  return result;
}
