// Turns one expert's published rows into its record.

import { expertIn, type RecordLayout } from "../../container/record.ts";
import type { Compute } from "../../native/compute.ts";
import { Codebooks } from "../../native/formats/codebooks.ts";
import type { BookKind } from "../../native/formats/paired-books.ts";
import { Arena, type Block } from "../../native/memory.ts";
import type { Feedback } from "../../native/ops/statistics.ts";
import type { BankBooks } from "../../tensors/stored-model.ts";
import { EXPERT_KINDS, type Expert, type ExpertKind } from "../../tensors/stored-model.ts";
import { MIB } from "../../util/units.ts";
import type { RawRows } from "../source/checkpoint.ts";
import { gaussianBooks } from "./gaussian-books.ts";
import { trainBooks } from "./training.ts";
import { Transcoder } from "./transcoder.ts";

/**
 * The beam width of each effort. Paired books need a wider one, and are cheaper to search. With error feedback, time is better
 * spent on more text. docs/converting.md has the figures.
 */
export const EFFORTS = {
  fast: { paired: 2, free: 1, fed: 2 },
  balanced: { paired: 12, free: 5, fed: 8 },
  best: { paired: 32, free: 24, fed: 32 },
};
export type Effort = keyof typeof EFFORTS;

/** A layer's codebooks are fitted to its first experts, which are held until they are encoded. */
export const TRAINING_EXPERTS = 8;

export class ExpertEncoder implements Disposable {
  readonly transcoder: Transcoder;
  private readonly arena: Arena;
  /** The record that is being made, without its header. */
  readonly block: Block;
  private books: Codebooks[] = [];
  private gains: number[] = [];
  private bound: Expert | undefined;

  /** `kind` is that of new codebooks; any can be encoded with. With calibration, fitting them to a layer gains nothing. */
  constructor(
    cpu: Compute,
    private readonly record: RecordLayout,
    private readonly effort: Effort,
    private readonly kind: BookKind,
    private readonly fitsBooks: boolean = true,
  ) {
    this.transcoder = new Transcoder(cpu);
    this.arena = new Arena(record.bytes + MIB);
    this.block = this.arena.allocate(record.bytes);
  }

  /** How many of a bank's experts `train` needs. */
  trainingExperts(count: number): number {
    return this.fitsBooks ? Math.min(TRAINING_EXPERTS, count) : 0;
  }

  /** `experts` are the first of the `count` in the bank of that index. */
  train(experts: RawRows[][], count: number, bank: number): BankBooks {
    if (this.record.encoding.format !== "RVQ") return [];
    return EXPERT_KINDS.map((_, kind) => {
      const start = gaussianBooks(this.record, this.kind);
      if (!this.fitsBooks) return start;
      const matrices = experts.map((expert) => () => this.transcoder.decode(expert[kind]));
      const beam = EFFORTS[this.effort][this.kind];
      return trainBooks(this.transcoder.cpu, start, matrices, count, beam, bank * EXPERT_KINDS.length + kind);
    });
  }

  /** The weights of each kind will first be multiplied by its gain. */
  use(books: BankBooks, gains: number[] = [1, 1, 1]): void {
    this.gains = gains;
    if (!this.bound) this.books = books.map((stages) => new Codebooks(this.arena, stages));
    for (const [kind, stages] of books.entries()) this.books[kind].set(stages);
    this.bound ??= expertIn(this.block, this.record, this.books);
  }

  /** The matrices of the record in `block`, with the codebooks in use. */
  get matrices(): Expert {
    return this.bound as Expert;
  }

  /** Leaves the record in `block`. */
  encode(expert: RawRows[]): void {
    for (const [index, kind] of EXPERT_KINDS.entries()) this.encodeMatrix(kind, expert[index]);
  }

  encodeMatrix(kind: ExpertKind, raw: RawRows, feedback?: Feedback): void {
    const gain = this.gains[EXPERT_KINDS.indexOf(kind)];
    const matrix = this.matrices[kind];
    const beam = EFFORTS[this.effort][feedback ? "fed" : matrix.storage.books?.arePaired ? "paired" : "free"];
    this.transcoder.encodeInto(matrix, raw, feedback, { entries: this.record.entries, beam, gain });
  }

  [Symbol.dispose](): void {
    this.arena.release();
  }
}
