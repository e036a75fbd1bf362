// Keeps a workspace's files in step with the conversation, when that goes back in time.
//
// The graph's state holds a random *mark*, which is replaced at each user turn and after each reply
// of the model. Each replacement makes a checkpoint that is named after both marks: it holds the
// files as the old mark left them, and as the new one found them. So the newest checkpoint tells
// which mark the files are at, and a state with another mark comes from an earlier point.
//
// The Python client uses the same names.
import { createHash, randomBytes } from "node:crypto";

import { type AgentMiddleware, createMiddleware } from "langchain";
import { z } from "zod";

import type { Backend } from "./backend.js";
import { DeepmountError } from "./errors.js";
import { describe } from "./history.js";
import { currentRun } from "./run.js";

export interface FileCheckpointOptions {
  /**
   * How many user turns can be gone back to; 20 by default. As many checkpoints are kept for the
   * latest steps within turns, and as many for the branches that were left.
   */
  keep?: number;
  /** Goes back even if that overwrites changes that were made behind the mount. */
  force?: boolean;
}

const NAME = /^(?<kind>turn|step|jump)-(?<conversation>\w{12})-(?<ends>\w{8})-(?<begins>\w{8})$/;
const NO_MARK = "00000000";

const stateSchema = z.object({ _deepmountMark: z.string().optional() });
type State = z.infer<typeof stateSchema>;

type Point = Record<"kind" | "conversation" | "ends" | "begins", string>;

/**
 * Brings the files back when a graph is resumed from an earlier LangGraph checkpoint. Routes that
 * threads share are left alone.
 */
export function fileCheckpointMiddleware(
  backend: Backend,
  options: FileCheckpointOptions = {},
): AgentMiddleware {
  const { keep = 20, force = false } = options;
  if (!Number.isInteger(keep) || keep < 1) {
    throw new RangeError(`keep must be a whole number of 1 or more, not ${keep}`);
  }
  const timeline = new Timeline(backend, keep, force);
  return createMiddleware({
    name: "FileCheckpointMiddleware",
    stateSchema,
    beforeAgent: (state) => timeline.advance(state, "turn"),
    afterModel: (state) => timeline.advance(state, "step"),
    // A run can be resumed at the model or at the tools, past both of the hooks above.
    async wrapModelCall(request, handler) {
      await timeline.follow(request.state);
      return handler(request);
    },
    async wrapToolCall(request, handler) {
      await timeline.follow(request.state, { toolsPending: true });
      return handler(request);
    },
  });
}

class Timeline {
  /** What is being followed now, by conversation and mark: tool calls run side by side. */
  readonly #following = new Map<string, Promise<void>>();

  constructor(
    private readonly backend: Backend,
    private readonly keep: number,
    private readonly force: boolean,
  ) {}

  async advance(state: State, kind: string): Promise<State | undefined> {
    const conversation = currentConversation();
    if (!conversation) return undefined;
    await this.follow(state);
    const mark = newMark();
    await this.#save({ kind, conversation, ends: state._deepmountMark ?? NO_MARK, begins: mark });
    const points = await this.#points();
    for (const pruned of ["turn", "step", "jump"]) {
      const old = points.filter((point) => point.kind === pruned).slice(0, -this.keep);
      for (const point of old) await this.backend.deleteCheckpoint(nameOf(point));
    }
    return { _deepmountMark: mark };
  }

  /** Brings the files to the state's mark, if they are at another. */
  async follow({ _deepmountMark: mark = NO_MARK }: State, { toolsPending = false } = {}) {
    const conversation = currentConversation();
    // With no mark and no checkpoint named, a new conversation has taken an old thread's ID.
    if (!conversation || (mark === NO_MARK && !currentRun().fromCheckpoint)) return;
    const key = conversation + mark;
    const following =
      this.#following.get(key) ??
      this.#jump(conversation, mark, toolsPending).finally(() => this.#following.delete(key));
    this.#following.set(key, following);
    await following;
  }

  async #jump(conversation: string, mark: string, toolsPending: boolean): Promise<void> {
    const points = await this.#points();
    const ours = points.filter((point) => point.conversation === conversation);
    const present = ours.at(-1)?.begins;
    if (!present || present === mark) return;
    const target = find(ours, mark, toolsPending);
    if (target) await this.#requireFree(target, points);
    // Until the restore has ended, the files are at a mark that no state has.
    const midway = newMark();
    await this.#save({ kind: "jump", conversation, ends: present, begins: midway });
    if (target) {
      await this.backend.restore(nameOf(target), { force: this.force });
    } else {
      process.emitWarning(
        "deepmount: this point of the conversation has no checkpoint, so the files stay as they " +
          "are; raise keep to go further back",
      );
    }
    await this.#save({ kind: "jump", conversation, ends: midway, begins: mark });
  }

  /** Refuses to take back work that is not the conversation's own. */
  async #requireFree(target: Point, points: Point[]): Promise<void> {
    const later = points.slice(points.indexOf(target));
    if (later.some((point) => point.conversation !== target.conversation)) {
      throw new DeepmountError(
        "cannot bring the files back: another thread has used this workspace since. " +
          "Mount it with perThread: true",
      );
    }
    const plan = await this.backend.restore(nameOf(target), { dryRun: true, force: this.force });
    if (plan.conflicts.length) {
      throw new DeepmountError(
        `cannot bring the files back: ${describe(plan.conflicts)}. ` +
          "fileCheckpointMiddleware(backend, { force: true }) overwrites such changes",
      );
    }
  }

  async #points(): Promise<Point[]> {
    const checkpoints = await this.backend.checkpoints();
    return checkpoints.flatMap(({ name }) => (NAME.exec(name)?.groups as Point | undefined) ?? []);
  }

  async #save(point: Point): Promise<void> {
    await this.backend.checkpoint(nameOf(point), { ownRoutes: true });
  }
}

/** Returns the checkpoint with the files of a mark, before or after its tools have run. */
function find(points: Point[], mark: string, toolsPending: boolean): Point | undefined {
  const began = points.findLast((point) => point.begins === mark && point.kind !== "jump");
  if (toolsPending) return began;
  const ended = points.findLast((point) => point.ends === mark);
  return ended ?? (began?.kind === "turn" ? began : undefined); // a turn's mark has no tools
}

function nameOf({ kind, conversation, ends, begins }: Point): string {
  return [kind, conversation, ends, begins].join("-");
}

function newMark(): string {
  return randomBytes(4).toString("hex");
}

/** Names the run's thread. A subagent has none: its work is part of its parent's step. */
function currentConversation(): string | undefined {
  const { thread, nested } = currentRun();
  if (thread === undefined || nested) return undefined;
  return createHash("sha256").update(thread).digest("hex").slice(0, 12);
}
