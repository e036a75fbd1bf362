// The scenes that are played on each kind of route. Each keeps to a directory of its own.

import acting from "./acting.js";
import following from "./following.js";
import reading from "./reading.js";
import reviewing from "./reviewing.js";

export default { ...reading, ...reviewing, ...following, ...acting };
