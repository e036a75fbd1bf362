// Comparing points and forks.

import assert from "node:assert/strict";
import { png } from "../stage.js";

const program = (rate) => `"""A text\nthat spans\n${"many lines\n".repeat(20)}"""\n\ndef price(cents):\n    return cents * ${rate}  # with tax\n`;

export default {
  async twoPointsAreCompared({ page, open, sees, lacks, click, press, dm, write, exec, card }) {
    write("shop/price.py", program("old_rate"));
    write("shop/logo.png", png(30, 20));
    write("shop/gone.txt", "gone\n");
    write("shop/.gitignore", "build/\n");
    dm("checkpoint", "opening");
    write("shop/price.py", program("new_rate"));
    write("shop/logo.png", png(50, 40));
    await exec("cd shop; rm gone.txt; mkdir build; echo made > build/out.js; echo too > build/more.js");
    dm("checkpoint", "closing");
    write("shop/later.txt", "later\n");

    await open({ view: "review", compare: "points", from: "opening" });
    await sees(".index", "later.txt");
    await page.fill("#point-to", "closing");
    await press("Enter");
    await sees(".totals", /3 files.*\+1.*−2/);
    await lacks(".index a", "later.txt");
    await sees(".minus mark", /^old_rate$/);
    await sees(".plus mark", /^new_rate$/);
    await sees(".plus .syntax-keyword", "return");
    await sees("figcaption", "Before · 30 × 20");
    await sees("figcaption", "After · 50 × 40");
    await click(".gap button", "22 unchanged lines");
    await sees(".code .syntax-string", "that spans");

    await click("button", "Side by side");
    await page.reload();
    await sees(".split tr", /old_rate.*new_rate/);
    await lacks(".card", "out.js");
    await click(".folded summary", "2 files that git ignores");
    await card("out.js").scrollIntoViewIfNeeded();
    await sees(".plus", "made");

    await card("price.py").getByLabel("Viewed").check();
    await lacks(".split");
    await sees(".index a", /✓.*price\.py/);
    await page.getByLabel("Filter files").fill("GONE");
    await sees(".totals", "1 file");
  },

  async forksAreComparedAndMerged({ page, open, sees, lacks, click, confirm, dm, write, read, exists, card, shoot }) {
    for (const name of ["kept", "taken", "alone"]) write(`try/${name}.txt`, "start\n");
    write("try/logo.png", png(30, 20));
    await open({ view: "forks" });
    await click("button", "New fork");
    await page.fill("#name", "try-a");
    await confirm("Make the fork");
    dm("fork", "try-b");
    const [a, b] = ["try-a", "try-b"].map((name) => `.deepmount/forks/${name}/try`);
    for (const name of ["kept", "taken", "alone"]) write(`${a}/${name}.txt`, "from a\n");
    write(`${a}/logo.png`, png(50, 40));
    write(`${b}/alone.txt`, "from b\n");
    for (const name of ["kept", "taken"]) write(`try/${name}.txt`, "from the parent\n");
    await sees(".list", "try-b");
    await shoot("forks");
    await page.getByLabel("Search the forks").fill("y-a");
    await lacks(".list tr", "try-b");
    await click(".list a", "Review");
    await sees("#place", "try-a");
    await sees("figcaption", "Before · 30 × 20");
    await sees(".minus", "start");
    await page.getByLabel("Against").selectOption("try-b");
    await sees(".minus", "from b");
    await page.getByLabel("Against").selectOption("parent");
    await sees(".minus", "from the parent");

    await card("alone.txt").locator(".choose").check();
    await click("button", "Merge 1 chosen");
    await confirm("Merge");
    await sees("main h2", "apply");
    assert.deepEqual([read("try/alone.txt"), read("try/taken.txt")], ["from a\n", "from the parent\n"]);

    await open({ view: "review", fork: "try-a" });
    await click("button", "Merge all");
    await sees("dialog", "2 conflicts must be settled");
    await page.locator("dialog").getByLabel("/try/kept.txt").selectOption("ours");
    await sees("dialog", "1 conflict must be settled");
    await shoot("merge");
    await page.locator("dialog").getByLabel("/try/taken.txt").selectOption("theirs");
    await confirm("Merge");
    assert.deepEqual([read("try/kept.txt"), read("try/taken.txt")], ["from the parent\n", "from a\n"]);

    await click("#forks-tab");
    await click(".list tr:has-text('try-b') button", "Delete");
    await sees("dialog", "1 path is not merged");
    await confirm("Delete the fork");
    assert.ok(!exists(b));
  },
};
