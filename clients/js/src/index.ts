export type { Credentials } from "./address.js";
export { Backend, Sandbox } from "./backend.js";
export type { Execution, Page, ReadOptions, TextOptions, Thread } from "./backend.js";
export type { Labels } from "./caller.js";
export type { Permission } from "./config.js";
export type { Status } from "./daemon.js";
export { DeepmountError } from "./errors.js";
export { MergeConflictError } from "./forks.js";
export type { Fork, ForkOptions, MergeOptions, Merged, Strategy } from "./forks.js";
export type {
  Change,
  Checkpoint,
  DiffOptions,
  FileStat,
  Forgotten,
  LogOptions,
  Problem,
  Rewind,
  RewindOptions,
  Step,
} from "./history.js";
export { type FileCheckpointOptions, fileCheckpointMiddleware } from "./middleware.js";
export { type ConnectOptions, type MountOptions, connect, mount } from "./mount.js";
export type { Runtime } from "./run.js";
export type { StoreRoute } from "./store.js";
export { subagentForkMiddleware } from "./subagents.js";
