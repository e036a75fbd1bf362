// A step of 3,000 changes.

import assert from "node:assert/strict";

const writeAll = (text) => `mkdir -p big; cd big; for i in $(seq 1000 3999); do echo ${text} > $i; done`;

export default {
  async everyChangeOfALargeStepIsReachedAndUndone({ page, open, sees, lacks, click, exec, steps, until, read, card }) {
    const first = await exec(writeAll("first"));
    const second = await exec(writeAll("second"));
    await open({ step: first });
    await sees(".totals", "3,000 files");
    await page.locator(".toolbar + .pager").getByText("Last").click();
    await card("/big/3999").scrollIntoViewIfNeeded();
    await card("/big/3999").locator(".plus", { hasText: "first" }).waitFor();
    await click("summary", "3,001 changes");
    await click("details .pager button", "Last");
    await sees(".changes", "/big/3999");

    await click("#undo");
    await sees("dialog summary", "3,000 files");
    const [title, action] = [await page.locator("dialog h2").boundingBox(), await page.getByText("Undo anyway").boundingBox()];
    assert.ok(title.y > 0 && action.y < 760, "the title and the next action are both on the screen");

    await click("dialog button", `Undo step ${second} first`);
    // The page reloads itself at the first progress, which a test's round trip could miss.
    await sees("#confirm", "Undo it");
    await page.evaluate(() => {
      const dialog = document.querySelector("dialog .body"); // the title ends in a digit
      const look = () => /[1-9][\d,]* of 3,000 changes/.test(dialog.textContent) && location.reload();
      new MutationObserver(look).observe(dialog, { subtree: true, childList: true });
    });
    await Promise.all([page.waitForEvent("load"), click("#confirm")]);
    await sees(`#step-${second}`, "undone");
    await lacks("dialog");
    const undos = () => steps("kind=undo");
    await until(async () => !(await undos())[0].running);
    assert.deepEqual((await undos()).map((step) => step.change_count), [3000]);
    assert.equal(read("big/1000") + read("big/3999"), "first\nfirst\n");
  },
};
