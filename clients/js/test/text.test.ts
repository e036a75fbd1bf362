// Text that is not UTF-8, long lines, and files that are not what their names say.
import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { ToolMessage } from "@langchain/core/messages";
import { createDeepAgent } from "deepagents";
import type { Page } from "deepmount";

import { ScriptedModel, call, mount } from "./support.js";

test("an encoding is kept through every tool", async () => {
  const backend = await mount();
  const options = { encoding: "latin-1" };
  await backend.write("/a.py", "# réglages\n", options);
  assert.match((await backend.read("/a.py")).error ?? "", /encoding/);
  await backend.edit("/a.py", "réglages", "données", false, options);
  assert.equal(readFileSync("workspace/a.py", "latin1"), "# données\n");
  assert.equal((await backend.read("/a.py", 0, 9, options)).content, "# données\n");
  assert.equal((await backend.grep("é", "/", null, null, options)).matches?.length, 1);
});

test("a long line comes in pages", async () => {
  const backend = await mount();
  const line = "é(1);".repeat(1000);
  await backend.write("/bundle.js", `${line}\nnext\n`);
  const pages = [];
  for (let byteOffset: number | undefined = 0; byteOffset !== undefined;) {
    const page: Page = await backend.read("/bundle.js", 0, 1, { maxBytes: 1001, byteOffset });
    pages.push(page.content as string);
    byteOffset = page.nextByteOffset;
  }
  assert.ok(pages.every((page) => Buffer.byteLength(page) <= 1001));
  assert.equal(pages.join(""), line);
});

test("the model gets a file as what it holds", async () => {
  const backend = await mount();
  writeFileSync("workspace/denied.png", '{"status": 403}\n');
  writeFileSync("workspace/photo.png", Buffer.from("\xff\xd8\xff\xe0\0\x10JFIF\0", "latin1"));
  const reads = ["/denied.png", "/photo.png"].map((p) => call(p, "read_file", { file_path: p }));
  const agent = createDeepAgent({ model: new ScriptedModel(reads), backend });
  const { messages } = await agent.invoke({ messages: "Go." });
  const [denied, photo] = messages.filter(ToolMessage.isInstance);
  assert.match(denied?.text ?? "", /"status": 403/);
  assert.match(JSON.stringify(photo?.content), /"type":"image","mimeType":"image\/jpeg"/);
});

test("half a surrogate pair names no file", async () => {
  const backend = await mount({ routes: { "/": "memory" } });
  const [upload] = await backend.uploadFiles([["/\ud83d", Buffer.from("x")]]);
  const [download] = await backend.downloadFiles(["/\ud83d"]);
  assert.deepEqual([upload?.error, download?.error], ["invalid_path", "invalid_path"]);
  assert.deepEqual(readdirSync("workspace"), []);
});
