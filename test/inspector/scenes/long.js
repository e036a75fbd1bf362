// A history of 100,000 steps.

import assert from "node:assert/strict";

export default {
  async onlyTheRowsInViewExist({ page, open, sees, press }) {
    await open();
    await sees(".row", "100000");
    await press("End");
    await sees("main h2", "Step 1 ·");
    await page.locator("#timeline").evaluate((list) => (list.scrollTop = list.scrollHeight / 2));
    await sees(".row .number", /^49995$/);
    assert.ok((await page.locator(".row").count()) < 40);
    await page.fill("#search", "77");
    await sees(".row .number", /^77$/);
  },
};
