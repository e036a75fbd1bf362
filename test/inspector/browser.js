// Plays scenes in a headless browser: node browser.js GROUP URL DIR.
// GROUP is a file in scenes/, and DIR the workspace. These variables are optional:
//   BROWSER      firefox, in place of Chromium
//   SCENES       a regular expression that picks scenes by name
//   SCREENSHOTS  a directory in which to save what it sees

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium, firefox } from "playwright-core";
import { stage } from "./stage.js";

const [group, url, dir] = process.argv.slice(2);
const which = (program) => execFileSync("which", [program], { encoding: "utf8" }).trim();

function launch() {
  if (process.env.BROWSER === "firefox") {
    // Like the rule for Chromium below, this keeps it from looking up any name.
    return firefox.launch({ channel: "moz-firefox", executablePath: which("firefox-esr"), firefoxUserPrefs: { "network.dns.disabled": true } });
  }
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? which("chromium"), args });
}

async function play(browser, name, scene) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 760 } });
  context.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 60_000));
  const faults = [];
  // Firefox looks for an icon beside a picture that is opened alone, and reports that it may not.
  context.on("weberror", (fault) => fault.error().message.includes("favicon.ico") || faults.push(fault.error().stack));
  context.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
  context.on("request", (request) => /^(http|ws):\/\/127\.0\.0\.1:\d+\/(\w{26}\/|favicon)/.test(request.url()) || faults.push(`it loaded ${request.url()}`));
  const [page, began] = [await context.newPage(), Date.now()];
  const props = stage(page, url, dir);
  try {
    await scene(props);
    assert.deepEqual(faults, []);
    console.log(`ok ${name} (${Date.now() - began} ms)`);
  } catch (error) {
    process.exitCode = 1;
    const text = await page.evaluate(() => document.body?.innerText.slice(0, 1500)).catch(String);
    console.error(`FAILED ${name} at ${page.url()}\n`, error, faults, text);
    await props.shoot(`failed-${name}`);
  } finally {
    await context.close();
  }
}

const scenes = Object.entries((await import(`./scenes/${group}.js`)).default);
const picked = scenes.filter(([name]) => new RegExp(process.env.SCENES ?? "").test(name));
if (picked.length) {
  const browser = await launch();
  try {
    for (const [name, scene] of picked) await play(browser, name, scene);
  } finally {
    await browser.close();
  }
}
