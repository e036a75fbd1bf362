export { Backend, Sandbox } from "./backend.js";
export type { Status } from "./daemon.js";
export { DeepmountError } from "./errors.js";
export type {
  Change,
  Checkpoint,
  DiffOptions,
  LogOptions,
  Problem,
  Rewind,
  Step,
} from "./history.js";
export { type ConnectOptions, type MountOptions, connect, mount } from "./mount.js";
