// What there is to read. A job is a trunk tensor, or a slot of the expert cache, and is read in pieces.

import type { WeightFile } from "../container/direct-file.ts";
import type { RecordLayout } from "../container/record.ts";
import type { BankFile } from "../container/record-checksums.ts";
import { PIECE_BYTES, type TensorRead } from "../container/trunk-reader.ts";
import { PAGE, range, roundUp } from "../util/units.ts";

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
  /** The first jobs. The slots follow. */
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
  /** From and to, in the order of reading. */
  spans: [number, number][];
  /** How many of the first hold all that gate and up need. */
  front: number;
}

/** The scales of all three matrices end the record, so its last piece is read first, and the rest of down last. */
export function recordPieces({ bytes, dataOffsets, scaleOffsets }: RecordCut): RecordPieces {
  const cut = (from: number, to: number, least: number): [number, number][] => {
    const count = Math.max(least, Math.ceil((to - from) / PIECE_BYTES));
    const edge = (i: number): number => from + roundUp(((to - from) * i) / count, PAGE);
    return range(count).map((i) => [edge(i), edge(i + 1)]);
  };
  if (bytes <= PIECE_BYTES) return { spans: [[0, bytes]], front: 1 };
  const middle = roundUp(dataOffsets[2], PAGE);
  const [head, down] = [cut(0, middle, 1), cut(middle, bytes, 2)];
  const scales = down.filter(([, to]) => to > scaleOffsets[0]);
  return { spans: [...scales, ...head, ...down.slice(0, -scales.length)], front: scales.length + head.length };
}
