// Detects a checkpoint that was only partly downloaded.
//
// A download that reserved its file's space and then stopped looks whole, apart from its zeros. A checkpoint may also have
// a matrix of zeros on purpose, or zero rows as padding, so only zeros that ignore the tensors' bounds are refused.

import { type Notify, WasteError } from "../../util/errors.ts";
import type { RawRows } from "../source/checkpoint.ts";

/** No real model has more consecutive trunk matrices than this that are all zero. */
const MAX_BLANK_MATRICES = 3;
/** A row that ends in fewer zero bytes may do so by chance. */
const MIN_CUT_BYTES = 32;
/** Fewer rows of zeros at a matrix's end may be dead neurons. */
const MIN_CUT_ROWS = 8;

const lastNonZero = (data: Uint8Array): number => data.findLastIndex((byte) => byte !== 0);

const isDense = (bytes: Uint8Array): boolean => bytes.filter((byte) => byte !== 0).length > bytes.length / 4;

/**
 * Whether full weights turn to zeros in the middle of a row, and stay so to the last row. A dead neuron's row, of which a
 * narrow format keeps a few scattered weights, is no such cut.
 */
function isCutInMidRow({ rows, data }: RawRows): boolean {
  const rowBytes = data.length / rows;
  const cut = lastNonZero(data) + 1;
  const rowEnd = rowBytes * Math.ceil(cut / rowBytes);
  if (cut < rowBytes || data.length - rowEnd < MIN_CUT_ROWS * rowBytes || rowEnd - cut < MIN_CUT_BYTES) return false;
  return isDense(data.subarray(rowEnd - rowBytes, cut)) && isDense(data.subarray(cut - rowBytes, rowEnd - rowBytes));
}

export class ZeroWatch {
  private hasNotified = false;
  private readonly blankRun = new Set<string>();

  constructor(private readonly notify: Notify) {}

  /** `matrices` is a piece of a trunk tensor, or an expert's three. */
  check(matrices: RawRows[]): void {
    for (const matrix of matrices.filter(({ rows }) => rows > 1)) {
      const isBlank = lastNonZero(matrix.data) < 0;
      if (!isBlank) this.blankRun.clear();
      else if (matrices.length === 1) this.blankRun.add(matrix.name);
      if (this.blankRun.size > MAX_BLANK_MATRICES || isCutInMidRow(matrix))
        throw new WasteError(
          "malformed",
          `${matrix.name} has zeros in place of its weights, as an unfinished download does: download the checkpoint again`,
        );
      if (isBlank && !this.hasNotified) this.notify(`${matrix.name} holds only zeros, and is converted as it is`);
      this.hasNotified ||= isBlank;
    }
  }
}
