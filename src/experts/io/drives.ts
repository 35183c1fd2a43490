// The drives that a model is read from, and load balancing between them: how busy and how fast each is, in shared
// memory, and so whether it should take a piece. The caller holds the queue's lock.

import type { WeightFile } from "../../tensors/direct-file.ts";

/** The number of the model's own drive. The others are mirrors. */
export const HOME = 0;

export interface Drive {
  folder: string;
  /** Its open files, by the path of the model's own copy. A mirror need not have all. */
  files: Map<string, WeightFile>;
}

export const DRIVE_FIELDS = [
  "depth", // the most reads that it may have in flight
  "reading", // the reads in flight
  "demands", // the demand reads among them
  "failed", // for a mirror that has been dropped, the fault that ended it
  "since", // when a read last began or ended
  "busy", // the milliseconds for which it has had a read in flight
  "bytes", // the bytes read
  "expertBytes", // the part of those that were experts
  "recentBusy", // `busy`, with decay
  "recentPieces", // the pieces read, with the same decay
] as const;

/** Each piece that is read multiplies a drive's recent statistics by this. */
const DECAY = 31 / 32;
/** One slow read must not bar a drive for good, so it is tried again after resting for this many pieces' time. */
const RETRY_AFTER_PIECES = 200;
/** This many of a drive's reader threads are reserved for demand reads. */
const RESERVED_READERS = 2;

export class Drives {
  readonly count: number;

  constructor(
    readonly memory: Record<(typeof DRIVE_FIELDS)[number], Float64Array>,
    private readonly readers: number,
  ) {
    this.count = memory.depth.length;
  }

  /** Whether a drive may start another read. A demand counts only other demand reads against the depth, so prefetches in flight never delay its start. */
  hasRoom(drive: number, isDemand: boolean): boolean {
    const { depth, reading, demands } = this.memory;
    if (isDemand) return demands[drive] < depth[drive];
    return reading[drive] < Math.min(depth[drive], Math.max(1, this.readers - RESERVED_READERS));
  }

  /**
   * Whether a drive would finish one more piece before the other drives in `mask` finish theirs and the `waiting`
   * pieces. So each takes a share in proportion to its speed, and a slow one never holds up the end of a layer.
   */
  keepsUp(drive: number, mask: number, waiting: number, now: number): boolean {
    const { reading, since } = this.memory;
    const pieceTime = this.pieceTime(drive);
    let [pieces, rate, isFastest] = [waiting, 0, true];
    for (let other = 0; other < this.count; other++) {
      if (other === drive || !((mask >> other) & 1)) continue;
      pieces += reading[other];
      rate += 1 / (this.pieceTime(other) || pieceTime);
      isFastest &&= pieceTime <= (this.pieceTime(other) || pieceTime);
    }
    if (isFastest || (reading[drive] === 0 && now - since[drive] > RETRY_AFTER_PIECES * pieceTime)) return true;
    return (reading[drive] + 1) * pieceTime <= pieces / rate;
  }

  began(drive: number, isDemand: boolean, now: number): void {
    this.accrueBusyTime(drive, now);
    this.memory.reading[drive]++;
    this.memory.demands[drive] += Number(isDemand);
  }

  ended(drive: number, wasDemand: boolean, bytes: number, now: number): void {
    const { memory } = this;
    this.accrueBusyTime(drive, now);
    memory.reading[drive]--;
    memory.demands[drive] -= Number(wasDemand);
    memory.bytes[drive] += bytes;
    memory.recentBusy[drive] *= DECAY;
    memory.recentPieces[drive] = (memory.recentPieces[drive] + 1) * DECAY;
  }

  /** Milliseconds for a piece, or 0 before the first. */
  private pieceTime(drive: number): number {
    const { recentBusy, recentPieces } = this.memory;
    return recentPieces[drive] > 0 ? recentBusy[drive] / recentPieces[drive] : 0;
  }

  private accrueBusyTime(drive: number, now: number): void {
    const { reading, since, busy, recentBusy } = this.memory;
    const spent = reading[drive] > 0 ? Math.max(0, now - since[drive]) : 0;
    busy[drive] += spent;
    recentBusy[drive] += spent;
    since[drive] = now;
  }
}
