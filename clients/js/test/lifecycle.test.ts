// Starting, joining, losing and closing a workspace.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { type TestContext, test } from "node:test";

import { isSandboxBackend } from "deepagents";
import { type MountOptions, connect } from "deepmount";

import { isMounted, kill, mount, running, text, waitUntil } from "./support.js";

function useBinary(t: TestContext, path: string): void {
  const real = process.env.DEEPMOUNT_BIN;
  t.after(() => (process.env.DEEPMOUNT_BIN = real));
  process.env.DEEPMOUNT_BIN = path;
}

test("leaving the scope unmounts, and keeps what is persistent", async () => {
  {
    await using backend = await mount();
    writeFileSync("workspace/results/a.txt", "kept");
    await backend.write("/tmp/b.txt", "gone");
  }
  assert.ok(!isMounted());
  const again = await mount();
  assert.deepEqual(
    (await again.glob("**")).files?.map((file) => file.path),
    ["/results/a.txt"],
  );
  await again.close();
  assert.match((await again.ls("/")).error ?? "", /is closed/);
});

for (const execute of [undefined, "shell", "sandbox"]) {
  test(`a sandbox exactly when execute is granted: ${execute}`, async () => {
    const owner = await mount({ execute });
    const guest = await connect("workspace");
    for (const backend of [owner, guest]) assert.equal(isSandboxBackend(backend), Boolean(execute));
    await guest.write("/note.txt", "hello");
    await guest.close();
    assert.equal(text("workspace/note.txt"), "hello");
  });
}

for (const ending of ["", "process.kill(process.pid, 'SIGKILL')"]) {
  test(`the workspace ends with its program: ${ending || "return"}`, async () => {
    const program = `
      const { mount } = await import(${JSON.stringify(import.meta.resolve("deepmount"))});
      const backend = await mount("workspace");
      await backend.write("/results/a.txt", "kept");
      console.log((await backend.status()).pid);
      ${ending}`;
    const options = { encoding: "utf8", timeout: 120_000 } as const;
    const done = spawnSync(process.execPath, ["--input-type=module", "-e", program], options);
    assert.ifError(done.error);
    assert.match(done.stdout, /^\d+\n$/, done.stderr);
    await waitUntil(() => !running(done.stdout.trim()));
    assert.ok(!isMounted());
    await mount();
    assert.equal(text("workspace/results/a.txt"), "kept");
  });
}

test("a dead daemon is an error, and a new one is picked up", async () => {
  const backend = await mount();
  await Promise.all([0, 1, 2].map((n) => backend.write(`/results/${n}`, "kept")));
  await kill(backend);
  assert.match((await backend.read("/results/0")).error ?? "", /is not running/);
  await assert.rejects(backend.downloadFiles(["/results/0"]), /is not running/);
  await mount();
  assert.equal((await backend.read("/results/0")).content, "kept");
  await backend.close();
  assert.ok(isMounted());
});

test("a restart that the event loop has not yet noticed", async () => {
  const cli = (command: string) =>
    execFileSync(`${process.env.DEEPMOUNT_BIN}`, [command, "workspace"]);
  const backend = await mount();
  await Promise.all([0, 1, 2].map((n) => backend.write(`/results/${n}`, "kept")));
  cli("unmount");
  cli("mount");
  try {
    assert.equal((await backend.edit("/results/0", "kept", "edited")).occurrences, 1);
  } finally {
    cli("unmount");
  }
});

test("close clears what a killed daemon left", async () => {
  const backend = await mount();
  await kill(backend);
  await backend.close();
  assert.ok(!isMounted());
});

test("a call cut short is not repeated", async () => {
  const backend = await mount({ execute: "shell" });
  const result = backend.execute("echo >> ../started; sleep 5");
  await waitUntil(() => existsSync("started"));
  await kill(backend);
  assert.match((await result).output, /stopped during the call/);
  assert.equal(text("started"), "\n");
});

test("a frozen daemon does not hang a call", async () => {
  const { pid } = await (await mount()).status();
  await using backend = await connect("workspace", { livenessTimeout: 0.2 });
  process.kill(pid, "SIGSTOP");
  try {
    await waitUntil(() => /\) T /.test(text(`/proc/${pid}/stat`)));
    assert.match((await backend.ls("/")).error ?? "", /has not responded/);
  } finally {
    process.kill(pid, "SIGCONT");
  }
});

test("a slow command is not taken for a frozen daemon", async () => {
  const backend = await mount({ execute: "sandbox", livenessTimeout: 4 });
  const [slow, late] = await Promise.all([
    backend.execute("sleep 4.5; exit 3"),
    backend.execute("sleep 600", { timeout: 1 }),
  ]);
  assert.deepEqual([slow.exitCode, late.exitCode], [3, 124]);
});

test("large and parallel transfers", async () => {
  const backend = await mount();
  const content = new Uint8Array(10 << 20).map((_, index) => index % 251);
  const paths = ["/a+b &c=%41#?.bin", "/new\nline", "/\u{1f600}"];
  await Promise.all(paths.map((path) => backend.uploadFiles([[path, content]])));
  assert.deepEqual(
    await backend.downloadFiles(paths),
    paths.map((path) => ({ path, content, error: null })),
  );
  for (const path of paths) assert.ok(existsSync(`workspace${path}`));
});

test("without FUSE the tools work", async () => {
  const backend = await mount({ fuse: false });
  await backend.write("/a.txt", "hello");
  assert.equal((await backend.read("/a.txt")).content, "hello");
  assert.ok(!isMounted());
});

test("missing FUSE offers the option", async (t) => {
  // The real daemon, with a /dev that has no fuse.
  const script = `#!/bin/sh\nexec bwrap --bind / / --dev /dev ${process.env.DEEPMOUNT_BIN} "$@"\n`;
  writeFileSync("no-fuse", script, { mode: 0o755 });
  useBinary(t, "./no-fuse");
  await assert.rejects(mount(), /\/dev\/fuse.*fuse: false/s);
});

test("state and config reach the daemon", async () => {
  const backend = await mount({ state: "state", config: { "read-only": true } });
  assert.match((await backend.write("/a.txt", "x")).error ?? "", /read-only/);
  assert.notDeepEqual(readdirSync("state"), []);
});

test("bad options", async () => {
  const cases: [object, RegExp][] = [
    [{ routes: { "/": "memroy" } }, /memory/],
    [{ routes: { "/": {} } }, /give a SPEC/],
    [{ execute: "docker" }, /sandbox/],
    [{ permision: [] }, /unknown option permision/],
    [{ permissions: [{ operations: ["write"], paths: ["/**"], mode: "maybe" }] }, /cannot enforce/],
    [{ permissions: [{ operations: ["read"], paths: ["/@(a|b)"] }] }, /cannot enforce the group/],
    [{ execute: "/box/", permissions: [{ operations: ["read"], paths: ["/a"] }] }, /on commands/],
    [{ state: "a", config: { state: "b" } }, /config sets state/],
    [{ livenessTimeout: 0 }, /above 0/],
  ];
  for (const [options, message] of cases)
    await assert.rejects(mount(options as MountOptions), message);
  assert.ok(!isMounted());
  await assert.rejects(connect("workspace"), { name: "DeepmountError", message: /workspace/ });
});

test("the daemon's warnings are passed on", async (t) => {
  const warn = t.mock.method(process, "emitWarning", () => undefined);
  await mount({ permissions: [{ operations: ["read"], paths: [`${process.cwd()}/workspace/a`] }] });
  assert.match(`${warn.mock.calls[0]?.arguments[0]}`, /host path/);
});

test("a wrong binary", async (t) => {
  useBinary(t, "./missing");
  await assert.rejects(mount(), /DEEPMOUNT_BIN/);
  await assert.rejects(connect("workspace"), /DEEPMOUNT_BIN/);
});
