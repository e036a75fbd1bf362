/**
 * A workspace could not be started, reached or closed, or refused a history call.
 *
 * The Deep Agents methods put its message in their result instead, where the model can read
 * it. Only `uploadFiles` and `downloadFiles` throw it, for failures that have no code there.
 */
export class DeepmountError extends Error {
  override name = "DeepmountError";
}
