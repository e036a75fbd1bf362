/**
 * A workspace could not be started, reached or closed, or refused a history call.
 *
 * The Deep Agents methods put its message in their result instead, where the model can read
 * it. Only `uploadFiles` and `downloadFiles` throw it, for failures that have no code there.
 */
export class DeepmountError extends Error {
  override name = "DeepmountError";
}

/** What the package adds to the daemon's errors, by their code. */
export const FIXES = new Map([
  [
    "thread_required",
    "From JavaScript: set thread_id in the run's config, or use backend.thread(ID)",
  ],
  ["label_required", "From JavaScript: pass labels to mount or connect, or to backend.thread"],
]);
