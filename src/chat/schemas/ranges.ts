// Sets of characters.

/** Sorted, disjoint ranges, each given by its first and last code point. */
export type Ranges = [number, number][];

/** Half a surrogate pair is no character. */
export const ANY_CHARACTER: Ranges = [
  [0, 0xd7ff],
  [0xe000, 0x10ffff],
];

export function intersect(a: Ranges, b: Ranges): Ranges {
  const both: Ranges = [];
  for (let [i, j] = [0, 0]; i < a.length && j < b.length; ) {
    const low = Math.max(a[i][0], b[j][0]);
    const high = Math.min(a[i][1], b[j][1]);
    if (low <= high) both.push([low, high]);
    if (a[i][1] < b[j][1]) i++;
    else j++;
  }
  return both;
}

/** Sorts ranges and merges those that touch or overlap. */
export function unite(ranges: Ranges): Ranges {
  const united: Ranges = [];
  for (const [low, high] of ranges.toSorted((a, b) => a[0] - b[0])) {
    const last = united.at(-1);
    if (last && low <= last[1] + 1) last[1] = Math.max(last[1], high);
    else united.push([low, high]);
  }
  return united;
}

export function subtract(ranges: Ranges, taken: Ranges): Ranges {
  const walls = [[-1, -1], ...unite(taken), [0x110000, 0x110000]];
  return intersect(
    ranges,
    walls.slice(1).map(([low], i) => [walls[i][1] + 1, low - 1]),
  );
}

export const without = (ranges: Ranges, codes: readonly number[]): Ranges =>
  subtract(
    ranges,
    codes.map((code) => [code, code]),
  );

export const hasCode = (ranges: Ranges, code: number): boolean =>
  ranges.some(([low, high]) => low <= code && code <= high);

/** The part of these ranges from `start` on, for `size` codes, counted from `start`. */
export const windowOf = (codes: Ranges, start: number, size: number): Ranges =>
  intersect(codes, [[start, start + size - 1]]).map(([low, high]) => [low - start, high - start]);
