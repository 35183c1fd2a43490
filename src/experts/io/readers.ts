// The engine's side of the reader threads: it posts their jobs, tunes each drive's queue depth, and drops mirrors that
// hang.

import path from "node:path";
import { checkRecord, coveredBy, type RecordLayout } from "../../container/record.ts";
import { type ChecksumTable, hasChanged, newChecksumTable } from "../../container/record-checks.ts";
import { Arena, type Block } from "../../native/memory.ts";
import { FAULTS } from "../../tensors/faults.ts";
import { PIECE_BYTES, tensorPieces } from "../../tensors/tensor-reader.ts";
import type { Notify } from "../../util/errors.ts";
import { MIB, PAGE, range, sum } from "../../util/units.ts";
import { type Helper, sharedClock, startHelper } from "../../util/workers.ts";
import { MAX_QUEUE_DEPTH, QueueDepthTuner } from "./queue-depth.ts";
import { type Priority, ReadQueue } from "./read-queue.ts";
import { type BankFile, HOME, type ReadWork, type RecordPieces, recordPieces } from "./read-work.ts";
import type { ReaderSetup } from "./reader.ts";

/** A mirror is dropped once the engine has waited this long during one of its reads. */
export const HUNG_MILLISECONDS = 3000;
const WAIT_MILLISECONDS = 20;
const MAX_NOTICES = 8;

/** Threads for each drive. A model that is read in the time that they take to start has few. */
export const readersFor = (modelBytes: number): number => (modelBytes < 64 * MIB ? 3 : MAX_QUEUE_DEPTH);

export interface Checking {
  layout: RecordLayout;
  verify: boolean;
  crc(bytes: Block): number;
}

export class Readers {
  readonly queue: ReadQueue;
  /** The job of slot 0. */
  readonly firstSlot: number;
  /** Separate from the model's arena, since a reader that hangs outlives that one. */
  private readonly arena: Arena;
  private readonly checksums: ChecksumTable;
  private helpers: Helper[] = [];
  private readonly pieces: RecordPieces;
  private readonly tuners: QueueDepthTuner[];
  /** For each bank, a bit for each drive that has it. */
  private readonly holders: number[];
  /** For each reader, the read that it was last seen in, and how long the engine has waited since. */
  private readonly watched: { read: number; waited: number }[];
  private seen = 0;
  private readonly dropped = new Set<number>();
  /** Notices about damaged records. The first `told` have been reported. */
  private readonly notices = new Set<string>();
  private told = 0;

  constructor(
    private readonly work: ReadWork,
    private readonly now: () => number = sharedClock,
  ) {
    const { drives, readersPerDrive, tensors, slabs, layout } = work;
    const slots = sum(slabs.map((slab) => slab.length / layout.bytes));
    this.firstSlot = tensors.length;
    this.arena = new Arena((drives.length * readersPerDrive + 1) * PIECE_BYTES);
    this.queue = new ReadQueue(
      ReadQueue.create(this.arena, this.firstSlot + slots, drives.length, readersPerDrive),
      now,
    );
    this.pieces = recordPieces(layout);
    this.checksums = newChecksumTable(drives[HOME].banks as BankFile[], work.expertsPerBank, layout);
    this.tuners = drives.map(() => new QueueDepthTuner());
    this.holders = drives[HOME].banks.map((_, bank) => sum(drives.map(({ banks }, i) => (banks[bank] ? 1 << i : 0))));
    this.watched = range(drives.length * readersPerDrive).map(() => ({ read: 0, waited: 0 }));
    this.tune();
  }

  /** What each reader needs. */
  setups(): ReaderSetup[] {
    const aligned = (bytes: number): Uint8Array => this.arena.allocate(bytes, PAGE).bytes;
    const firstChecksums = new Int32Array(new SharedArrayBuffer(8 * this.work.tensors.length));
    const shared = { ...this.work, queue: this.queue.memory, checksums: this.checksums, firstChecksums };
    return this.watched.map((_, reader) => ({ ...shared, reader, spare: aligned(PIECE_BYTES), page: aligned(PAGE) }));
  }

  async start(): Promise<void> {
    this.helpers = this.setups().map((setup) => startHelper("reader", setup));
    await Promise.all(this.helpers.map((helper) => helper.ready));
  }

  postTensor(job: number, priority: Priority): void {
    const pieces = tensorPieces(this.work.tensors[job]).length;
    this.queue.post(job, priority, { key: 0, pieces, leadingPieces: pieces, holders: 1 << HOME });
  }

  postRecord(slot: number, key: number, priority: Priority): void {
    const { spans, leadingPieces } = this.pieces;
    const holders = this.holders[Math.floor(key / this.work.expertsPerBank)];
    this.tune();
    this.queue.post(this.firstSlot + slot, priority, { key, pieces: spans.length, leadingPieces, holders });
  }

  /** Blocks until a job or its leading pieces have arrived since the last call, or for a short while. */
  wait(): void {
    for (const helper of this.helpers) helper.assertAlive();
    const started = this.now();
    this.seen = this.queue.awaitProgress(this.seen, WAIT_MILLISECONDS);
    // A process that was suspended has not waited.
    this.watchMirrors(Math.min(this.now() - started, 2 * WAIT_MILLISECONDS));
    this.tune();
  }

  /** Bytes of records, for each drive. */
  bytesRead(): number[] {
    return [...this.queue.drives.memory.recordBytes];
  }

  /** Verifies a record that has been read. A bad one is queued again, or fails if no drive has a good copy. */
  check(slot: number, key: number, record: Block, { layout, crc, verify }: Checking): boolean {
    const { queue } = this;
    const { expertsPerBank } = this.work;
    const job = this.firstSlot + slot;
    const { layer, codebookBase } = this.bankOf(key);
    // Only the checksum shows that all of a record belongs with its header, if it may have come from two conversions.
    const isInDoubt = (): boolean =>
      queue.usedMirror(job) || hasChanged(this.checksums, Math.floor(key / expertsPerBank));
    const checksum = (verify || isInDoubt()) && crc(coveredBy(record, layout));
    const fault = checkRecord(record.bytes, layout, { layer, expert: key % expertsPerBank, codebookBase }, checksum);
    if (fault) queue.reject(job, fault);
    const passedOver = !fault && queue.homeFault(job);
    if (passedOver && this.notices.size < MAX_NOTICES)
      this.notices.add(`${this.describe(key)} ${FAULTS[passedOver]}, so a mirror's copy is used: run waste verify`);
    return !fault;
  }

  /** "expert 5 of layer 1 (experts-L1.bin)" */
  describe(key: number): string {
    const bank = this.bankOf(key);
    return `expert ${key % this.work.expertsPerBank} of layer ${bank.layer} (${path.basename(bank.path)})`;
  }

  /** Tells of each mirror that has failed, and of the first records that a mirror has stood in for, once each. */
  reportFailures(notify: Notify): void {
    for (const [drive, { folder }] of this.work.drives.entries()) {
      const fault = this.queue.failureOf(drive);
      if (!fault || this.dropped.has(drive)) continue;
      this.dropped.add(drive);
      notify(`dropping the mirror ${folder}: a record in it ${FAULTS[fault]}`);
    }
    for (const notice of [...this.notices].slice(this.told)) notify(notice);
    this.told = this.notices.size;
  }

  /** Afterwards no reader writes to the model's memory. */
  async close(): Promise<void> {
    const { queue, helpers } = this;
    queue.stop();
    for (let drive = HOME + 1; drive < queue.drives.count; drive++) queue.dropHung(drive);
    const isStuck = (reader: number): boolean => queue.memory.readers.isOrphan[reader] === 1;
    await Promise.all(helpers.map((helper, reader) => (isStuck(reader) ? helper.abandon() : helper.done)));
  }

  private bankOf(key: number): BankFile {
    return this.work.drives[HOME].banks[Math.floor(key / this.work.expertsPerBank)] as BankFile;
  }

  private tune(): void {
    const { busy, bytes, depth } = this.queue.drives.memory;
    for (let drive = 0; drive < depth.length; drive++) {
      this.tuners[drive].observe(busy[drive], bytes[drive]);
      depth[drive] = this.tuners[drive].depth;
    }
  }

  private watchMirrors(waited: number): void {
    const { isReading, reads } = this.queue.memory.readers;
    for (let reader = this.work.readersPerDrive; reader < reads.length; reader++) {
      const watch = this.watched[reader];
      watch.waited = isReading[reader] && watch.read === reads[reader] ? watch.waited + waited : 0;
      watch.read = reads[reader];
      if (watch.waited > HUNG_MILLISECONDS) this.queue.dropHung(this.queue.driveOf(reader));
    }
  }
}
