// What a reader thread does with a job: it claims a piece, finds where that is on disk and in memory, and reports back.

import type { RecordBank } from "../../container/record-checks.ts";
import type { WeightFile } from "../../tensors/direct-file.ts";
import type { Fault } from "../../tensors/faults.ts";
import type { StoredBank } from "../../tensors/stored-model.ts";
import {
  locatePiece,
  type TensorPiece,
  type TensorRead,
  takePiece,
  tensorPieces,
} from "../../tensors/tensor-reader.ts";
import { PAGE } from "../../util/units.ts";
import { type ExpertPiece, expertPieces, slotBytes } from "../expert-layout.ts";
import { type Drive, HOME } from "./drives.ts";
import type { QueueMemory } from "./queue-memory.ts";
import type { ReadQueue } from "./read-queue.ts";

/** Plain data, which is sent to the thread. */
export interface ReaderSetup {
  queue: QueueMemory;
  /** Its number in the queue. */
  reader: number;
  drives: Drive[];
  /** The trunk's tensors, which are the first jobs. The cache's slots are the rest. */
  tensors: TensorRead[];
  banks: StoredBank[];
  /** For each bank whose experts have checksums. */
  records: (RecordBank | undefined)[];
  /** The slots, one after another. All but the last slab hold the same number. */
  slabs: Uint8Array[];
  /** Its own aligned memory for one piece. */
  bounce: Uint8Array;
}

/** A piece that has been claimed. The file must have its first `length` bytes. */
export interface Read {
  file: WeightFile;
  position: number;
  pages: Uint8Array;
  length: number;
  /** Set for the piece that an expert starts with. */
  starts?: { bank: number; expert: number };
  /** Set for a mirror's piece: where in its slot it is copied afterwards. */
  copyTo?: Uint8Array;
}

export class Reader {
  readonly drive: number;
  private readonly slotBytes: number;
  /** For each bank, and for the last tensor that was read. */
  private readonly expertPieces: ExpertPiece[][];
  private tensorPieces: { job: number; pieces: TensorPiece[] } | undefined;
  private job = 0;
  private piece = 0;

  constructor(
    private readonly setup: ReaderSetup,
    private readonly queue: ReadQueue,
  ) {
    this.drive = queue.driveOf(setup.reader);
    this.slotBytes = slotBytes(setup.banks);
    this.expertPieces = setup.banks.map(expertPieces);
  }

  /** Undefined if there is nothing to do. */
  claim(): Read | undefined {
    const { reader, tensors, bounce } = this.setup;
    if (!this.queue.claim(reader)) return undefined;
    this.job = this.queue.memory.readers.job[reader];
    this.piece = this.queue.memory.readers.piece[reader];
    const tensor = tensors.at(this.job);
    if (!tensor) return this.locateExpert();
    return { file: this.opened(tensor.file), ...locatePiece(tensor, this.tensorPiece(), bounce) };
  }

  /** `result` is the count of bytes read, or why there are none. */
  complete({ pages, length, copyTo }: Read, result: number | Fault): void {
    const { reader, tensors } = this.setup;
    const tensor = tensors.at(this.job);
    const fault = typeof result !== "number" ? result : result < length ? "short" : undefined;
    if (!this.queue.endRead(reader, fault ? 0 : length, !tensor)) return;
    if (!fault) copyTo?.set(pages);
    const finding = tensor && !fault ? takePiece(tensor, this.tensorPiece(), pages) : { crc: 0, filled: 0, fault };
    this.queue.report(reader, finding);
  }

  private locateExpert(): Read {
    const { banks, slabs, tensors, bounce } = this.setup;
    const key = this.queue.jobs.key[this.job];
    const [bank, expert] = [Math.floor(key / banks[0].experts), key % banks[0].experts];
    const { slice, window, from, to } = this.expertPieces[bank][this.piece];
    const start = slice.offset + expert * slice.length;
    const [slot, perSlab] = [this.job - tensors.length, slabs[0].length / this.slotBytes];
    const at = (slot % perSlab) * this.slotBytes + window;
    const target = slabs[Math.floor(slot / perSlab)].subarray(at + from, at + to);
    // A read that hangs may write at any later time, so a mirror's never goes straight into a slot.
    const isMirror = this.drive !== HOME;
    return {
      file: this.opened(slice.file),
      position: start - (start % PAGE) + from,
      pages: isMirror ? bounce.subarray(0, to - from) : target,
      length: Math.min(to, (start % PAGE) + slice.length) - from,
      starts: window + from === 0 ? { bank, expert } : undefined,
      copyTo: isMirror ? target : undefined,
    };
  }

  private opened(file: string): WeightFile {
    return this.setup.drives[this.drive].files.get(file) as WeightFile;
  }

  private tensorPiece(): TensorPiece {
    const { job } = this;
    if (this.tensorPieces?.job !== job) this.tensorPieces = { job, pieces: tensorPieces(this.setup.tensors[job]) };
    return this.tensorPieces.pieces[this.piece];
  }
}
