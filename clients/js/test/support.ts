import assert from "node:assert/strict";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, beforeEach } from "node:test";
import { setTimeout } from "node:timers/promises";

import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import * as deepmount from "deepmount";

// Each test runs in a directory of its own, away from the user's workspaces.
const scratch = mkdtempSync(join(tmpdir(), "deepmount-"));
for (const name of ["XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"])
  process.env[name] = scratch;
const open: deepmount.Backend[] = [];
beforeEach(() => process.chdir(mkdtempSync(join(scratch, "test-"))));
afterEach(async () => {
  for (const backend of open.splice(0).reverse()) await backend.close();
});
after(() => rmSync(scratch, { recursive: true }));

/** Mounts ./workspace until the test ends. */
export async function mount(options?: deepmount.MountOptions): Promise<deepmount.Sandbox> {
  const backend = await deepmount.mount("workspace", options);
  open.push(backend);
  return backend as deepmount.Sandbox;
}

export function text(path: string): string {
  return readFileSync(path, "utf8");
}

export function isMounted(): boolean {
  return text("/proc/self/mounts").includes(` ${process.cwd()}/workspace `);
}

export function running(pid: number | string): boolean {
  try {
    return !/\) Z /.test(text(`/proc/${pid}/stat`));
  } catch {
    return false;
  }
}

export async function waitUntil(condition: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 60_000; !condition(); await setTimeout(20)) {
    assert.ok(Date.now() < deadline, "the condition never held");
  }
}

export async function kill(backend: deepmount.Backend): Promise<void> {
  const { pid } = await backend.status();
  process.kill(pid, "SIGKILL");
  await waitUntil(() => !existsSync(`/proc/${pid}`));
}

/** Gives its replies in order, whoever asks: the agent or a subagent. */
export class ScriptedModel extends BaseChatModel {
  protected reply: (turn: BaseMessage[]) => AIMessage | string;

  constructor(replies: Iterable<AIMessage | string>) {
    super({});
    const script: Iterator<AIMessage | string> = replies[Symbol.iterator]();
    this.reply = () => script.next().value ?? "Done.";
  }

  _llmType() {
    return "scripted";
  }

  override bindTools() {
    return this;
  }

  async _generate(messages: BaseMessage[]) {
    const reply = this.reply(messages.slice(messages.findLastIndex(HumanMessage.isInstance)));
    const message = typeof reply === "string" ? new AIMessage(reply) : reply;
    return { generations: [{ text: message.text, message }] };
  }
}

/** Takes the steps that `plan` gives for the user's message, so conversations can share it. */
export class PlanModel extends ScriptedModel {
  constructor(plan: (message: string) => AIMessage[][]) {
    super([]);
    this.reply = (turn) => {
      const step = plan(turn[0]?.text ?? "")[turn.filter(AIMessage.isInstance).length];
      if (!step) return turn.at(-1)?.text ?? "";
      return new AIMessage({
        content: "",
        tool_calls: step.flatMap((one) => one.tool_calls ?? []),
      });
    };
  }
}

/** Returns a reply that calls one tool. */
export function call(id: string, name: string, args: object): AIMessage {
  return new AIMessage({ content: "", tool_calls: [{ id, name, args }] });
}

/** Returns what each tool call answered, by its id. */
export function results(messages: BaseMessage[]): Record<string, string> {
  const answers = messages.filter((message) => ToolMessage.isInstance(message));
  return Object.fromEntries(answers.map((message) => [message.tool_call_id, message.text]));
}
