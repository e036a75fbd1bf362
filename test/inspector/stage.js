// What a scene works with: the page, and the workspace behind it.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import zlib from "node:zlib";

const binary = process.env.DEEPMOUNT;

/** Returns a grey PNG. */
export function png(width, height) {
  const chunk = (type, data) => {
    const body = Buffer.concat([Buffer.from(type), data]);
    return Buffer.concat([word(data.length), body, word(zlib.crc32(body))]);
  };
  const word = (n) => Buffer.from([n >>> 24, n >>> 16, n >>> 8, n]);
  const rows = Buffer.concat(Array(height).fill(Buffer.concat([Buffer.of(0), Buffer.alloc(width, 150)])));
  const header = Buffer.concat([word(width), word(height), Buffer.of(8, 0, 0, 0, 0)]);
  return Buffer.concat([Buffer.from("\x89PNG\r\n\x1a\n", "latin1"), chunk("IHDR", header), chunk("IDAT", zlib.deflateSync(rows)), chunk("IEND", Buffer.of())]);
}

export function stage(page, url, dir) {
  const dm = (...args) => execFileSync(binary, ["-C", dir, ...args], { encoding: "utf8" });
  const steps = async (query = "") => (await (await fetch(`${url}v1/history/steps?${query}`)).json()).steps;
  const latest = async () => (await steps("limit=1&kind=tool"))[0].id;
  const sees = (where, text) => page.locator(where, { hasText: text }).first().waitFor();
  const click = (where, text) => page.locator(where, { hasText: text }).first().click();
  const until = async (holds, what = String(holds)) => {
    for (const end = Date.now() + Number(process.env.PATIENCE_MS ?? 60_000); !(await holds()); await sleep(50)) assert.ok(Date.now() < end, `never: ${what}`);
  };
  return {
    page, url, dir, binary, dm, steps, latest, sees, click, until,
    /** Loads the page at an address. */
    async open(address = {}) {
      await page.goto("about:blank");
      await page.goto(Object.keys(address).length ? `${url}#${new URLSearchParams(address)}` : url);
    },
    /** Runs a command as the agent, and returns its step. */
    exec(script) {
      dm("exec", script);
      return latest();
    },
    /** Starts a command as the agent, and returns its step and its end. */
    async start(script) {
      const ended = once(spawn(binary, ["-C", dir, "exec", script], { stdio: "ignore" }), "exit");
      const find = async () => (await steps("limit=20")).find((step) => step.command?.includes(script));
      await until(find);
      return { id: (await find()).id, ended };
    },
    read: (name) => fs.readFileSync(path.join(dir, name), "utf8"),
    exists: (name) => fs.existsSync(path.join(dir, name)),
    write(name, content) {
      fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
      fs.writeFileSync(path.join(dir, name), content);
    },
    lacks: (where, text) => page.locator(where, { hasText: text }).first().waitFor({ state: "hidden" }),
    async press(...keys) {
      for (const key of keys) await page.keyboard.press(key);
    },
    /** Says yes to the plan that is shown, and waits for it to be carried out. */
    async confirm(label) {
      const button = page.locator("#confirm", { hasText: label });
      const handle = await button.elementHandle();
      await button.click();
      await page.waitForFunction((element) => !element.isConnected, handle);
    },
    card: (name) => page.locator(".card", { has: page.locator(".name", { hasText: name }) }),
    shoot: (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, caret: "initial" }),
  };
}
