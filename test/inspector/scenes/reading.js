// Reading files, and finding steps.

import assert from "node:assert/strict";
import fs from "node:fs";

export default {
  async aPathInThePastIsWhatWasAtThatPath({ open, sees, click, exec, dm, read }) {
    await exec("mkdir past; cd past; echo the report > report.txt; echo the draft > draft.txt");
    dm("checkpoint", "both");
    const { step } = JSON.parse(dm("checkpoint", "--json")).checkpoints.find(({ name }) => name === "both");
    await exec("cd past; mv draft.txt report.txt");
    for (const at of ["both", step]) {
      await open({ view: "files", path: "/past/report.txt", at });
      await sees(".preview", read(".deepmount/at/both/past/report.txt").trim());
    }

    await exec("cd past; echo first > f");
    const copied = await exec("cd past; cp f f.bak");
    const between = await exec("cd past; echo second > f");
    await exec("cd past; mv f.bak f");
    const edited = await exec("cd past; sed -i s/first/third/ f");
    await open({ view: "files", path: "/past/f" });
    await click(`#version-${between}`);
    await sees(".preview", "second");
    await sees(".diff .plus", "second");
    await click(`#version-${copied}`, "as /past/f.bak");
    await sees("main h2", "/past/f.bak");
    await sees(".preview", "first");
    await click(`#version-${edited}`);
    await sees(".preview", "third");
  },

  async stepsAreFoundByWhatOneWouldType({ page, open, sees, exec, dm, dir, steps, until }) {
    dm("write", "/app/price.sh", "echo 1");
    const [{ id: written }] = await steps("limit=1&tool=write_file");
    const many = await exec("cd app; touch a b c d e f g; printf x > $(echo ubby | tr a-z n-za-m).sh");
    dm("undo", String(await exec("touch elsewhere")));
    const [{ id: undone }] = await steps("limit=1&kind=undo");
    await open();
    const shown = async () => (await page.locator(".row .number").allTextContents()).join();
    for (const [search, want] of [
      ["price.sh", [written]], ["/app/*.sh", [many, written]], [`${dir}/app/price.sh`, [written]], ["../app", [many, written]],
      ["hool.SH", [many]], ["undo elsewhere", [undone, undone - 1]], ["write_file *.sh", [written]],
    ]) {
      await page.fill("#search", search);
      await until(async () => (await shown()) === want.join(), `${search} finds ${want}`);
    }
    await page.fill("#search", "[/../nothing");
    await sees("#timeline-note", "No step matches");
    await sees("#live", "live");
    await page.fill("#search", "arrives.txt");
    await until(() => page.url().includes("arrives"));
    dm("write", "/app/arrives.txt", "");
    await sees(".row", "/app/arrives.txt");
  },

  async markdownIsAsWritten({ page, open, sees, write }) {
    write("doc/steps.md", "1. one\n\n```sh\nif true; then :; fi\n```\n\n2. two\n\n```\nb\n```\n\n3. three\n\nroses  \nviolets\\\nsugar\nsweet\n");
    await open({ view: "files", path: "/doc/steps.md" });
    await sees("article pre .syntax-keyword", "if");
    assert.deepEqual(await page.locator("article ol").evaluateAll((lists) => lists.map((list) => list.start)), [1, 2, 3]);
    assert.equal(await page.locator("article > p").innerText(), "roses\nviolets\nsugar sweet");
  },

  async aLongLogCanBeReadToItsEnd({ page, open, sees, click, dir, write }) {
    const line = (i) => `é line ${i} ${"x".repeat(90)}\n`;
    write("long/build.log", Array.from({ length: 100_000 }, (_, i) => line(i)).join(""));
    await open({ view: "files", path: "/long/build.log" });
    await sees(".preview .pager", "of 10.0 MiB");
    assert.ok((await page.locator(".preview .pager").boundingBox()).y < 300, "the notice of the cut is at the top");
    const last = Number(/\d+/.exec(await page.locator(".source div").last().textContent())[0]);
    await click(".pager button", "Next");
    await sees(".preview pre", new RegExp(`^é line ${last + 1} `));
    await click(".pager button", "Last");
    await sees(".preview pre", "line 99999");
    fs.appendFileSync(`${dir}/long/build.log`, "the end\n");
    await sees(".preview pre", "the end");
  },

  async everyViewHasAnAddress({ page, open, sees, click, press, exec }) {
    const first = await exec("mkdir place; echo one > place/a.txt");
    const second = await exec("echo two > place/a.txt");
    await open({ step: second });
    await click(`#step-${first}`);
    await click("main a", "Files at this step");
    await click(".tree button", "place");
    await click(".tree a", "a.txt");
    await sees(".preview", "one");
    await press("t");
    await sees("main h2", `Step ${first} `);
    await press("f");
    await sees("#files-pane", `After step ${first}`);
    await page.reload();
    await sees(".tree a[aria-current=true]", "a.txt");
    await sees(".preview", "one");
    await page.evaluate(() => history.go(-5));
    await sees("main h2", `Step ${second} `);
    await open({ step: 99_999_999 });
    await sees("main .problem", "there is no step");
  },

  async theKeyboardReachesVersionsAndKeepsItsPlace({ page, open, sees, press, exec, until }) {
    const made = await exec("mkdir keys; cd keys; echo one > 000; touch $(seq 100 610)");
    await exec("echo two > keys/000");
    const focused = () => page.evaluate(() => document.activeElement.id);
    await open({ view: "files", path: "/keys/000" });
    await sees(".versions a", "created");
    await page.locator(".tree a[aria-current=true]").focus();
    await press("Tab");
    assert.equal(await focused(), "version-now");
    await press("End", "Enter");
    await sees(".preview", "one");
    assert.equal(await focused(), `version-${made}`);
    await sees("#files-pane", `After step ${made}`);
    await page.locator(".tree .more").focus();
    await press("Enter");
    await until(async () => (await focused()) === "entry-%2Fkeys%2F599");
  },

  async whatAnAgentWroteStaysText({ page, open, sees, click, press, dm, write, latest, card }) {
    const [name, html] = ["/evil/<img src=x onerror=alert(1)>\x1b[2J.html", "<script>alert(1)</script>&lt;"];
    const isInert = async () => assert.equal(await page.locator("body :is(script, iframe, [onerror], [onmouseover], a:not([href^='#'], [download]), img:not(h1 *, figure *))").count(), 0);
    dm("checkpoint", "before-evil");
    write("evil/notes.md", `${html}\n\n[link](javascript:alert(1)) ![image](http://127.0.0.1:1/pixel)\n\n\`\`\`"><b onmouseover=alert(1)>\n${html}\n\`\`\`\n`);
    write("evil/picture.svg", `<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40"><script>document.documentElement.setAttribute("data-ran", 1)</script></svg>`);
    dm("write", name, `${html}\u202e`);
    await open({ step: await latest() });
    await sees(".row", "<img src=x");
    await sees(".card .name", "\\u001b");
    await sees(".diff .plus", `${html}\\u202e`);
    await press("u");
    await sees("dialog li", "<img src=x");
    await isInert();
    await press("Escape");
    await click(".card .name");
    await sees(".source", html);
    await click(".tree a", "notes.md");
    await sees("article pre", html);
    await isInert();
    await open({ view: "review", compare: "points", from: "before-evil", to: html });
    await sees("main .problem", "alert(1)");
    await open({ view: "review", compare: "points", from: "before-evil" });
    await sees(".index", "<img src=x");
    const image = card("picture.svg").locator("img");
    await card("picture.svg").getByText("40 × 40").waitFor();
    await isInert();
    await page.goto(await image.evaluate((img) => img.src));
    assert.equal(await page.evaluate(() => document.querySelector("svg").getAttribute("data-ran")), null);
  },
};
