// Deep Agents' own permissions, and rules that ask a person.
import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { test } from "node:test";

import type { AIMessage } from "@langchain/core/messages";
import { Command, MemorySaver } from "@langchain/langgraph";
import { type FilesystemPermission, createDeepAgent } from "deepagents";
import type { Backend } from "deepmount";

import { ScriptedModel, call, mount, results, text } from "./support.js";

/** Returns a function that starts a run or, given a decision, resumes it. */
function runner(backend: Backend, replies: AIMessage[], permissions?: FilesystemPermission[]) {
  const model = new ScriptedModel(replies);
  const agent = createDeepAgent({ model, backend, permissions, checkpointer: new MemorySaver() });
  return async (decision?: object) => {
    const input = decision
      ? new Command({ resume: { decisions: [decision] } })
      : { messages: "Go." };
    const state = await agent.invoke(input, { configurable: { thread_id: "t" } });
    return { said: results(state.messages), asked: state.__interrupt__?.[0]?.value };
  };
}

for (const perThread of [false, true]) {
  test(`upstream's rules hold for every name of a file, with perThread ${perThread}`, async () => {
    const backend = await mount({ perThread });
    const files = backend.thread("t");
    await files.write("/secrets/key", "canary");
    await files.checkpoint("then");
    const roots = ["/.deepmount/at/then", files.path, `${files.path}/.deepmount/at/then`];
    const replies = roots.flatMap((root) => [
      call(`read ${root}`, "read_file", { file_path: `${root}/secrets/key` }),
      call(`grep ${root}`, "grep", { pattern: "can", path: root }),
      call(`glob ${root}`, "glob", { pattern: `${root}/secrets/*` }),
      call(`write ${root}`, "write_file", { file_path: `${root}/secrets/key`, content: "x" }),
    ]);
    symlinkSync("secrets", `${files.path}/link`);
    replies.push(
      call("link", "read_file", { file_path: "/link/key" }),
      call("escaped", "read_file", { file_path: "/\\x73ecrets/key" }),
      call("task", "task", { subagent_type: "general-purpose", description: "Go." }),
      call("sub", "delete", { file_path: `${files.path}/secrets/key` }),
    );
    const { said } = await runner(backend, replies, [
      { operations: ["read", "write"], paths: ["/secrets/**"], mode: "deny" },
    ])();
    assert.doesNotMatch(JSON.stringify(said), /canary/);
    for (const root of roots) assert.doesNotMatch(said[`glob ${root}`] ?? "key", /key/);
    for (const root of ["", ...roots]) {
      assert.equal((await files.read(`${root}/secrets/key`)).content, "canary");
    }
  });
}

test("an agent with a shell can use the host paths that it prints", async () => {
  const backend = await mount({ execute: "shell" });
  await backend.write("/a.txt", "hello");
  const read = call("read", "read_file", { file_path: `${backend.path}/a.txt` });
  assert.match((await runner(backend, [read])()).said.read ?? "", /hello/);
});

async function mountGuarded() {
  const backend = await mount({
    execute: "sandbox",
    permissions: [
      { operations: ["write"], paths: ["/config/locked"], mode: "deny" },
      { operations: ["write"], paths: ["/config/**", "/large_tool_results/**"], mode: "interrupt" },
      { operations: ["read"], paths: ["/private/**"], mode: "interrupt" },
    ],
  });
  await backend.write("/config/a", "old"); // the program is never asked
  await backend.write("/private/diary", "canary");
  return backend;
}

const edit = (args: object) => ({ type: "edit", editedAction: { name: "write_file", args } });

for (const [decision, content, told] of [
  [{ type: "approve" }, "new", /Successfully/],
  [{ type: "reject", message: "not today" }, "old", /not today/],
  [edit({ file_path: "/config/a", content: "mine" }), "mine", /Successfully/],
  [edit({ file_path: "/config/locked", content: "mine" }), "old", /denied/],
] as const) {
  test(`a file tool asks, and hears ${JSON.stringify(decision)}`, async () => {
    const args = { file_path: "/config/a", content: "new" };
    const run = runner(await mountGuarded(), [call("write", "write_file", args)]);
    const { asked } = await run();
    const [action] = (asked as { actionRequests: { name: string; args: object }[] }).actionRequests;
    assert.deepEqual([action?.name, action?.args], ["write_file", args]);
    assert.equal(text("workspace/config/a"), "old");

    assert.match((await run(decision)).said.write ?? "", told);
    assert.equal(text("workspace/config/a"), content);
  });
}

test("searches and a symlink ask too", async () => {
  const backend = await mountGuarded();
  symlinkSync("private/diary", "workspace/link");
  const run = runner(backend, [
    call("grep", "grep", { pattern: "can" }),
    call("glob", "glob", { pattern: "**" }),
    call("read", "read_file", { file_path: "/link" }),
  ]);
  assert.ok((await run()).asked);
  assert.ok((await run({ type: "approve" })).asked);
  assert.ok((await run({ type: "approve" })).asked);
  const { said } = await run({ type: "reject" });
  assert.match(said.grep ?? "", /canary/);
  assert.match(said.glob ?? "", /diary/);
  assert.match(said.read ?? "", /rejected/);
});

test("commands are denied, and run once", async () => {
  const backend = await mountGuarded();
  const command = "echo ran >> /count; echo new > /config/a; cat /private/diary; seq 20000";
  const { said, asked } = await runner(backend, [call("run", "execute", { command })])();
  assert.equal(asked, undefined);
  assert.doesNotMatch(JSON.stringify(said), /canary/);
  assert.match((await backend.execute("cat /private/diary")).output, /denied/);
  assert.deepEqual([text("workspace/count"), text("workspace/config/a")], ["ran\n", "old"]);
});
