// The staged work of `deepmount run`. The directory is the real project, so read and write reach the user's own files.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { png } from "../stage.js";

export default {
  async aRunOpensAtItsStagedWork({ open, sees, click, shoot }) {
    await open();
    await click("button", "Side by side");
    await sees(".split .plus mark", "Decimal");
    await sees(".index", "2 files");
    await shoot("inspector");
  },

  async stagedWorkIsAppliedDiscardedAndSettled({ page, open, sees, lacks, click, confirm, read, write, exists, card, dir, binary, shoot }) {
    const run = (script, ...flags) => execFileSync(binary, ["run", ...flags, "--", "sh", "-c", script], { cwd: dir, stdio: "pipe" });
    write("logo.png", png(30, 20));
    write("wide.png", png(50, 40));
    run("cp wide.png logo.png; echo agent | tee mine.txt theirs.txt > junk.txt; echo 'echo hi' > .envrc");
    await open();
    await sees(".index", "junk.txt");
    await card("logo.png").scrollIntoViewIfNeeded();
    await sees("figcaption", "Before · 30 × 20");
    await sees("figcaption", "After · 50 × 40");

    await card("junk.txt").locator(".choose").check();
    await click("button", "Discard 1 chosen");
    await confirm("Discard 1 change");
    await lacks(".card", "junk.txt");
    await card("cart.py").locator(".choose").check();
    await click("button", "Apply 1 chosen");
    await sees("dialog li", "/shop/cart.py");
    assert.doesNotMatch(read("shop/cart.py"), /Decimal/);
    await confirm("Apply 1 change");
    assert.match(read("shop/cart.py"), /Decimal/);
    assert.ok(!exists("tests/test_discount.py"));

    for (const name of ["mine.txt", "theirs.txt"]) write(name, "user\n");
    await click("button", "Apply all");
    await sees("dialog", "2 files changed");
    await shoot("conflicts");
    await click("dialog li:has-text('mine.txt') button", "Keep the directory's");
    await confirm("Discard 1 change");
    await click("dialog li:has-text('theirs.txt') button", "Overwrite it");
    await confirm("Apply 1 change");
    await sees("dialog", "These stay pending");
    await shoot("apply");
    await confirm("Apply");
    assert.deepEqual([read("mine.txt"), read("theirs.txt")], ["user\n", "agent\n"]);
    assert.deepEqual(["tests/test_discount.py", "junk.txt", ".envrc"].map(exists), [true, false, false]);

    run("echo other > .envrc", "--fork", "other");
    await click("#forks-tab");
    await click(".list a", "other");
    await sees(".plus", "other");
    await click(".segments a", "Forks");
    await sees(".minus", "echo hi");
    await sees(".plus", "other");
    await page.goBack();
    await lacks(".minus");
  },
};
