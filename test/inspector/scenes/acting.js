// Undo, restore and checkpoints.

import assert from "node:assert/strict";

export default {
  async undoIsForTheStepJustChosen({ page, open, sees, press, exec }) {
    const older = await exec("mkdir quick; echo a > quick/a");
    const newer = await exec("echo b > quick/b");
    await open({ step: newer, search: "quick" });
    await sees("main h2", `Step ${newer} `);
    await sees(".row", "quick/a");
    await page.focus("#timeline");
    await press("ArrowDown", "u");
    assert.equal(await page.textContent("dialog h2"), `Undo step ${older}`);
  },

  async aDoubleClickUndoesOnce({ page, open, sees, lacks, click, press, exec, exists, steps }) {
    const id = await exec("echo a > twice");
    await open({ step: id });
    await click("#undo");
    await page.dblclick("#confirm");
    await sees("main h2", "undo");
    await lacks("dialog");
    assert.ok(!exists("twice"));
    assert.equal((await steps(`after=${id}&kind=undo`)).length, 1);
    await click(".facts a", `step ${id}`);
    await sees("main .warning", "This was undone by");
    await press("u");
    await sees("dialog", "nothing to change");
    await lacks("#confirm");
  },

  async laterChangesLeadToANextAction({ open, sees, click, confirm, exec, read, shoot }) {
    await exec("mkdir later; cd later; for f in a b c; do echo 0 > $f; done");
    const id = await exec("cd later; for f in a b c; do echo 1 > $f; done");
    const second = await exec("cd later; echo 2 > a; echo 2 > b");
    const third = await exec("cd later; echo 3 > c");
    await open({ step: id });
    await click("#undo");
    await sees(".obstacles li", new RegExp(`Step ${second} changed them.*2 files`));
    await shoot("obstacles");
    await click("dialog button", `Undo step ${third} first`);
    await confirm("Undo it");
    assert.equal(read("later/c"), "1\n");
    await open({ step: id });
    await click("#undo");
    await click("dialog a", `Step ${second}`);
    await sees("main h2", `Step ${second} `);
    await open({ step: id });
    await click("#undo");
    await click("dialog button", "Undo anyway");
    await sees("dialog", "overwrites later changes");
    await confirm("Undo it");
    assert.equal(read("later/a") + read("later/c"), "0\n0\n");
  },

  async partOfAStepIsUndone({ open, confirm, exec, exists, card }) {
    await open({ step: await exec("mkdir part; echo a > part/wanted; echo b > part/unwanted") });
    await card("/part/unwanted").getByText("Undo this file").click();
    await confirm("Undo it");
    assert.deepEqual([exists("part/wanted"), exists("part/unwanted")], [true, false]);
  },

  async checkpointsAreMadeRestoredAndDeleted({ page, open, sees, lacks, click, press, confirm, write, read, exists, shoot }) {
    write("point/a", "then");
    await open({ view: "checkpoints", find: "good" });
    await click("button", "New checkpoint");
    await page.fill("#name", "now");
    await press("Enter");
    await sees("dialog .problem", "now");
    await page.fill("#name", "good");
    await confirm("Make the checkpoint");
    await sees(".list", "good");
    await shoot("checkpoints");
    write("point/a", "since");
    await click(".list button", "Restore");
    await sees("dialog li", "/point/a");

    // What was not in the plan that was read is not done.
    write("point/b", "meanwhile");
    await confirm("Restore it");
    await sees("dialog", "Nothing was done");
    assert.ok(exists("point/b"));
    await confirm("Restore it");
    assert.deepEqual([read("point/a"), exists("point/b")], ["then", false]);

    await open({ view: "checkpoints", find: "good" });
    await click(".list button", "Delete");
    await confirm("Delete the checkpoint");
    await lacks(".list");
  },

  async aVersionIsRestoredAndThePastForgotten({ open, sees, click, confirm, exec, read }) {
    const first = await exec("mkdir leak; echo clean > leak/env");
    const leaked = await exec("echo hunter2 > leak/env");
    await open({ view: "files", path: "/leak/env", at: first });
    await click("button", "Restore this version");
    await confirm("Restore it");
    assert.equal(read("leak/env"), "clean\n");
    await open({ view: "files", path: "/leak/env", at: leaked });
    await sees(".preview", "hunter2");
    await click("button", "Forget its past");
    await confirm("Forget for good");
    await sees("dialog", "Forgot");
    await open({ view: "files", path: "/leak/env", at: leaked });
    await sees("main .problem", "forget");
  },
};
