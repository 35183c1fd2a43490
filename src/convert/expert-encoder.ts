// Turns one expert's published rows into its record.

import type { BankBooks } from "../container/codebook-file.ts";
import { EXPERT_KINDS, type Expert, expertIn, type RecordLayout } from "../container/record.ts";
import { Codebooks } from "../native/codebooks.ts";
import type { Compute } from "../native/compute.ts";
import { Arena, type Block } from "../native/memory.ts";
import { MIB } from "../units.ts";
import type { RawRows } from "./checkpoint.ts";
import { Trainer } from "./training.ts";
import { Transcoder } from "./transcoder.ts";

/** The beam of each effort. docs/converting.md has their speeds and errors. */
export const EFFORTS = { fast: 1, balanced: 5, best: 24 };
export type Effort = keyof typeof EFFORTS;

/** A layer's codebooks are fitted to its first experts, which are held until they are encoded. */
export const TRAINING_EXPERTS = 8;

export class ExpertEncoder implements Disposable {
  readonly transcoder: Transcoder;
  private readonly trainer: Trainer;
  private readonly arena: Arena;
  private readonly block: Block;
  private books: Codebooks[] = [];
  private matrices: Expert | undefined;

  constructor(
    cpu: Compute,
    private readonly record: RecordLayout,
    private readonly effort: Effort,
  ) {
    this.transcoder = new Transcoder(cpu);
    this.trainer = new Trainer(cpu, record, EFFORTS[effort]);
    this.arena = new Arena(record.bytes + MIB);
    this.block = this.arena.allocate(record.bytes);
  }

  /** `experts` are the first of the `count` in the bank of that index. */
  train(experts: RawRows[][], count: number, bank: number): BankBooks {
    if (this.record.encoding.format !== "RVQ") return [];
    return EXPERT_KINDS.map((_, kind) => {
      const matrices = experts.map((expert) => () => this.transcoder.decode(expert[kind]));
      return this.trainer.train(matrices, count, bank * EXPERT_KINDS.length + kind);
    });
  }

  use(books: BankBooks): void {
    if (!this.matrices) this.books = books.map((stages) => new Codebooks(this.arena, stages));
    for (const [kind, stages] of books.entries()) this.books[kind].set(stages);
    this.matrices ??= expertIn(this.block, this.record, this.books);
  }

  /** Gives the record without its header, until the next call. The weights of each kind are first multiplied by its gain. */
  encode(expert: RawRows[], gains: number[] = [1, 1, 1]): Uint8Array {
    const search = { entries: this.record.entries, beam: EFFORTS[this.effort] };
    for (const [index, kind] of EXPERT_KINDS.entries())
      this.transcoder.encodeInto((this.matrices as Expert)[kind], expert[index], { ...search, gain: gains[index] });
    return this.block.bytes;
  }

  [Symbol.dispose](): void {
    this.arena.release();
  }
}
