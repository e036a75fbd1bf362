// Drives the inspector in headless Chromium: node browser.js SCENE URL MOUNTPOINT.
// With SCREENSHOTS set to a directory, it saves what it sees there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { chromium } from "playwright-core";

const [scene, url, mountpoint] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 760 }, colorScheme: "light" });
page.setDefaultTimeout(60_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
page.on("request", (request) => request.url().startsWith(url) || faults.push(`it loaded ${request.url()}`));

const sees = (where, text) => page.locator(where, { hasText: text }).first().waitFor();
const press = async (...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};
const shoot = (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
const open = (name) => page.locator("#files-pane button", { hasText: name }).first().click();
const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

const scenes = {
  async run() {
    await sees(".row", "write_file");
    await page.locator(".row", { hasText: "python3 /results/summarise.py" }).first().click();
    await sees("main pre", "wrote 3 regions");
    await sees("main .diff .plus", "| north | 1520 |");
    await sees("main .diff .minus", "| north | 15.2 |");
    await shoot("step");

    // By keyboard alone: the step before is the edit, and the first run cannot be undone.
    await press("ArrowDown");
    await sees("main h2", "edit_file");
    await press("/");
    await page.keyboard.type("/results/report.md");
    await page.waitForFunction(() => document.querySelectorAll(".row").length === 2);
    await press("Enter", "End");
    await sees("main .changes", "created");
    await press("u");
    await sees("dialog", "cannot be undone");
    await press("Escape", "Home");
    await sees("main .changes", "modified");
    await press("u");
    await sees("dialog button", "Undo it");
    await shoot("undo");
    await press("Tab", "Enter");
    await sees("main h2", "undo");
    assert.match(fs.readFileSync(`${mountpoint}/results/report.md`, "utf8"), /15\.2/);

    await page.fill("[name=path]", "");
    await sees(".row", "denied");
    fs.writeFileSync(`${mountpoint}/tmp/by-a-person.txt`, "live\n");
    await sees(".row", "/tmp/by-a-person.txt");

    await page.click("#files-tab");
    await sees("#files-pane button:has(.route)", "bolt");
    await open("results");
    await open("report.md");
    await sees("main article td", "15.2");
    await page.locator(".versions button", { hasText: "modified by execute" }).click();
    await sees("main article td", "1520");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
    await shoot("file");
    await page.click("#theme");
    assert.equal(await background(), light);
  },

  async hostile() {
    await sees(".row", "<img src=x");
    await sees("main", "\\u001b");
    await press("f");
    await open("page.html");
    await sees("main pre", "<script>alert(1)</script>");
    await open("notes.md");
    await sees("main article pre", "<script>alert(1)</script>");
    assert.equal(await page.locator("main a, main img, main script").count(), 0);
    await open("picture.svg");
    await page.waitForFunction(() => document.querySelector("main img")?.naturalWidth === 40);
    await page.goto(await page.locator("main img").evaluate((img) => img.src));
    assert.equal(await page.locator("svg").getAttribute("data-ran"), null);
  },

  async long() {
    await sees(".row", "100000");
    await press("End");
    await sees("main h2", "Step 1 ·");
    await page.locator("#timeline").evaluate((list) => (list.scrollTop = list.scrollHeight / 2));
    await sees(".row .number", /^49995$/);
    assert.ok((await page.locator(".row").count()) < 40, "only the rows in view exist");
  },
};

try {
  await page.goto(url);
  await scenes[scene]();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.evaluate(() => document.body?.innerText));
  throw error;
} finally {
  await browser.close();
}
