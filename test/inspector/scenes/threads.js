// A daemon with a workspace for each thread, over TCP, with a token for the user ann.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

export default {
  async threadsAreSearchedAndSwitched({ page, url, open, sees, lacks, click, press, write, exists, dir, binary, shoot }) {
    write("first/one.txt", "in the first\n");
    write("second/two.txt", "in the second\n");
    await open();
    await sees(".list", "user=ann");
    await lacks(".list tr", "bob");
    await shoot("threads");
    await press("/");
    await page.keyboard.type("seco");
    await lacks(".list tr", "first");
    await press("Enter");
    await sees(".plus", "in the second");
    await click("#threads-tab");
    await click(".list a", "first");
    await sees(".plus", "in the first");
    await lacks(".row", "two.txt");
    await page.goBack();
    await page.goBack();
    await sees(".row", "two.txt");

    execFileSync(binary, ["-C", `${dir}/first`, "fork", "idea"]);
    write("first/.deepmount/forks/idea/three.txt", "in the fork\n");
    await open({ thread: "first", view: "forks" });
    await click(".list a", "idea");
    await sees(".plus", "in the fork");

    await open({ thread: "third" });
    await sees("#trouble", "not for the thread");
    await open({ thread: "misspelt" });
    await sees("#trouble", "misspelt");
    assert.ok(!exists("misspelt"));
    assert.equal((await fetch(`${url}v1/history/steps?in_thread=third`)).status, 403);
  },
};
