// The codebooks of one matrix kind in one layer, laid out as `Codebook` in c/matrix.c.

import type { Arena, Block } from "../memory.ts";
import { VECTOR_DIM } from "./formats.ts";
import { arePaired } from "./paired-books.ts";

const ENTRIES = 256;
const VALUES = ENTRIES * VECTOR_DIM;
export const CODEBOOK_BYTES = 4 * VALUES + 4 * VALUES + 2 * VALUES + 64;
/** The longest sum of codewords, as integers. A run of 64 then has the norm that c/products/words.c allows. */
const WORD_LENGTH = 7900;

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

function longestVector(stage: Float32Array): number {
  let longest = 0;
  for (let start = 0; start < stage.length; start += VECTOR_DIM) {
    let squares = 0;
    for (let i = start; i < start + VECTOR_DIM; i++) squares += stage[i] * stage[i];
    longest = Math.max(longest, squares);
  }
  return Math.sqrt(longest);
}
