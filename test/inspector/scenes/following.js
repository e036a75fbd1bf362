// What changes shows, and what is being read stays put.

import assert from "node:assert/strict";
import { png } from "../stage.js";

export default {
  async thePresentIsFollowed({ open, sees, write }) {
    write("now/a.txt", "first");
    await open({ view: "files", path: "/now/a.txt" });
    await sees(".preview", "first");
    write("now/a.txt", "later");
    await sees(".preview", "later");
    write("now/a.png", png(30, 20));
    await sees(".tree", "a.png");
    await open({ view: "files", path: "/now/a.png" });
    await sees("figcaption", "30 × 20");
    write("now/a.png", png(50, 40));
    await sees("figcaption", "50 × 40");
  },

  async aCommandIsWatchedAndEndsWithoutMovingTheView({ page, open, sees, lacks, click, write, start }) {
    const wait = (name) => `until [ -e ${name} ]; do sleep 0.1; done`;
    const { id, ended } = await start(`mkdir watch; cd watch; seq 300 > long.txt; ${wait("go")}; echo appended >> long.txt; ${wait("stop")}; seq 10`);
    const reader = await page.context().newPage();
    try {
      await open({ step: id });
      await sees(".facts", "running");
      await sees(".plus", /^300$/);
      await reader.goto(page.url());
      await reader.locator(".card .name").click();
      await page.bringToFront();
      write("watch/go", "");
      await sees(".plus", "appended");
      const line = await page.locator(".code", { hasText: /^150$/ }).elementHandle();
      await line.scrollIntoViewIfNeeded();
      const before = await line.boundingBox();
      write("watch/stop", "");
      await ended;
      await sees(".output", "10");
      await lacks(".facts", "running");
      assert.ok(Math.abs((await line.boundingBox()).y - before.y) < 2, "the line that was being read has moved");
      await reader.bringToFront();
      await reader.locator(".source", { hasText: "appended" }).waitFor();
      await page.bringToFront();
      await click(`#step-${id}`);
    } finally {
      for (const name of ["go", "stop"]) write(`watch/${name}`, "");
    }
  },

  async theChosenRowStaysWhileStepsArrive({ page, open, sees, click, until, dm, exec, latest }) {
    const chosen = await exec("true");
    await open({ step: chosen });
    await sees("main h2", `Step ${chosen} `);
    for (let i = 0; i < 20; i++) dm("ls", "/");
    await sees("#newer", "new steps");
    await until(async () => (await page.locator("#rows").evaluate((rows) => rows.offsetHeight)) >= 21 * 52);
    const [row, list] = [await page.locator(`#step-${chosen}`).boundingBox(), await page.locator("#timeline").boundingBox()];
    assert.ok(row.y >= list.y && row.y + row.height <= list.y + list.height + 1, "the chosen row has left the screen");
    await sees("main h2", `Step ${chosen} `);

    // A new search starts at its top.
    await page.fill("#search", "ls");
    await until(async () => (await page.locator("#timeline").evaluate((list) => list.scrollTop)) === 0);
    await click(`#step-${await latest()}`);
  },

  async eightTabsAreAllLive({ page, url, dm }) {
    const tabs = [page];
    while (tabs.length < 8) tabs.push(await page.context().newPage());
    for (const tab of tabs) {
      await tab.goto(url);
      await tab.locator("#live", { hasText: "live" }).waitFor();
    }
    dm("write", "/tabs/seen.txt", "by all\n");
    for (const tab of [tabs[0], tabs[7]]) {
      await tab.bringToFront();
      await tab.locator(".row", { hasText: "/tabs/seen.txt" }).first().click();
      await tab.locator(".plus", { hasText: "by all" }).waitFor();
    }
  },
};
