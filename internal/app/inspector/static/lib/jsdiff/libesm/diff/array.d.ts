// What the page uses of jsdiff.
export function diffArrays<T>(
  before: T[],
  after: T[],
  options: { maxEditLength: number },
): { value: T[]; added: boolean; removed: boolean }[] | undefined;
