// Drives a stand-in with its vendor's own SDK, over the calls that deepmount makes.
// Run as `node --input-type=module - KIND` where the SDKs are installed.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import process from "node:process";

const bytes = Buffer.from([0, 1, 13, 10, 254, 255]);
const script = "od -An -tx1 /tmp/upload; echo complaint >&2; exit 3";
const stdout = " 00 01 0d 0a fe ff\n";
const stderr = "complaint\n";

const witnesses = {
  async daytona() {
    const { Daytona, DaytonaNotFoundError } = await import("@daytona/sdk");
    const daytona = new Daytona({ useDeprecatedPolling: true });
    const { id } = await daytona.create({ name: "mine", snapshot: "custom", autoStopInterval: 7 });
    const box = await daytona.get("mine");
    assert.equal(box.id, id);
    assert.deepEqual([box.state, box.snapshot, box.autoStopInterval], ["started", "custom", 7]);
    await box.start();
    await box.fs.uploadFile(bytes, "/tmp/upload");
    const run = await box.process.executeCommand(script, undefined, undefined, 30);
    assert.deepEqual([run.exitCode, run.result], [3, stdout + stderr]);
    await box.delete();
    await assert.rejects(daytona.get(id), DaytonaNotFoundError);
  },

  async deno() {
    const { Client, Sandbox } = await import("@deno/sandbox");
    const first = await Sandbox.create({ timeout: "7m", root: "custom", labels: { name: "mine" } });
    const [found] = await new Client().sandboxes.list({ labels: { name: "mine" } });
    assert.deepEqual([found.id, found.labels.name], [first.id, "mine"]);
    await first.close();
    const box = await Sandbox.connect(first.id);
    assert.ok((await box.extendTimeout("20m")).getTime() > Date.now() + 10 * 60_000);
    await box.fs.writeFile("/tmp/upload", new globalThis.Blob([bytes]).stream());
    const child = await box.spawn("sh", { args: ["-c", script], stdout: "piped", stderr: "piped" });
    const run = await child.output();
    assert.deepEqual([run.status.code, run.stdoutText, run.stderrText], [3, stdout, stderr]);
    await box.kill();
    await assert.rejects(Sandbox.connect(first.id), /not found/);
  },

  async e2b() {
    const { Sandbox, SandboxNotFoundError } = await import("e2b");
    const { sandboxId } = await Sandbox.create("custom", { timeoutMs: 7 * 60_000, metadata: { name: "mine" } });
    const [found] = await Sandbox.list({ query: { metadata: { name: "mine" } } }).nextItems();
    assert.deepEqual([found.sandboxId, found.metadata.name], [sandboxId, "mine"]);
    const box = await Sandbox.connect(sandboxId, { timeoutMs: 20 * 60_000 });
    const info = await box.getInfo();
    assert.equal(info.templateId, "custom");
    assert.ok(info.endAt.getTime() > Date.now() + 10 * 60_000);
    await box.files.write("/tmp/upload", new globalThis.Blob([bytes]));
    await assert.rejects(box.commands.run(script), { exitCode: 3, stdout, stderr });
    assert.equal((await box.commands.run("true")).exitCode, 0);
    await box.kill();
    await assert.rejects(Sandbox.connect(sandboxId), SandboxNotFoundError);
  },

  async langsmith() {
    const { SandboxClient, LangSmithResourceNotFoundError } = await import("langsmith/sandbox");
    const client = new SandboxClient({ maxRetries: 0 });
    const name = "mine";
    await client.createSandbox({ name, snapshotName: "custom", idleTtlSeconds: 420, waitForReady: false });
    const box = await client.getSandbox(name);
    assert.deepEqual([box.status, box.idle_ttl_seconds], ["ready", 420]);
    await box.write("/tmp/upload", bytes);
    // The first streams over a WebSocket, and the second is what run does without one.
    for (const run of [await (await box.run(script, { wait: false })).result, await box._runHttp(script, {})]) {
      assert.deepEqual([run.exit_code, run.stdout, run.stderr], [3, stdout, stderr]);
    }
    await client.deleteSandbox(name);
    await assert.rejects(client.getSandbox(name), LangSmithResourceNotFoundError);
  },
};

await witnesses[process.argv[2]]();
process.stdout.write("witnessed\n", () => process.exit(0));
