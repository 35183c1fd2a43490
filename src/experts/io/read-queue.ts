// The priority queue of disk reads, in memory that the engine and the reader threads share.
//
// A job reads one expert's record or one trunk tensor, in pieces. Each reader takes one piece at a time, of the job of
// highest priority that its drive has. So several readers load a record in parallel, and a job can be overtaken or
// withdrawn between two pieces. A job that fails starts again, as a new attempt.

import type { Arena } from "../../native/memory.ts";
import type { Finding } from "../../tensors/tensor-reader.ts";
import { Mutex } from "../../util/concurrency/mutex.ts";
import { sharedClock } from "../../util/workers.ts";
import { type DriveMemory, Drives } from "./drives.ts";
import { JobLists, type ListMemory, NONE } from "./job-lists.ts";
import { HOME } from "./read-work.ts";

/** A job's status is an index into this. */
const OUTCOMES = [
  "pending",
  "ready",
  "short",
  "io",
  "header",
  "format",
  "checksum",
  "index",
  "zeroed",
  "not finite",
  "foreign",
  "gone",
  "hung",
] as const;
export type Outcome = (typeof OUTCOMES)[number];
export type Fault = Exclude<Outcome, "pending" | "ready">;
const PENDING = OUTCOMES.indexOf("pending");
const READY = OUTCOMES.indexOf("ready");
const HUNG = OUTCOMES.indexOf("hung");

/**
 * From the highest priority down, and first come first served within each. A pass is waiting for a `demand`. `trunk` is
 * a streamed layer of the trunk before its turn, `prefetch` a predicted expert, and `warm` fills an unused slot.
 */
const PRIORITIES = ["demand", "trunk", "prefetch", "warm"] as const;
export type Priority = (typeof PRIORITIES)[number];
const DEMAND = 0;

export interface JobShape {
  /** For a slot: the expert it is to hold, as bank * experts + expert. */
  key: number;
  pieces: number;
  /** How many of the first pieces are usable without the rest. For an expert, they hold its gate and up matrices. */
  leadingPieces: number;
  /** A bit for each drive that has it. */
  holders: number;
}

const JOB_FIELDS = [
  ...(["key", "pieces", "leadingPieces", "holders", "status"] as const),
  "priority", // NONE while it is withdrawn
  "attempt", // a number that no other attempt at any job has
  "generation", // the attempt whose leading pieces have arrived, or 0
  "soleDrive", // the drive that is to read all of this attempt, or NONE for any
  "tried", // a bit for each drive that has had such an attempt
  "sources", // a bit for each drive that has had a piece of this attempt
  "suspects", // the same for the first attempt
  "homeFault", // what was wrong with the container's copy
  "begun", // the pieces of this attempt that readers have claimed
  "inFlight", // those among them that are not finished
  "leadingLeft", // the leading pieces that have not arrived
  ...(["crc", "filled", "fault"] as const), // the pieces' findings, combined
] as const;
const READER_FIELDS = ["job", "piece", "isDemand", "isReading", "reads", "isOrphan"] as const;

// Indices into `signals`. Each drive has one more, on which its readers wait.
/** Counts the events that the engine waits for. */
const PROGRESS = 0;
const STOPPED = 1;
const ATTEMPTS = 2;
const UNFINISHED = 3;
const DRIVE_SIGNALS = 4;

export interface QueueMemory {
  lock: Int32Array;
  signals: Int32Array;
  /** For each priority, the pieces that have not begun. */
  waiting: Int32Array;
  lists: ListMemory;
  drives: DriveMemory;
  jobs: Record<(typeof JOB_FIELDS)[number], Int32Array>;
  /** Those of one drive, then those of the next. */
  readers: Record<(typeof READER_FIELDS)[number], Int32Array>;
}

export class ReadQueue {
  readonly drives: Drives;
  private readonly mutex: Mutex;
  private readonly lists: JobLists;
  private readonly jobs: QueueMemory["jobs"];
  private readonly readersPerDrive: number;

  constructor(
    readonly memory: QueueMemory,
    private readonly now: () => number = sharedClock,
  ) {
    this.jobs = memory.jobs;
    this.readersPerDrive = memory.readers.job.length / memory.drives.depth.length;
    this.drives = new Drives(memory.drives, this.readersPerDrive);
    this.mutex = new Mutex(memory.lock);
    this.lists = new JobLists(memory.lists, memory.jobs.key.length);
  }

  static create(arena: Arena, jobs: number, drives: number, readersPerDrive: number): QueueMemory {
    const ints = (count: number): Int32Array => arena.allocate(4 * count).ints();
    const table = <Field extends string>(fields: readonly Field[], count: number) =>
      Object.fromEntries(fields.map((field) => [field, ints(count)])) as Record<Field, Int32Array>;
    const memory = {
      lock: ints(1),
      signals: ints(DRIVE_SIGNALS + drives),
      waiting: ints(PRIORITIES.length),
      lists: JobLists.create(ints, jobs, PRIORITIES.length),
      drives: Drives.create((count) => arena.allocate(8 * count).doubles(), drives),
      jobs: table(JOB_FIELDS, jobs),
      readers: table(READER_FIELDS, drives * readersPerDrive),
    };
    memory.jobs.priority.fill(NONE);
    return memory;
  }

  // The engine's side.

  /** Starts a job afresh. No reader may have a piece of it. */
  post(job: number, priority: Priority, { key, pieces, leadingPieces, holders }: JobShape): void {
    {
      using _ = this.mutex.lock();
      const { jobs } = this;
      this.setPriority(job, NONE);
      [jobs.key[job], jobs.pieces[job], jobs.leadingPieces[job], jobs.holders[job]] = [
        key,
        pieces,
        leadingPieces,
        holders,
      ];
      jobs.tried[job] = jobs.suspects[job] = jobs.homeFault[job] = 0;
      Atomics.store(jobs.status, job, PENDING);
      this.restart(job, NONE);
      this.setPriority(job, PRIORITIES.indexOf(priority));
    }
    this.wakeReaders();
  }

  /** Gives a pending job this priority, even if it was withdrawn. It keeps the pieces that it has read. */
  resume(job: number, priority: Priority): void {
    {
      using _ = this.mutex.lock();
      if (this.jobs.status[job] === PENDING) this.setPriority(job, PRIORITIES.indexOf(priority));
    }
    this.wakeReaders();
  }

  /** Begins no more pieces of a job. Returns true if none is in flight, so that the job's memory can be reused. */
  withdraw(job: number): boolean {
    if (Atomics.load(this.jobs.status, job) !== PENDING) return true;
    using _ = this.mutex.lock();
    this.setPriority(job, NONE);
    return this.jobs.inFlight[job] === 0;
  }

  outcome(job: number): Outcome {
    return OUTCOMES[Atomics.load(this.jobs.status, job)];
  }

  fractionStarted(job: number): number {
    return Atomics.load(this.jobs.begun, job) / this.jobs.pieces[job];
  }

  /**
   * Zero until the job's leading pieces have arrived. Then the attempt's number, which changes if they are read again.
   */
  generation(job: number): number {
    return Atomics.load(this.jobs.generation, job);
  }

  /** Jobs that are pending and not withdrawn. */
  get unfinished(): number {
    return Atomics.load(this.memory.signals, UNFINISHED);
  }

  get demandsWaiting(): number {
    return Atomics.load(this.memory.waiting, DEMAND);
  }

  /** Blocks until the progress counter differs from `seen`, or the time is up. Returns the counter. */
  awaitProgress(seen: number, milliseconds: number): number {
    Atomics.wait(this.memory.signals, PROGRESS, seen, milliseconds);
    return Atomics.load(this.memory.signals, PROGRESS);
  }

  /** Why a mirror is out of service, if it is. */
  failureOf(drive: number): Fault | undefined {
    const outcome = OUTCOMES[this.memory.drives.failed[drive]];
    return outcome === "pending" ? undefined : (outcome as Fault);
  }

  /** For a job that is ready: whether a mirror had a part in it. */
  usedMirror(job: number): boolean {
    return this.jobs.sources[job] !== 1 << HOME;
  }

  /** For a job that is ready: what was wrong with the container's copy, if that had to be passed over. */
  homeFault(job: number): Fault | undefined {
    const { tried, soleDrive, suspects, homeFault } = this.jobs;
    // If it shared a bad attempt with one mirror, whose own copy is good, it has had no attempt by itself.
    const isLeftToBlame = tried[job] === 0 && soleDrive[job] > HOME && suspects[job] === 1 << soleDrive[job];
    return homeFault[job] && (tried[job] & (1 << HOME) || isLeftToBlame)
      ? (OUTCOMES[homeFault[job]] as Fault)
      : undefined;
  }

  /** For a job that is ready, and has turned out bad. It is demanded again, unless every drive has had its try. */
  reject(job: number, fault: Fault): void {
    {
      using _ = this.mutex.lock();
      Atomics.store(this.jobs.status, job, PENDING);
      this.setPriority(job, DEMAND);
      this.fail(job, OUTCOMES.indexOf(fault));
    }
    this.wakeReaders();
  }

  /** Takes a mirror out of service for good, and has the jobs that it is reading start again on other drives. */
  dropHung(drive: number): void {
    {
      using _ = this.mutex.lock();
      const { readers, drives } = this.memory;
      drives.failed[drive] = HUNG;
      for (let reader = drive * this.readersPerDrive; reader < (drive + 1) * this.readersPerDrive; reader++) {
        if (!readers.isReading[reader]) continue;
        readers.isReading[reader] = 0;
        readers.isOrphan[reader] = 1;
        this.drives.ended(drive, readers.isDemand[reader] === 1, 0, this.now());
        this.collect(readers.job[reader], 0, { crc: 0, filled: 0, fault: "hung" });
        if (this.isOver(readers.job[reader])) this.fail(readers.job[reader], HUNG);
        else this.jobs.inFlight[readers.job[reader]]--;
      }
      // An attempt that was to be this drive's alone may not have begun.
      for (const [job, soleDrive] of this.jobs.soleDrive.entries())
        if (soleDrive === drive && this.jobs.status[job] === PENDING && this.jobs.inFlight[job] === 0)
          this.fail(job, HUNG);
    }
    this.wakeReaders();
  }

  stop(): void {
    Atomics.store(this.memory.signals, STOPPED, 1);
    for (let drive = 0; drive < this.drives.count; drive++) this.signal(DRIVE_SIGNALS + drive);
  }

  // A reader's side: `claim`, `endRead`, `report`, and for the last piece of a job, `conclude`.

  get isStopped(): boolean {
    return Atomics.load(this.memory.signals, STOPPED) !== 0;
  }

  /** Calls `serve` until the queue is stopped, and sleeps whenever that finds nothing to do. */
  serveUntilStopped(drive: number, serve: () => boolean): void {
    const { signals } = this.memory;
    for (;;) {
      const seen = Atomics.load(signals, DRIVE_SIGNALS + drive);
      if (this.isStopped) return;
      if (!serve()) Atomics.wait(signals, DRIVE_SIGNALS + drive, seen);
    }
  }

  /** Gives a reader its next piece, in `memory.readers`. False if there is none for now. */
  claim(reader: number): boolean {
    const drive = this.driveOf(reader);
    {
      using _ = this.mutex.lock();
      const { jobs, lists } = this;
      const { readers, waiting } = this.memory;
      const job = this.choose(drive);
      if (job === NONE) return false;
      const priority = jobs.priority[job];
      readers.job[reader] = job;
      readers.piece[reader] = jobs.begun[job]++;
      readers.isDemand[reader] = Number(priority === DEMAND);
      readers.isReading[reader] = 1;
      readers.reads[reader]++;
      jobs.inFlight[job]++;
      jobs.sources[job] |= 1 << drive;
      waiting[priority]--;
      if (jobs.begun[job] === jobs.pieces[job]) lists.remove(job);
      this.drives.began(drive, priority === DEMAND, this.now());
    }
    this.wakeReaders();
    return true;
  }

  /**
   * Records that the drive has finished a piece, so another reader may use it. False if `dropHung` took the piece away.
   */
  endRead(reader: number, bytes: number, isTensor: boolean): boolean {
    {
      using _ = this.mutex.lock();
      const { readers } = this.memory;
      if (!readers.isReading[reader]) return false;
      readers.isReading[reader] = 0;
      this.drives.ended(this.driveOf(reader), readers.isDemand[reader] === 1, bytes, this.now());
      if (!isTensor) this.drives.memory.recordBytes[this.driveOf(reader)] += bytes;
    }
    this.wakeReaders();
    return true;
  }

  /**
   * Records what a reader found in its piece. After the job's last piece, returns the combined findings, for
   * `conclude`.
   */
  report(reader: number, finding: Finding<Fault>): Finding<Fault> | undefined {
    const { jobs } = this;
    const job = this.memory.readers.job[reader];
    {
      using _ = this.mutex.lock();
      const completesLeading = this.collect(job, this.memory.readers.piece[reader], finding);
      if (this.isOver(job)) {
        const fault = jobs.fault[job] ? (OUTCOMES[jobs.fault[job]] as Fault) : undefined;
        return { crc: jobs.crc[job], filled: jobs.filled[job], fault };
      }
      jobs.inFlight[job]--;
      if (completesLeading) Atomics.store(jobs.generation, job, jobs.attempt[job]);
      if (jobs.priority[job] === NONE ? jobs.inFlight[job] > 0 : !completesLeading || jobs.priority[job] !== DEMAND)
        return undefined;
    }
    this.signal(PROGRESS);
    return undefined;
  }

  conclude(job: number, fault: Fault | undefined): void {
    {
      using _ = this.mutex.lock();
      if (fault) this.fail(job, OUTCOMES.indexOf(fault));
      else this.end(job, READY);
    }
    this.signal(PROGRESS);
    if (fault) this.wakeReaders();
  }

  driveOf(reader: number): number {
    return Math.floor(reader / this.readersPerDrive);
  }

  // The rest needs the lock, apart from the signals.

  private choose(drive: number): number {
    const { jobs, lists, drives } = this;
    const { waiting } = this.memory;
    let working = 0;
    for (let other = 0; other < drives.count; other++) if (!drives.memory.failed[other]) working |= 1 << other;
    for (let priority = 0; priority < PRIORITIES.length && drives.hasRoom(drive, priority === DEMAND); priority++) {
      for (let job = lists.first(priority); job !== NONE; job = lists.next(job)) {
        const able = jobs.soleDrive[job] === NONE ? jobs.holders[job] & working : 1 << jobs.soleDrive[job];
        if ((able >> drive) & 1 && drives.keepsUp(drive, able, waiting[priority], this.now())) return job;
      }
    }
    return NONE;
  }

  /**
   * Adds a piece's finding to its job's, and returns whether it was the last leading piece. A fault ends the attempt.
   */
  private collect(job: number, piece: number, { crc, filled, fault }: Finding<Fault>): boolean {
    const { jobs } = this;
    jobs.crc[job] ^= crc;
    jobs.filled[job] |= filled;
    if (fault) {
      jobs.fault[job] ||= OUTCOMES.indexOf(fault);
      this.unlist(job);
      jobs.begun[job] = jobs.pieces[job];
    }
    return !jobs.fault[job] && piece < jobs.leadingPieces[job] && --jobs.leadingLeft[job] === 0;
  }

  /** Whether the one piece that is still in flight is the attempt's last. */
  private isOver(job: number): boolean {
    return this.jobs.inFlight[job] === 1 && this.jobs.begun[job] === this.jobs.pieces[job];
  }

  /**
   * After a bad attempt each drive that has the job gets one by itself, which shows whose copy is bad: the mirrors that
   * took part, the container, and then any other mirror that still answers.
   */
  private fail(job: number, fault: number): void {
    const { jobs } = this;
    const { failed } = this.memory.drives;
    const soleDrive = jobs.soleDrive[job];
    if (soleDrive === NONE) jobs.suspects[job] = jobs.sources[job] & ~(1 << HOME);
    else jobs.tried[job] |= 1 << soleDrive;
    if (soleDrive === HOME || (soleDrive === NONE && jobs.sources[job] & (1 << HOME))) jobs.homeFault[job] = fault;
    else if (soleDrive !== NONE) failed[soleDrive] ||= fault;
    let left = jobs.holders[job] & ~jobs.tried[job];
    for (let drive = 0; drive < failed.length; drive++) if (failed[drive] === HUNG) left &= ~(1 << drive);
    const next = left & jobs.suspects[job] || left;
    if (next === 0) {
      this.end(job, jobs.homeFault[job]);
      return;
    }
    const priority = jobs.priority[job];
    this.setPriority(job, NONE);
    this.restart(job, 31 - Math.clz32(next & -next));
    this.setPriority(job, priority, true);
  }

  private end(job: number, outcome: number): void {
    const { jobs } = this;
    jobs.inFlight[job] = 0;
    Atomics.store(jobs.generation, job, outcome === READY ? jobs.attempt[job] : 0);
    this.setPriority(job, NONE);
    Atomics.store(jobs.status, job, outcome);
  }

  private restart(job: number, soleDrive: number): void {
    const { jobs } = this;
    const { signals } = this.memory;
    signals[ATTEMPTS] = (signals[ATTEMPTS] % (2 ** 31 - 1)) + 1;
    jobs.attempt[job] = signals[ATTEMPTS];
    Atomics.store(jobs.generation, job, 0);
    jobs.soleDrive[job] = soleDrive;
    jobs.leadingLeft[job] = jobs.leadingPieces[job];
    jobs.begun[job] = jobs.inFlight[job] = jobs.crc[job] = jobs.filled[job] = jobs.fault[job] = jobs.sources[job] = 0;
  }

  private setPriority(job: number, priority: number, goesFirst: boolean = false): void {
    const { jobs } = this;
    const left = jobs.pieces[job] - jobs.begun[job];
    this.unlist(job);
    Atomics.add(this.memory.signals, UNFINISHED, Number(priority !== NONE) - Number(jobs.priority[job] !== NONE));
    jobs.priority[job] = priority;
    if (priority === NONE || left === 0) return;
    this.lists.add(job, priority, goesFirst || jobs.begun[job] > 0);
    this.memory.waiting[priority] += left;
  }

  private unlist(job: number): void {
    const { jobs, lists } = this;
    if (!lists.has(job)) return;
    lists.remove(job);
    this.memory.waiting[jobs.priority[job]] -= jobs.pieces[job] - jobs.begun[job];
  }

  /** Wakes one reader of each drive that could take a piece. A reader that takes one wakes the next. */
  private wakeReaders(): void {
    const { waiting } = this.memory;
    const priority = waiting.findIndex((pieces) => pieces > 0);
    for (let drive = 0; drive < this.drives.count && priority >= 0; drive++)
      if (this.drives.hasRoom(drive, priority === DEMAND)) this.signal(DRIVE_SIGNALS + drive, 1);
  }

  private signal(word: number, sleepers?: number): void {
    Atomics.add(this.memory.signals, word, 1);
    Atomics.notify(this.memory.signals, word, sleepers);
  }
}
