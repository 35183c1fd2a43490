// What there is to read. A job is a trunk tensor, or a slot of the expert cache, and is read in pieces.

import type { RecordLayout } from "../../container/record.ts";
import type { BankFile } from "../../container/record-checks.ts";
import type { WeightFile } from "../../tensors/direct-file.ts";
import { PIECE_BYTES, type TensorRead } from "../../tensors/tensor-reader.ts";
import { PAGE, range, roundUp } from "../../util/units.ts";

/** The container's own drive. The others are mirrors. */
export const HOME = 0;

export type { BankFile };

export interface Drive {
  folder: string;
  /** A mirror need not have every bank. */
  banks: (BankFile | undefined)[];
}

export type RecordCut = Pick<RecordLayout, "bytes" | "end" | "dataOffsets" | "scaleOffsets">;

export interface ReadWork {
  trunk: WeightFile;
  /** The trunk's tensors, which are the first jobs. The cache's slots are the rest. */
  tensors: TensorRead[];
  drives: Drive[];
  readersPerDrive: number;
  expertsPerBank: number;
  layout: RecordCut;
  /** The slots, one after another. All but the last hold the same number. */
  slabs: Uint8Array[];
  /** The reads are only timed, so no record is compared with the container's. */
  isProbe?: boolean;
}

export interface RecordPieces {
  /** Each piece's start and end in the record, in the order of reading. */
  spans: [number, number][];
  /** How many of the first pieces hold all that the gate and up matrices need. */
  leadingPieces: number;
}

/**
 * Cuts a record into pieces, so that gate and up can be computed while down is being read. The scales of all three
 * matrices are at the record's end, so they are read first, then gate and up, and then the rest of down.
 */
export function recordPieces({ bytes, dataOffsets, scaleOffsets }: RecordCut): RecordPieces {
  const cut = (from: number, to: number, least: number): [number, number][] => {
    const count = Math.max(least, Math.ceil((to - from) / PIECE_BYTES));
    const edge = (i: number): number => from + roundUp(((to - from) * i) / count, PAGE);
    return range(count).map((i) => [edge(i), edge(i + 1)]);
  };
  if (bytes <= PIECE_BYTES) return { spans: [[0, bytes]], leadingPieces: 1 };
  const middle = roundUp(dataOffsets[2], PAGE);
  const [head, down] = [cut(0, middle, 1), cut(middle, bytes, 2)];
  const scales = down.filter(([, to]) => to > scaleOffsets[0]);
  return { spans: [...scales, ...head, ...down.slice(0, -scales.length)], leadingPieces: scales.length + head.length };
}
