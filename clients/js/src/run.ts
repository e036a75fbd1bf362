import type { RunnableConfig } from "@langchain/core/runnables";
import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";

interface Configurable {
  thread_id?: string | number;
  // LangChain does not show a backend its tool call, but gives each call a LangGraph task of
  // its own, with the call as the input. Should that change, only the history's label is lost.
  __pregel_scratchpad?: { currentTaskInput?: { lg_tool_call?: { id?: string } } };
}

/** Describes the agent run, if any, on whose behalf the current call is made. */
export function currentRun(): { headers: Record<string, string>; signal?: AbortSignal } {
  const config = AsyncLocalStorageProviderSingleton.getRunnableConfig() as
    RunnableConfig | undefined;
  const configurable: Configurable = config?.configurable ?? {};
  const thread = configurable.thread_id;
  const call = configurable.__pregel_scratchpad?.currentTaskInput?.lg_tool_call?.id;
  const headers: Record<string, string> = {};
  if (thread != null) headers["Deepmount-Thread-Id"] = encodeURIComponent(thread);
  if (call != null) headers["Deepmount-Call-Id"] = encodeURIComponent(call);
  return { headers, signal: config?.signal };
}
