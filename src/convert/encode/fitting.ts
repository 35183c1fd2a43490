// Fits RVQ codebooks to vectors: encode them, then move each stage's codewords to cancel the error that is left.

import type { Compute } from "../../native/compute.ts";
import { Codebooks } from "../../native/formats/codebooks.ts";
import { VECTOR_DIM } from "../../native/formats/formats.ts";
import { halvesOf, pairUp } from "../../native/formats/paired-books.ts";
import { Arena, Staging } from "../../native/memory.ts";
import { assignCodes } from "../../native/ops/encode.ts";
import type { Tensor } from "../../native/tensor.ts";

/** The share of earlier rounds' evidence that a round keeps. It averages out the noise of small samples. */
const MEMORY = 0.5;

/** Codewords that are moved together: a free book, or a half of a paired one. */
interface WordSet {
  words: Float32Array;
  /** For each codeword, how many vectors it is the mean of, with earlier rounds discounted. */
  evidence: Float32Array;
  /** A vector's index into it is these bits of that stage's code. */
  stage: number;
  shift: number;
  mask: number;
}

/** Books that start paired stay paired. */
export class Fitter implements Disposable {
  private readonly arena = new Arena();
  private readonly codes = new Staging();
  private readonly books: Codebooks;
  private readonly entries: number;
  private readonly arePaired: boolean;
  /** For each stage, its codewords or its two halves. */
  private readonly stages: Float32Array[];
  private readonly sets: WordSet[];
  private errors = new Float32Array(0);

  /** `trust` is the evidence that each codeword starts with. */
  constructor(
    private readonly cpu: Compute,
    start: Float32Array[],
    trust: number,
  ) {
    this.books = new Codebooks(this.arena, start);
    this.entries = start[0].length / VECTOR_DIM;
    this.arePaired = this.books.arePaired;
    this.stages = start.map((stage) => (this.arePaired ? halvesOf(stage) : stage.slice()));
    const set = (words: Float32Array, stage: number, shift: number, mask: number): WordSet => {
      return { words, evidence: new Float32Array(words.length / VECTOR_DIM).fill(trust), stage, shift, mask };
    };
    this.sets = this.stages.flatMap((words, stage) =>
      this.arePaired
        ? [set(words.subarray(0, words.length / 2), stage, 0, 15), set(words.subarray(words.length / 2), stage, 4, 15)]
        : set(words, stage, 0, 255),
    );
  }

  /** One round on `vectors`, which come from normalised rows. Returns their errors, which last until the next round. */
  round(vectors: Tensor, beam: number): Float32Array {
    const codes = this.codes.take(8 * vectors.rows);
    this.books.set(this.arePaired ? this.result() : this.stages);
    assignCodes(this.cpu, codes, vectors, this.books, { entries: this.entries, beam });
    const values = vectors.values();
    if (this.errors.length !== values.length) this.errors = new Float32Array(values.length);
    this.errors.set(values);
    for (const set of this.sets) subtract(this.errors, set.words, codes.bytes, set);
    for (const set of this.sets) this.move(set, codes.bytes);
    return this.errors;
  }

  /** The books, rounded as they will be stored. */
  result(): Float32Array[] {
    return this.stages.map((stage) => (this.arePaired ? pairUp(stage) : new Float32Array(new Float16Array(stage))));
  }

  [Symbol.dispose](): void {
    this.arena.release();
  }

  private move(set: WordSet, codes: Uint8Array): void {
    const { errors } = this;
    const { words, evidence, stage, shift, mask } = set;
    const steps = new Float32Array(words.length);
    for (let at = 0; at < errors.length; at += VECTOR_DIM) {
      const code = (codes[at + stage] >> shift) & mask;
      evidence[code]++;
      for (let j = 0; j < VECTOR_DIM; j++) steps[code * VECTOR_DIM + j] += errors[at + j];
    }
    for (let i = 0; i < words.length; i++) {
      steps[i] /= Math.max(1, evidence[Math.floor(i / VECTOR_DIM)]);
      words[i] += steps[i];
    }
    for (let code = 0; code < evidence.length; code++) evidence[code] *= MEMORY;
    subtract(errors, steps, codes, set);
  }
}

/** A vector has as many values as its codes have bytes, so one index serves both. */
function subtract(
  vectors: Float32Array,
  words: Float32Array,
  codes: Uint8Array,
  { stage, shift, mask }: WordSet,
): void {
  for (let at = 0; at < vectors.length; at += VECTOR_DIM) {
    const from = ((codes[at + stage] >> shift) & mask) * VECTOR_DIM;
    for (let j = 0; j < VECTOR_DIM; j++) vectors[at + j] -= words[from + j];
  }
}
