// Finding the step that broke a report, and taking it back.

import assert from "node:assert/strict";

export default {
  async aRunIsDebugged({ page, open, sees, click, press, until, read, write, shoot }) {
    await open();
    await click(".row", "python3 /results/summarise.py");
    await sees("main pre", "wrote 3 regions");
    await sees(".diff .plus", "| north | 1520 |");
    await sees(".diff .minus", "| north | 15.2 |");
    await shoot("step");

    // By keyboard alone: the step before is the edit, and the first run cannot be undone.
    await press("ArrowDown");
    await sees("main h2", "edit_file");
    await press("/");
    await page.keyboard.type("report.md python3");
    await until(async () => (await page.locator(".row").count()) === 2);
    await press("Enter", "End");
    await sees(".card .tag", "added");
    await press("u");
    await sees("dialog", "cannot be done as it is");
    await press("Escape", "Home");
    await sees(".diff .minus", "15.2");
    await press("u");
    await sees("dialog button", "Undo it");
    await shoot("undo");
    await press("Tab", "Enter");
    await sees("main h2", "undo");
    assert.match(read("results/report.md"), /15\.2/);
    await sees(".row.undone", "undone"); // though the search hides the undo itself

    await page.fill("#search", "");
    await click(".row", "denied");
    await sees("main .problem", "Denied: write /secrets");
    write("tmp/by-a-person.txt", "live\n");
    await sees(".row", "/tmp/by-a-person.txt");

    await page.click("#files-tab");
    await sees(".tree button:has(.route)", "bolt");
    await click(".tree button", "results");
    await click(".tree a", "report.md");
    await sees("main article td", "15.2");
    await click(".versions a", "modified by execute");
    await sees("main article td", "1520");
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const first = await background();
    await page.click("#theme");
    assert.notEqual(await background(), first);
    await shoot("file");
  },

  async aFileInThePastHasTheRouteOfThen({ page, open, sees, exec }) {
    const written = await exec("mkdir /tmp/drafts; echo one > /tmp/drafts/plan.txt");
    await exec("mv /tmp/drafts/plan.txt /results/plan.txt");
    await open({ view: "files", at: written, path: "/tmp/drafts/plan.txt" });
    await sees(".tree a", "plan.txt");
    assert.equal(await page.locator(".tree a .route").count(), 0, "it was in its directory's route");
  },
};
