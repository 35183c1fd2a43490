// The codebooks of one matrix kind in one layer, laid out as `Codebook` in c/matrix.c.

import { range, sum } from "../../util/units.ts";
import type { Arena, Block } from "../memory.ts";
import { VECTOR_DIM } from "./formats.ts";
import { arePaired, HALF_ENTRIES, halvesOf } from "./paired-books.ts";

const ENTRIES = 256;
const VALUES = ENTRIES * VECTOR_DIM;
/** Where a book's `levels` start, and how many they and its `sixteenths` each are. */
const LEVELS_AT = 4 * VALUES + 4 * VALUES + 2 * VALUES + 64;
const LEVELS = 2 * HALF_ENTRIES * VECTOR_DIM;
export const CODEBOOK_BYTES = LEVELS_AT + 2 * LEVELS;
/** The longest sum of codewords, as integers. A run of 64 then has the norm that c/products/words.c allows. */
const WORD_LENGTH = 7900;
/** The largest sum of levels. Rounding adds up to a half for each of twelve halves, and a signed byte must hold it. */
const LARGEST_LEVEL = 120;

export class Codebooks {
  readonly stages: number;
  readonly block: Block;
  arePaired = false;

  /** Each stage is up to 256 vectors of 8. */
  constructor(arena: Arena, stages: Float32Array[]) {
    this.stages = stages.length;
    this.block = arena.allocate(CODEBOOK_BYTES * stages.length);
    this.set(stages);
  }

  set(stages: Float32Array[]): void {
    this.arePaired = arePaired(stages);
    const scale = stages.reduce((total, stage) => total + longestVector(stage), 0) / WORD_LENGTH || 1;
    stages.forEach((stage, index) => {
      const book = this.block.slice(index * CODEBOOK_BYTES, CODEBOOK_BYTES);
      const floats = book.floats();
      const words = new Int16Array(book.bytes.buffer, book.bytes.byteOffset + 8 * VALUES, VALUES);
      floats.set(stage);
      const rotated = hadamardVectors(stage);
      for (let i = 0; i < stage.length; i++) {
        floats[VALUES + (i % VECTOR_DIM) * ENTRIES + Math.floor(i / VECTOR_DIM)] = stage[i];
        words[i] = Math.round(rotated[i] / scale);
      }
      floats[2.5 * VALUES] = scale;
      book.ints()[2.5 * VALUES + 1] = Number(this.arePaired);
    });
    if (this.arePaired) this.setLevels(stages.map((stage) => hadamardVectors(halvesOf(stage))));
  }

  /** For c/x86/paired_tiles.c. A level may wrap around, since only the sums count. */
  private setLevels(stages: Float32Array[]): void {
    const sixteenth = largestSum(stages) / LARGEST_LEVEL / 16 || 1;
    stages.forEach((halves, index) => {
      const book = this.block.slice(index * CODEBOOK_BYTES, CODEBOOK_BYTES);
      book.floats()[2.5 * VALUES + 2] = sixteenth;
      for (const [i, value] of halves.entries()) {
        const [half, entry] = [Number(i >= LEVELS / 2), Math.floor(i / VECTOR_DIM) % HALF_ENTRIES];
        const at = LEVELS_AT + (half * VECTOR_DIM + (i % VECTOR_DIM)) * HALF_ENTRIES + entry;
        const level = Math.round(value / sixteenth / 16);
        book.bytes[at] = level;
        book.bytes[at + LEVELS] = Math.round(value / sixteenth) - 16 * level;
      }
    });
  }
}

/** As `hadamard_vectors` in c/products/words.c. */
function hadamardVectors(stage: Float32Array): Float32Array {
  const values = stage.slice();
  for (let span = 1; span < VECTOR_DIM; span *= 2)
    for (let i = 0; i < values.length; i++) {
      if (i & span) continue;
      const sum = values[i] + values[i + span];
      values[i + span] = (values[i] - values[i + span]) * Math.SQRT1_2;
      values[i] = sum * Math.SQRT1_2;
    }
  return values;
}

/** The largest magnitude that a weight can have, as a sum of one entry from each half. */
function largestSum(stages: Float32Array[]): number {
  const halves = stages.flatMap((both) => [both.subarray(0, LEVELS / 2), both.subarray(LEVELS / 2)]);
  const extreme = (column: number, sign: number): number =>
    sum(
      halves.map((half) => Math.max(...range(HALF_ENTRIES).map((entry) => sign * half[entry * VECTOR_DIM + column]))),
    );
  return Math.max(...range(VECTOR_DIM).flatMap((column) => [extreme(column, 1), extreme(column, -1)]));
}

function longestVector(stage: Float32Array): number {
  let longest = 0;
  for (let start = 0; start < stage.length; start += VECTOR_DIM) {
    let squares = 0;
    for (let i = start; i < start + VECTOR_DIM; i++) squares += stage[i] * stage[i];
    longest = Math.max(longest, squares);
  }
  return Math.sqrt(longest);
}
