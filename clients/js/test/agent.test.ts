// Real Deep Agents, driven by a scripted model and checked through the mount.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import type { AIMessage } from "@langchain/core/messages";
import { createDeepAgent, createSummarizationMiddleware } from "deepagents";
import type { Backend } from "deepmount";
import { createAgent } from "langchain";

import { ScriptedModel, call, mount, results, running, text, waitUntil } from "./support.js";

async function play(backend: Backend, replies: Iterable<AIMessage | string>, signal?: AbortSignal) {
  const agent = createDeepAgent({ model: new ScriptedModel(replies), backend });
  const input = { messages: [{ role: "user", content: "Go." }] };
  const state = await agent.invoke(input, { configurable: { thread_id: "démo 1" }, signal });
  return results(state.messages);
}

test("a whole run", async () => {
  const routes = { "/tmp/": "memory", "/results/": "bolt:results.db" };
  const backend = await mount({ routes, execute: "sandbox" });
  const file_path = "/tmp/count.sh";
  const said = await play(backend, [
    call("write", "write_file", { file_path, content: "seq -f 'number %g.' 10\n" }),
    call("run", "execute", { command: `sh ${file_path} | tee /results/first.txt` }),
    call("edit", "edit_file", { file_path, old_string: "10", new_string: "7000" }),
    call("rerun", "execute", { command: `sh ${file_path}` }),
    call("search", "grep", { pattern: "number 4321." }),
    call("delegate", "task", { subagent_type: "general-purpose", description: "Report it." }),
    call("report", "write_file", { file_path: "/results/report.md", content: "Found 4321.\n" }),
    "I wrote the report.",
  ]);

  assert.match(said.run ?? "", /number 10\./);
  assert.match(text("workspace/results/first.txt"), /number 10\.\n$/);
  assert.equal(text("workspace/tmp/count.sh"), "seq -f 'number %g.' 7000\n");
  assert.doesNotMatch(said.rerun ?? "", /4321/);
  assert.match(text("workspace/large_tool_results/rerun.txt"), /number 7000\./);
  assert.match(said.search ?? "", /4321: number 4321\./);
  assert.equal(said.delegate, "I wrote the report.");
  assert.equal(text("workspace/results/report.md"), "Found 4321.\n");

  const steps = await backend.log({ thread: "démo 1" });
  assert.deepEqual(
    steps.reverse().map((step) => `${step.tool} ${step.call_id}`),
    [
      "write_file write",
      "execute run",
      "edit_file edit",
      "execute rerun",
      "write_file rerun",
      "grep search",
      "write_file report",
    ],
  );
});

test("a person's edit reaches the agent", async () => {
  function* replies() {
    yield call("write", "write_file", { file_path: "/plan.md", content: "Ship on Friday\n" });
    writeFileSync("workspace/plan.swp", text("workspace/plan.md").replace("Friday", "Monday"));
    renameSync("workspace/plan.swp", "workspace/plan.md");
    yield call("read", "read_file", { file_path: "/plan.md" });
  }
  assert.match((await play(await mount(), replies())).read ?? "", /\nShip on Monday$/);
});

test("conversation history is readable", async () => {
  const summarize = createSummarizationMiddleware({
    model: new ScriptedModel(["A summary."]),
    backend: await mount(),
    trigger: { type: "messages", value: 3 },
    keep: { type: "messages", value: 1 },
  });
  const turns = ["The word is quince.", "Well?", "So?", "And?"];
  await createAgent({ model: new ScriptedModel([]), middleware: [summarize] }).invoke({
    messages: turns.map((content) => ({ role: "user", content })),
  });
  const [saved] = readdirSync("workspace/conversation_history");
  assert.match(text(`workspace/conversation_history/${saved}`), /The word is quince\./);
});

test("permissions bind tools, commands and the mount", async () => {
  mkdirSync("secrets");
  writeFileSync("secrets/.env", "TOKEN=canary\n");
  const backend = await mount({
    routes: { "/secrets/": "disk:secrets" },
    execute: "sandbox",
    permissions: [
      { operations: ["write"], paths: ["/docs/draft.md"] },
      { operations: ["write"], paths: ["/docs/*.md"], mode: "deny" },
      { operations: ["read", "write"], paths: ["/secrets/**"], mode: "deny" },
    ],
  });
  const said = await play(backend, [
    call("tool", "read_file", { file_path: "/secrets/.env" }),
    call("search", "grep", { pattern: "TOKEN" }),
    call("shell", "execute", { command: "cat /secrets/.env" }),
    call("allowed", "write_file", { file_path: "/docs/draft.md", content: "yes" }),
    call("denied", "execute", { command: "echo no > /docs/final.md" }),
  ]);
  assert.doesNotMatch(JSON.stringify(said), /canary/);
  for (const answer of [said.tool, said.shell, said.denied]) assert.match(answer ?? "", /denied/i);
  assert.deepEqual(readdirSync("workspace/docs"), ["draft.md"]);
  assert.throws(() => text("workspace/secrets/.env"), { code: "EACCES" });
});

test("aborting the run ends its command", async () => {
  const backend = await mount({ execute: "shell" });
  const abort = new AbortController();
  const command = "echo $$ > ../pid.new; mv ../pid.new ../pid; exec sleep 600";
  const run = play(backend, [call("run", "execute", { command })], abort.signal);
  await waitUntil(() => existsSync("pid"));
  const pid = text("pid").trim();
  assert.ok(running(pid));
  abort.abort();
  await assert.rejects(run);
  await waitUntil(() => !running(pid));
});

test("history", async () => {
  const backend = await mount();
  await backend.write("/a.txt", "one\n");
  assert.equal((await backend.checkpoint("first")).name, "first");
  await backend.edit("/a.txt", "one", "two");
  await backend.edit("/a.txt", "two", "three");

  const [last, earlier] = await backend.log({ path: "/a.txt", tool: "edit_file" });
  assert.deepEqual(await backend.log({ tool: "edit_file", before: last?.id }), [earlier]);
  assert.deepEqual(await backend.log({ since: new Date(Date.now() + 3_600_000) }), []);
  assert.match(await backend.diff({ from: "first" }), /-one\n\+three\n/);
  assert.match(await backend.diff({ step: earlier?.id }), /-one\n\+two\n/);
  const [stat] = await backend.diffStat({ step: earlier?.id, all: true, sumIgnored: true });
  assert.deepEqual([stat?.added, stat?.removed], [1, 1]);

  await assert.rejects(backend.undo({ step: earlier?.id }), /cannot undo: \/a\.txt/);
  assert.equal((await backend.restore("first", { dryRun: true })).changes.length, 1);
  assert.equal(text("workspace/a.txt"), "three\n");
  await backend.undo();
  assert.equal(text("workspace/a.txt"), "two\n");
  await backend.restore("first", { path: "/a.txt" });
  assert.equal(text("workspace/a.txt"), "one\n");
  await assert.rejects(backend.restore("second"), { name: "DeepmountError", message: /second/ });
});

test("part of a command is undone, an undo is forced, and the past is forgotten", async () => {
  const backend = await mount({ execute: "sandbox" });
  const { changed } = await backend.execute("echo canary > /a; echo b > /b");
  assert.deepEqual(changed?.files.map(({ path }) => path).sort(), ["/a", "/b"]);
  const step = (await backend.log())[0]?.id;
  await backend.undo({ step, path: "/b" });
  assert.deepEqual([existsSync("workspace/a"), existsSync("workspace/b")], [true, false]);

  await backend.checkpoint("leaked");
  await backend.write("/a", "later");
  await assert.rejects(backend.undo({ step, path: "/a" }), /cannot undo/);
  await backend.undo({ step, path: "/a", force: true });
  assert.ok(!existsSync("workspace/a"));

  assert.match(await backend.diff({ from: "leaked" }), /canary/);
  await backend.forget({ path: "/a" });
  assert.doesNotMatch(await backend.diff({ from: "leaked" }), /canary/);
  assert.equal((await backend.forget({ all: true })).checkpoints, 1);
  assert.deepEqual(await backend.checkpoints(), []);
});
