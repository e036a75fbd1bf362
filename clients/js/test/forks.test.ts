// Forks from a program, and a fork for each subagent.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { test } from "node:test";

import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import { Command, MemorySaver } from "@langchain/langgraph";
import { createDeepAgent } from "deepagents";
import { MergeConflictError, type Sandbox, connect, subagentForkMiddleware } from "deepmount";

import { ScriptedModel, call, mount, results, text } from "./support.js";

const names = async (backend: Sandbox) => (await backend.forks()).map((fork) => fork.name);

test("closing drops a fork unless it was merged", async () => {
  const backend = await mount({ execute: "sandbox" });
  await backend.write("/a", "start\n");
  {
    await using dropped = await backend.fork();
    await using kept = await backend.fork("kept");
    await dropped.execute("echo dropped > /a");
    await kept.execute("echo kept > /a");
    assert.equal(text("workspace/a"), "start\n");
    assert.match(await kept.diff({ against: dropped.forkName }), /-dropped\n\+kept/);
    await assert.rejects(kept.merge({ dryrun: true } as object), /dryrun/);
    await kept.merge();

    await assert.rejects(dropped.merge(), MergeConflictError);
    assert.equal((await dropped.merge({ dryRun: true })).conflicts[0]?.path, "/a");
    await assert.rejects(backend.deleteFork(dropped.forkName ?? ""), /not merged/);
  }
  assert.deepEqual([text("workspace/a"), await names(backend)], ["kept\n", ["kept"]]);
  await assert.rejects(backend.merge(), /not a fork/);
  await assert.rejects(backend.openFork(".."), /no such fork/);
});

test("connect joins a fork of a thread's fork", async () => {
  const backend = await mount({ perThread: true });
  const thread = backend.thread("t");
  await thread.write("/a", "early");
  await thread.checkpoint("early");
  await thread.write("/a", "late");
  const inner = await (await thread.fork("outer", { at: "early" })).fork("inner");
  await using joined = await connect(inner.path);
  await joined.write("/b", "inner");
  await joined.merge();
  const outer = await thread.openFork("outer");
  assert.deepEqual([text(`${outer.path}/a`), text(`${outer.path}/b`)], ["early", "inner"]);
  assert.equal(existsSync(`${thread.path}/b`), false);
  assert.equal((await outer.thread("t").read("/a")).content, "late");
});

/**
 * The agent gives each line of the user's message to a subagent, all at once, and settles a
 * conflict with markers. A subagent runs its task's commands in turn.
 */
class Delegator extends ScriptedModel {
  #waiting: (() => void)[] = [];

  /** No subagent gets its reply until `subagents` of them wait for one. */
  override async _generate(messages: BaseMessage[]) {
    if (messages.some((message) => message.text.startsWith("$ "))) {
      const turn = new Promise<void>((resolve) => this.#waiting.push(resolve));
      if (this.#waiting.length === this.subagents) this.#waiting.splice(0).forEach((go) => go());
      await turn;
    }
    return super._generate(messages);
  }

  constructor(private readonly subagents: number) {
    super([]);
    this.reply = (turn: BaseMessage[]) => {
      const [task = "", last = ""] = [turn[0]?.text, turn.at(-1)?.text];
      const done = turn.filter((message) => AIMessage.isInstance(message)).length;
      if (task.startsWith("$ ")) {
        const command = task.slice(2).split(" ; ")[done];
        return command ? call(randomUUID(), "execute", { command }) : last;
      }
      if (done === 0) {
        const tool_calls = task.split("\n").map((line, i) => {
          const args = { subagent_type: "general-purpose", description: `$ ${line}` };
          return { id: `task${i}`, name: "task", args };
        });
        return new AIMessage({ content: "", tool_calls });
      }
      const fork = /fork="(.*?)"/.exec(turn.map((message) => message.text).join())?.[1];
      return done === 1 && fork ? call("settle", "merge_fork", { fork, strategy: "markers" }) : "";
    };
  }
}

const config = { configurable: { thread_id: "t" } };

function agentOn(backend: Sandbox, subagents: number, ask = false) {
  return createDeepAgent({
    model: new Delegator(subagents),
    backend,
    middleware: [subagentForkMiddleware(backend)],
    checkpointer: new MemorySaver(),
    interruptOn: ask ? { execute: true } : undefined,
  });
}

test("subagents work apart, and the agent settles their conflict", async () => {
  const backend = await mount({ perThread: true, execute: "sandbox" });
  const files = backend.thread("t");
  await files.write("/a", "start\n");
  const agent = agentOn(backend, 2);
  const tasks = ["one", "two"].map((word) => `echo ${word} | tee /a /${word} ; ls`);
  await agent.invoke({ messages: tasks.join("\n") }, config);

  const state = await agent.graph.getState(config);
  const said = results((state.values as { messages: BaseMessage[] }).messages);
  assert.doesNotMatch(said.task0 ?? "", /two/);
  assert.match(`${said.task0}${said.task1}`, /NOT yet.*\n- \/a: both changed the same lines/);
  assert.match(said.settle ?? "", /markers in \/a/);
  assert.match(text(`${files.path}/a`), /^<<<<<<< parent\n(one|two)\n=======\n(one|two)\n>>>>>>>/);
  assert.equal(text(`${files.path}/one`) + text(`${files.path}/two`), "one\ntwo\n");
  assert.deepEqual(await names(files), []);
});

test("a paused subagent goes on in its fork", async () => {
  const backend = await mount({ execute: "sandbox" });
  const agent = agentOn(backend, 1, true);
  const approve = new Command({ resume: { decisions: [{ type: "approve" }] } });
  await agent.invoke({ messages: "echo 1 >> /a ; echo 2 >> /a" }, config);
  await agent.invoke(approve, config);
  assert.deepEqual([existsSync("workspace/a"), (await names(backend)).length], [false, 1]);
  await agent.invoke(approve, config);
  assert.deepEqual([text("workspace/a"), await names(backend)], ["1\n2\n", []]);
});
