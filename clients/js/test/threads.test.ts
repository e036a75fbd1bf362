// One backend, and a workspace for each thread.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";

import type { AIMessage } from "@langchain/core/messages";
import { InMemoryStore } from "@langchain/langgraph";
import { StoreBackend, createDeepAgent } from "deepagents";
import { type Backend, type Runtime, connect } from "deepmount";

import { ScriptedModel, call, mount, results, text } from "./support.js";

const routes = { "/": "bolt:threads/{thread}.db", "/memories/": "bolt:users/{user}.db" };
const labels = (runtime: Runtime) => ({ user: runtime.context.user });
const write = (file_path: string) => call("write", "write_file", { file_path, content: "x" });

async function play(
  backend: Backend,
  thread_id: string | undefined,
  user: unknown,
  ...replies: (AIMessage | string)[]
) {
  const agent = createDeepAgent({ model: new ScriptedModel(replies), backend });
  const config = { configurable: { thread_id }, context: { user } };
  return results((await agent.invoke({ messages: "Go." }, config)).messages);
}

for (const fuse of [true, false]) {
  test(`files by thread and memories by user, with fuse ${fuse}`, async () => {
    const backend = await mount({ perThread: true, labels, routes, fuse });
    const ann = "ann,user=bob é@example.com";
    const delegate = call("task", "task", { subagent_type: "general-purpose", description: "Go." });
    await play(backend, "t1", ann, write("/memories/m.md"), delegate, write("/sub.md"));

    const found = async (thread: string, user: string) => {
      const said = await play(backend, thread, user, call("glob", "glob", { pattern: "**/*.md" }));
      return said.glob?.match(/^\/\S+\.md$/gm);
    };
    assert.deepEqual(await found("t1", ann), ["/memories/m.md", "/sub.md"]);
    assert.deepEqual(await found("t2", ann), ["/memories/m.md"]);
    assert.equal(await found("t3", "bob"), null);
    assert.equal(existsSync("workspace/t1/sub.md"), fuse);
  });
}

test("a thread outside a run", async () => {
  const perThread = { "max-age": "30d" };
  const backend = await mount({ perThread, labels, routes, execute: "sandbox" });
  const files = backend.thread("t 1", { user: 7 });
  await files.uploadFiles([["/in.txt", Buffer.from("hello")]]);
  await files.close();
  await play(backend, "t 1", 7, call("run", "execute", { command: "tr a-z A-Z </in.txt >/out" }));
  assert.equal((await files.read("/out")).content, "HELLO");
  assert.equal(text(`${files.path}/out`), "HELLO");
  assert.notEqual(files.id, backend.id);

  await play(files, "t2", "bob", write("/pinned.txt")); // it stays that thread's, in any run
  assert.ok(existsSync(`${files.path}/pinned.txt`));
});

test("listing, adding and deleting", async () => {
  const backend = await mount({ perThread: true, routes });
  const files = backend.thread("a%2F?", { user: "ann" });
  await files.write("/own", "x");
  await files.write("/memories/shared", "x");
  assert.deepEqual((await backend.addThread("b", { user: "ann" })).labels, { user: "ann" });
  const ids = async () => (await backend.threads()).map(({ id }) => id);
  assert.deepEqual(await ids(), ["a%2F?", "b"]);

  await backend.deleteThread("a%2F?");
  assert.deepEqual(await ids(), ["b"]);
  const left = (await files.glob("**")).files?.map(({ path }) => path);
  assert.deepEqual(left, ["/memories/shared"]);
  await assert.rejects(backend.deleteThread("c"), { name: "DeepmountError" });
});

test("a call that cannot be placed is refused", async () => {
  const backend = await mount({ perThread: true, labels, routes });
  await backend.addThread("t", { user: "ann" });
  const refusal = async (thread: string | undefined, user: unknown) =>
    (await play(backend, thread, user, write("/a"))).write ?? "";
  assert.match((await backend.ls("/")).error ?? "", /backend\.thread\(/);
  assert.match(await refusal(undefined, "ann"), /thread_id/);
  assert.match(await refusal("new", undefined), /labels/);
  assert.match(await refusal("new", {}), /label user is neither/);
  assert.match(await refusal("t", "bob"), /label/);
  assert.match(await refusal("\ud83d", "ann"), /surrogate/);
  assert.ok((await backend.thread("../t", { user: "ann" }).write("/a", "x")).error);
  assert.equal((await backend.threads()).length, 1);
  assert.ok(!existsSync("workspace/t/a"));
});

test("labels never go to a workspace that would ignore them", async () => {
  await assert.rejects(mount({ labels }), /perThread: true/);
  const route = { store: new InMemoryStore(), namespace: () => ["a"] };
  await assert.rejects(mount({ routes: { "/": route } }), /perThread: true/);
  await mount();
  await assert.rejects(connect("workspace", { labels }), /--per-thread/);
});

for (const namespace of [["users", "{user}"], (run: Runtime) => ["users", run.context.user]]) {
  test(`a store route for each user, by ${typeof namespace}`, async () => {
    const store = new InMemoryStore();
    const stock = new StoreBackend({ store, namespace: ["users", "u1"] });
    await stock.write("/old.md", "before");
    const routes = { "/memories/": { store, namespace } };
    const options = { perThread: true, labels, routes, execute: "sandbox" };
    const backend = await mount(options);
    const link = call("link", "execute", { command: "ln -s old.md /memories/link" });
    await play(backend, "t1", "u1", write("/memories/new.md"), link);
    assert.equal((await stock.read("/new.md")).content, "x");
    assert.deepEqual((await backend.thread("t2", { user: "u10" }).ls("/memories")).files, []);
    await backend.close();

    const files = (await mount(options)).thread("t3", { user: "u1" });
    assert.equal((await files.read("/memories/link")).content, "before");
  });
}

test("a bare store, a read-only one and a bad namespace", async () => {
  const store = new InMemoryStore();
  await assert.rejects(mount({ routes: { "/": { store, namespace: ["a.b"] } } }), /without dots/);
  const readOnly = { store, namespace: ["docs"], readOnly: true };
  const backend = await mount({ routes: { "/": store, "/docs/": readOnly } });
  await backend.write("/a.md", "x");
  assert.equal((await store.get(["filesystem"], "/a.md"))?.value.content, "x");
  await backend.delete("/a.md");
  assert.equal(await store.get(["filesystem"], "/a.md"), null);
  assert.match((await backend.write("/docs/a.md", "x")).error ?? "", /read-only/);
});
