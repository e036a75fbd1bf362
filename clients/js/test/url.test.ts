// Joining a daemon that listens on TCP.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { type MountOptions, type Sandbox, connect } from "deepmount";

import { mount } from "./support.js";

const TOKEN = "a".repeat(32);
const ANNS = "b".repeat(32);

async function listen(tls: boolean, options: MountOptions = {}) {
  const ann = options.perThread ? `${ANNS} user=ann\n` : "";
  writeFileSync("tokens", `# ours\n${TOKEN}\n${ann}`, { mode: 0o600 });
  const config = { address: "127.0.0.1:0", "token-file": "tokens" };
  if (tls) {
    execSync(
      "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test " +
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem",
      { stdio: "pipe" },
    );
    Object.assign(config, { "tls-cert": "cert.pem", "tls-key": "key.pem" });
  }
  const owner = await mount({ ...options, config: { listen: config } });
  return { owner, url: (await owner.status()).url ?? "" };
}

for (const tls of [false, true]) {
  test(`calls over TCP, with TLS ${tls}`, async () => {
    const { owner, url } = await listen(tls, { execute: "sandbox" });
    const caFile = tls ? "cert.pem" : undefined;
    const backend = (await connect(url, { tokenFile: "tokens", caFile })) as Sandbox;
    const large = Buffer.alloc(10_000_000, "\xff\0a");
    await backend.uploadFiles([["/a", large]]);
    assert.equal((await backend.execute("cp /a /b")).exitCode, 0);
    const [download] = await backend.downloadFiles(["/b"]);
    assert.ok(download?.content && large.equals(download.content));
    await owner.close();
    assert.match((await backend.ls("/")).error ?? "", /is not running/);
    await backend.close();
  });
}

test("a token reaches its own threads only", async () => {
  const { owner, url } = await listen(false, {
    perThread: true,
    routes: { "/": "bolt:users/{user}.db" },
  });
  await owner.thread("bobs", { user: "bob" }).write("/a", "canary");
  const backend = await connect(url, { token: ANNS });
  assert.equal((await backend.thread("anns", { user: "ann" }).write("/a", "x")).error, undefined);
  assert.match((await backend.thread("bobs", { user: "bob" }).read("/a")).error ?? "", /token/);
  const ids = (await backend.threads()).map(({ id }) => id);
  assert.deepEqual(ids, ["anns"]);
  for (const one of [
    await connect(`${url}/anns`, { token: ANNS }),
    await connect("workspace/anns"),
  ]) {
    assert.deepEqual([(await one.read("/a")).content, one.path], ["x", `${owner.path}/anns`]);
    await one.close();
  }
  await backend.close();
});

test("a wrong token or certificate", async () => {
  const { url } = await listen(true);
  await assert.rejects(connect(url, { token: TOKEN }), /certificate/);
  await assert.rejects(connect(url, { token: "wrong", caFile: "cert.pem" }), /token/);
});

test("bad arguments", async () => {
  const url = "http://127.0.0.1:1";
  await assert.rejects(connect(url), /token or tokenFile/);
  await assert.rejects(connect(url, { token: "a\r\nX: y" }), /one word/);
  await assert.rejects(connect(url, { token: "a", caFile: "ca" }), /https/);
  await assert.rejects(connect("http://a:b@127.0.0.1:1", { token: "a" }), /cannot hold a user/);
  await assert.rejects(connect("ftp://127.0.0.1:1", { token: "a" }), /https:\/\/HOST/);
  await assert.rejects(connect("workspace", { token: "a" }), /for a URL/);
});
