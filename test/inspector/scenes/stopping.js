// The workspace goes away and comes back, and then `deepmount ui` stops.

import { execFileSync } from "node:child_process";

export default {
  async whatHasStoppedIsNamed({ page, open, sees, lacks, dm, binary }) {
    dm("write", "/results/a.txt", "kept\n");
    await open();
    await sees(".plus", "kept");
    dm("unmount");
    await sees("#trouble", "is not running");
    await sees("#live", "not connected");
    await page.reload();
    await sees("#trouble", "is not running");
    execFileSync(binary, JSON.parse(process.env.MOUNT_ARGUMENTS));
    await lacks("#trouble");
    await sees(".plus", "kept");
    process.kill(Number(process.env.UI_PID));
    await sees("#trouble", "`deepmount ui` has stopped");
    await sees(".plus", "kept");
  },
};
