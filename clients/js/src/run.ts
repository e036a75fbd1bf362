import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { type LangGraphRunnableConfig, interrupt } from "@langchain/langgraph";

import { DeepmountError } from "./errors.js";

/** What a function of the runtime is given: the run's `context`, `configurable` and `store`. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the agent types its context
export type Runtime = LangGraphRunnableConfig & { context: any };

/** What LangGraph knows of the run, if any, on whose behalf a call is made. */
export interface Run {
  thread?: string;
  callId?: string;
  runtime?: Runtime;
  /** Whether one of the agent's tools is running. */
  inTool: boolean;
  /** Whether the graph runs inside another, as a subagent does. */
  nested: boolean;
  /** Whether the caller named the LangGraph checkpoint to start from. */
  fromCheckpoint: boolean;
}

interface Configurable {
  thread_id?: string | number | null;
  checkpoint_ns?: string;
  // LangChain does not show a backend its tool call, but gives each call a LangGraph task of
  // its own, with the call as the input. Should that change, only the history's label is lost.
  __pregel_scratchpad?: { currentTaskInput?: { lg_tool_call?: { id?: string } } };
}

export function currentRun(): Run {
  const runtime = AsyncLocalStorageProviderSingleton.getRunnableConfig() as Runtime | undefined;
  const configurable: Configurable = runtime?.configurable ?? {};
  return {
    thread: configurable.thread_id?.toString(),
    callId: configurable.__pregel_scratchpad?.currentTaskInput?.lg_tool_call?.id,
    runtime,
    inTool: runtime?.metadata?.langgraph_node === "tools",
    nested: configurable.checkpoint_ns?.includes("|") ?? false,
    fromCheckpoint: Boolean(runtime?.metadata?.checkpoint_id),
  };
}

interface Decision {
  type?: string;
  message?: string;
  editedAction?: { name: string; args: object };
}

/** Pauses the run as `humanInTheLoopMiddleware` does, and returns the approved arguments. */
export function ask(tool: string, args: object, reason: string): object {
  const allowedDecisions = ["approve", "edit", "reject"];
  const given = Object.entries(args).filter(([name, value]) => name !== "dialect" && value != null);
  const answer = interrupt<object, { decisions?: Decision[] } | undefined>({
    actionRequests: [{ name: tool, args: Object.fromEntries(given), description: reason }],
    reviewConfigs: [{ actionName: tool, allowedDecisions }],
  });
  const decision = answer?.decisions?.length === 1 ? answer.decisions[0] : undefined;
  if (decision?.type === "approve") return args;
  if (decision?.type === "edit" && decision.editedAction?.name === tool) {
    return { ...args, ...decision.editedAction.args };
  }
  if (decision?.type === "reject") {
    const message = decision.message || "do not try it again unless the user asks";
    throw new DeepmountError(`the user rejected this call: ${message}`);
  }
  throw new TypeError(
    `cannot resume ${tool} with ${JSON.stringify(answer)}: give { decisions: [{ type }] } ` +
      `with one of ${allowedDecisions.join(", ")}; an edit keeps the tool's name`,
  );
}
