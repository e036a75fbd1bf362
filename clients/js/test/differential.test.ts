// The same calls on deepmount and on upstream's FilesystemBackend.
// Every intended difference has a test here, and a row in docs/deepagents.md.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, readdirSync, statSync } from "node:fs";
import { test } from "node:test";
import { inspect } from "node:util";

import { FilesystemBackend } from "deepagents";
import type { Backend } from "deepmount";

import { mount } from "./support.js";

type Either = Backend | FilesystemBackend;
type Call = [method: keyof Backend & keyof FilesystemBackend, ...args: unknown[]];

const FILES = {
  "/readme.md": "# Title\n\nneedle one\nneedle two\n",
  "/src/app.ts": "import os\n\n\nfunction main() {\n  return 'needle'",
  "/src/util/text.ts": "café = 'a.*b'\n",
  "/src/util/data.json": "{}\n",
  "/src/.hidden.ts": "hidden\n",
  "/.github/ci.yml": "on: push\n",
  "/with space/a+1.txt": "\n\nblank lines\n\n",
  "/long.txt": Array.from({ length: 600 }, (_, n) => `line ${n}\n`).join(""),
  "/empty.txt": "",
  "/dos.txt": "\ufeffone\r\ntwo\r\n",
  "/logo.gif": "GIF89a\x89\0",
};

const GLOBS =
  "* ** *.md *.ts **/*.ts /*.md src/*.ts src/** .* **/*.yml **/*.{ts,json} [a-m]*.txt src";

const CALLS: Call[] = [
  ...["/", "/src", "/src/", "src", "/missing", "/readme.md"].map((path): Call => ["ls", path]),
  ...[...Object.keys(FILES), "/missing", "/src", "src//app.ts"].map((path): Call => ["read", path]),
  ...[
    [0, 1],
    [10, 5],
    [598, 2],
    [598, 3],
    [600, 1],
    [-4, 2],
    [0, 0],
  ].map((window): Call => ["read", "/long.txt", ...window]),
  ["read", "/with space/a+1.txt", 0, 2],
  ...["/src/util/text.ts", "/logo.gif", "/src"].map((path): Call => ["readRaw", path]),
  ...GLOBS.split(" ").flatMap((pattern): Call[] => [
    ["glob", pattern],
    ["glob", pattern, "/src"],
  ]),
  ["glob", "*", "/missing"],
  ...["needle", "NEEDLE", "a.*b", "café"].map((pattern): Call => ["grep", pattern]),
  ...["/src", "/readme.md", "/missing"].map((path): Call => ["grep", "needle", path]),
  ["grep", "needle", "/", "*.ts"],
  ["grep", "needle", "/readme.md", null, 1],
  ["downloadFiles", ["/logo.gif", "/missing", "/src", "readme.md"]],
  ["uploadFiles", [["/up/x.bin", new Uint8Array([255, 0])]]],
  ["write", "/new/deep/file.txt", "a\r\nb\u2028\0"],
  ["write", "/new/cut.txt", "\ud83d\ude00 cut \ud83d"],
  ["edit", "/new/cut.txt", "cut", "\ude00"],
  ["write", "/new/picture.png", "/wD+"],
  ["write", "/long.txt", "short"],
  ["write", "/src", "over a directory"],
  ["write", "/readme.md/child", "below a file"],
  ...["needle", "absent", "", "Title"].map((old): Call => ["edit", "/readme.md", old, "$& pin"]),
  ["edit", "/readme.md", "needle", "pin", true],
  ["edit", "/missing", "a", "b"],
  ...["/readme.md", "/src", "/missing"].map((path): Call => ["delete", path]),
];

async function pair(files: Record<string, string | Uint8Array>): Promise<[Either, Either]> {
  mkdirSync("plain");
  const both: [Either, Either] = [
    await mount({ routes: { "/": "memory" } }),
    new FilesystemBackend({ rootDir: "plain", virtualMode: true }),
  ];
  for (const backend of both) {
    await backend.uploadFiles(
      Object.entries(files).map(([path, data]) => [path, Buffer.from(data)]),
    );
  }
  return both;
}

/** Leaves out times, order and the wording of errors. */
function comparable(result: unknown): unknown {
  if (!Array.isArray(result) && (result as { error?: string }).error) return "error";
  return JSON.parse(
    JSON.stringify(result, function (this: Record<string, unknown>, key, value) {
      if (key.endsWith("_at") || (key === "truncated" && !value)) return undefined;
      if (this[key] instanceof Uint8Array) return [...this[key]];
      if (key !== "files" && key !== "matches") return value;
      return value.toSorted((a: { path: string }, b: { path: string }) =>
        a.path.localeCompare(b.path),
      );
    }),
  );
}

function tree(root: string): unknown {
  const names = readdirSync(root, { recursive: true }).sort();
  return names.map((n) => [
    n,
    statSync(`${root}/${n}`).isFile() && readFileSync(`${root}/${n}`, "hex"),
  ]);
}

test("the same results and the same files", async () => {
  const both = await pair(FILES);
  const seen: [Record<string, unknown>, Record<string, unknown>] = [{}, {}];
  for (const [method, ...args] of CALLS) {
    for (const side of [0, 1] as const) {
      const result = await Reflect.apply(both[side][method], both[side], args);
      seen[side][`${method} ${inspect(args)}`] = comparable(result);
    }
  }
  assert.deepEqual(seen[0], seen[1]);
  assert.deepEqual(tree("workspace"), tree("plain"));
});

test("differs: an edit also matches across CRLF, and keeps it", async () => {
  const [ours, theirs] = await pair({ "/dos.txt": "one\r\ntwo\r\n" });
  assert.ok((await theirs.edit("/dos.txt", "one\ntwo", "1\n2")).error);
  await ours.edit("/dos.txt", "one\ntwo", "1\n2");
  assert.equal(readFileSync("workspace/dos.txt", "utf8"), "1\r\n2\r\n");
});

test("differs: bytes that are not UTF-8 are not altered", async () => {
  const bytes = new Uint8Array([0xff, 0, 0xfe]);
  const [ours, theirs] = await pair({ "/data.bin": bytes });
  assert.deepEqual(await ours.read("/data.bin"), {
    content: bytes,
    mimeType: "application/octet-stream",
  });
  assert.equal((await theirs.read("/data.bin")).content, "\ufffd\0\ufffd");
});

test("differs: filling an empty file counts as one replacement", async () => {
  const [ours, theirs] = await pair({ "/empty.txt": "" });
  assert.equal((await ours.edit("/empty.txt", "", "filled")).occurrences, 1);
  assert.equal((await theirs.edit("/empty.txt", "", "filled")).occurrences, 0);
  assert.deepEqual(tree("workspace"), tree("plain"));
});

test("differs: media that is not base64 is refused", async () => {
  const [ours, theirs] = await pair({});
  assert.match((await ours.write("/report.pdf", "%PDF-1.7")).error ?? "", /base64/);
  assert.equal((await theirs.write("/report.pdf", "%PDF-1.7")).error, undefined);
});

test("differs: grep searches hidden files", async () => {
  const [ours, theirs] = await pair(FILES);
  assert.equal((await ours.grep("push", "/", "**/*.yml")).matches?.length, 1);
  assert.equal((await ours.grep("push")).matches?.length, 1);
  assert.equal((await theirs.grep("push")).matches?.length, 0); // with ripgrep installed
});
