// Files follow the conversation when it goes back in time.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import type { RunnableConfig } from "@langchain/core/runnables";
import { Command, MemorySaver } from "@langchain/langgraph";
import { createDeepAgent } from "deepagents";
import { type FileCheckpointOptions, type Sandbox, fileCheckpointMiddleware } from "deepmount";

import { PlanModel, call, mount, text } from "./support.js";

/** Takes a step for each word: `a` adds that line to /log, and `@a` has a subagent do so. */
function plan(message: string) {
  return message.split(" ").map((word) => {
    const task = { subagent_type: "general-purpose", description: word.slice(1) };
    if (word.startsWith("@")) return [call(randomUUID(), "task", task)];
    const commands = ["/log", "/shared/log"].map((path) => `echo ${word} >> ${path}`);
    return commands.map((command) => call(randomUUID(), "execute", { command }));
  });
}

function chatOn(
  backend: Sandbox,
  thread_id = "t",
  options: FileCheckpointOptions = {},
  ask = false,
) {
  const files = backend.thread(thread_id);
  const config = { configurable: { thread_id } };
  const agent = createDeepAgent({
    model: new PlanModel(plan),
    backend,
    middleware: [fileCheckpointMiddleware(backend, options)],
    checkpointer: new MemorySaver(),
    interruptOn: ask ? { execute: true } : undefined,
  });
  async function states() {
    const all = [];
    for await (const state of agent.graph.getStateHistory(config)) all.unshift(state);
    return all;
  }
  /** Resolves to the config of the LangGraph checkpoint at which the turn ended. */
  async function say(input: string | Command | null, at: RunnableConfig = config) {
    await agent.invoke(typeof input === "string" ? { messages: input } : input, at);
    return (await agent.graph.getState(config)).config;
  }
  const log = (path = "/log") =>
    text(files.path + path)
      .trim()
      .replaceAll("\n", " ");
  return { files, states, say, log };
}

function mountThreads() {
  const routes = { "/": "bolt:threads/{thread}.db", "/shared/": "bolt:shared.db" };
  return mount({ perThread: true, routes, execute: "sandbox" });
}

test("branches keep their files, and shared routes stay", async () => {
  const backend = await mountThreads();
  const [chat, other] = [chatOn(backend), chatOn(backend, "other")];
  const first = await chat.say("a");
  const second = await chat.say("b @c");
  await other.say("x");
  assert.equal(chat.log(), "a b c");

  const branch = await chat.say("d", first);
  assert.equal(chat.log(), "a d");
  await chat.say("e", second);
  assert.equal(chat.log(), "a b c e");
  await chat.say("f", branch);
  assert.equal(chat.log(), "a d f");
  assert.deepEqual([other.log(), chat.log("/shared/log")], ["x", "a b c x d e f"]);
});

test("a replay from any checkpoint repeats no change", async () => {
  const chat = chatOn(await mountThreads(), "t", { keep: 100 });
  await chat.say("a b");
  const firstTurn = (await chat.states()).length;
  await chat.say("c");
  for (const [position, state] of (await chat.states()).entries()) {
    if (!state.next.length) continue;
    await chat.say(null, state.config);
    assert.equal(chat.log(), position < firstTurn ? "a b" : "a b c", `${position} ${state.next}`);
  }
});

test("going on keeps what others changed meanwhile", async () => {
  const backend = await mountThreads();
  const chat = chatOn(backend, "t", {}, true);
  const decisions = [{ type: "approve" }, { type: "approve" }];
  for (const word of ["a", "b"]) {
    await chat.say(word);
    await chat.files.execute("echo person >> /log");
    await chat.say(new Command({ resume: { decisions } }));
    await chat.files.execute("echo upload >> /log");
  }
  assert.equal(chat.log(), "person a upload person b upload");

  await chatOn(backend).say("c"); // the same thread ID, with a checkpointer that has never seen it
  assert.match(chat.log(), /b upload c$/);
});

test("the number of checkpoints is bounded", async () => {
  const chat = chatOn(await mountThreads(), "t", { keep: 2 });
  await chat.files.checkpoint("mine");
  const ends = [];
  for (const word of "abcde") ends.push(await chat.say(word));
  const kinds = (await chat.files.checkpoints()).map(({ name }) => name.slice(0, 4));
  assert.deepEqual(kinds.sort(), ["mine", "step", "step", "turn", "turn"]);

  await chat.say("f", ends[2]);
  assert.equal(chat.log(), "a b c f");
  const warning = once(process, "warning");
  await chat.say("g", ends[0]);
  assert.match(String(await warning), /no checkpoint/);
  assert.equal(chat.log(), "a b c f g");
});

test("a plain mount never loses another thread's work", async () => {
  const backend = await mount({ execute: "sandbox" });
  const chat = chatOn(backend);
  const first = await chat.say("a");
  await chat.say("b");
  await chat.say("c", first);
  assert.equal(chat.log(), "a c");
  await chatOn(backend, "other").say("x");
  await assert.rejects(chat.say("d", first), /perThread: true/);
  assert.equal(chat.log(), "a c x");
});

for (const force of [false, true]) {
  test(`a change behind the mount, with force ${force}`, async () => {
    mkdirSync("repo");
    const backend = await mount({ routes: { "/": "disk:repo" }, execute: "sandbox" });
    const chat = chatOn(backend, "t", { force });
    const first = await chat.say("a");
    const second = await chat.say("b");
    writeFileSync("repo/log", "person\n");
    if (force) {
      await chat.say("c", first);
      assert.equal(chat.log(), "a c");
    } else {
      await assert.rejects(chat.say("c", first), /\/log.*force: true/);
    }
    await chat.say("d", second);
    assert.equal(chat.log(), "person d");
  });
}
