// What a reader thread does: claim the piece of highest priority and read it. It verifies tensors, and the cache
// verifies records.

import type { ChecksumTable } from "../../container/record-checks.ts";
import type { WeightFile } from "../../tensors/direct-file.ts";
import {
  examinePiece,
  type Finding,
  finishTensor,
  locatePiece,
  type TensorPiece,
  tensorPieces,
} from "../../tensors/tensor-reader.ts";
import type { Fault, QueueMemory, ReadQueue } from "./read-queue.ts";
import { type BankFile, HOME, type ReadWork, type RecordPieces, recordPieces } from "./read-work.ts";

export interface ReaderSetup extends ReadWork {
  queue: QueueMemory;
  /** Its number in the queue, and its own aligned memory for one piece. */
  reader: number;
  spare: Uint8Array;
  /** Its own aligned memory for a header. */
  page: Uint8Array;
  checksums: ChecksumTable;
  /** For each tensor that the manifest has no checksum of: 1 once it has been read, and the checksum that it had then. */
  firstChecksums: Int32Array;
}

/** A piece that has been claimed. The file must have its first `length` bytes. */
export interface Read {
  file: WeightFile;
  position: number;
  pages: Uint8Array;
  length: number;
  /** Set for the piece that has a record's header. */
  header?: { file: BankFile; bank: number; expert: number };
}

export class Reader {
  readonly drive: number;
  private readonly pieces: RecordPieces;
  private lastTensor: { job: number; pieces: TensorPiece[] } | undefined;
  private job = 0;
  private piece = 0;

  constructor(
    private readonly setup: ReaderSetup,
    private readonly queue: ReadQueue,
  ) {
    this.drive = queue.driveOf(setup.reader);
    this.pieces = recordPieces(setup.layout);
  }

  /** Undefined if there is nothing to do. */
  claim(): Read | undefined {
    const { reader, tensors, trunk, spare, layout } = this.setup;
    if (!this.queue.claim(reader)) return undefined;
    this.job = this.queue.memory.readers.job[reader];
    this.piece = this.queue.memory.readers.piece[reader];
    if (this.job < tensors.length) {
      const piece = this.tensorPiece();
      return { file: trunk, ...locatePiece(tensors[this.job], piece, spare), length: piece.length };
    }
    const [from, to] = this.pieces.spans[this.piece];
    const recordLocation = this.recordLocation();
    // A read that hangs may write at any later time, so a mirror's never goes straight into a slot.
    const pages = this.drive === HOME ? this.record().subarray(from, to) : spare.subarray(0, to - from);
    const header = from === 0 ? recordLocation : undefined;
    return {
      file: recordLocation.file,
      position: recordLocation.expert * layout.bytes + from,
      pages,
      length: to - from,
      header,
    };
  }

  /** `result` is the count of bytes read, or why there are none. */
  complete({ pages, length }: Read, result: number | Fault): void {
    const { queue, job } = this;
    const { reader, tensors } = this.setup;
    const isTensor = job < tensors.length;
    const fault = typeof result !== "number" ? result : result < length ? "short" : undefined;
    if (!queue.endRead(reader, fault ? 0 : length, isTensor)) return;
    if (!fault && !isTensor && this.drive !== HOME) this.record().set(pages, this.pieces.spans[this.piece][0]);
    const finding =
      isTensor && !fault ? examinePiece(tensors[job], this.tensorPiece(), pages) : { crc: 0, filled: 0, fault };
    const whole = queue.report(reader, finding);
    if (whole) queue.conclude(job, whole.fault ?? (isTensor ? this.verifyTensor(whole) : undefined));
  }

  /** A streamed layer is read for every pass, and must stay what it was, even where no checksum says what that is. */
  private verifyTensor(whole: Finding<Fault>): Fault | undefined {
    const { tensors, firstChecksums } = this.setup;
    const fault = finishTensor(tensors[this.job], whole);
    if (fault || tensors[this.job].crc !== undefined) return fault;
    if (!firstChecksums[2 * this.job]) firstChecksums.set([1, whole.crc], 2 * this.job);
    return firstChecksums[2 * this.job + 1] === whole.crc ? undefined : "foreign";
  }

  private tensorPiece(): TensorPiece {
    const { job } = this;
    if (this.lastTensor?.job !== job) this.lastTensor = { job, pieces: tensorPieces(this.setup.tensors[job]) };
    return this.lastTensor.pieces[this.piece];
  }

  private recordLocation(): NonNullable<Read["header"]> {
    const { queue, drives, expertsPerBank } = this.setup;
    const key = queue.jobs.key[this.job];
    const bank = Math.floor(key / expertsPerBank);
    return { file: drives[this.drive].banks[bank] as BankFile, bank, expert: key % expertsPerBank };
  }

  private record(): Uint8Array {
    const { layout, slabs, tensors } = this.setup;
    const [slot, perSlab] = [this.job - tensors.length, slabs[0].length / layout.bytes];
    const start = (slot % perSlab) * layout.bytes;
    return slabs[Math.floor(slot / perSlab)].subarray(start, start + layout.bytes);
  }
}
