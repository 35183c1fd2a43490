// The queue that the engine and the readers share. Readers take one piece at a time, of the most urgent job that their
// drive has, so a record comes from several at once and a job can be overtaken or withdrawn between two pieces.

import type { Finding } from "../container/trunk-reader.ts";
import type { Arena } from "../native/memory.ts";
import { Mutex } from "../util/concurrency/mutex.ts";
import { sharedClock } from "../util/workers.ts";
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
const [PENDING, READY, HUNG] = (["pending", "ready", "hung"] as const).map((outcome) => OUTCOMES.indexOf(outcome));

/** Reads go in this order, and first come first served within each. `ahead` is a layer of the trunk, before its turn. */
const URGENCIES = ["demand", "ahead", "guess", "warm"] as const;
export type Urgency = (typeof URGENCIES)[number];
const DEMAND = 0;

export interface JobShape {
  /** For a slot: the expert it is to hold, as bank * experts + expert. */
  key: number;
  pieces: number;
  /** How many of the first pieces are of use without the rest. */
  front: number;
  /** A bit for each drive that has it. */
  holders: number;
}

const JOB_FIELDS = [
  ...(["key", "pieces", "front", "holders", "status"] as const),
  "urgency", // NONE while it is withdrawn
  "attempt", // a number that no other try at any job has
  "usable", // the attempt whose front has come, or 0
  "only", // the drive that is to read all of this attempt, or NONE for any
  "tried", // a bit for each drive that has had such an attempt
  "sources", // a bit for each drive that has had a piece of this attempt
  "suspects", // the same for the first attempt
  "homeFault", // what was wrong with the container's copy
  ...(["begun", "out", "frontLeft", "crc", "filled", "fault"] as const),
] as const;
const READER_FIELDS = ["job", "piece", "isDemand", "isReading", "reads", "isOrphan"] as const;

// Indices into `signals`. Each drive has one more, on which its readers wait.
const [NEWS, STOPPED, ATTEMPTS, UNFINISHED, DRIVE_SIGNALS] = [0, 1, 2, 3, 4];

export interface QueueMemory {
  lock: Int32Array;
  signals: Int32Array;
  /** For each urgency, the pieces that have not begun. */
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
      waiting: ints(URGENCIES.length),
      lists: JobLists.create(ints, jobs, URGENCIES.length),
      drives: Drives.create((count) => arena.allocate(8 * count).doubles(), drives),
      jobs: table(JOB_FIELDS, jobs),
      readers: table(READER_FIELDS, drives * readersPerDrive),
    };
    memory.jobs.urgency.fill(NONE);
    return memory;
  }

  // The engine's side.

  /** Starts a job afresh. No reader may have a piece of it. */
  post(job: number, urgency: Urgency, { key, pieces, front, holders }: JobShape): void {
    {
      using _ = this.mutex.lock();
      const { jobs } = this;
      this.setUrgency(job, NONE);
      [jobs.key[job], jobs.pieces[job], jobs.front[job], jobs.holders[job]] = [key, pieces, front, holders];
      jobs.tried[job] = jobs.suspects[job] = jobs.homeFault[job] = 0;
      Atomics.store(jobs.status, job, PENDING);
      this.restart(job, NONE);
      this.setUrgency(job, URGENCIES.indexOf(urgency));
    }
    this.wakeReaders();
  }

  /** Has a pending job go on at this urgency, from where it stands. */
  resume(job: number, urgency: Urgency): void {
    {
      using _ = this.mutex.lock();
      if (this.jobs.status[job] === PENDING) this.setUrgency(job, URGENCIES.indexOf(urgency));
    }
    this.wakeReaders();
  }

  /** Begins no more pieces of a job. Gives whether the readers have left its memory alone, as they then will. */
  withdraw(job: number): boolean {
    if (Atomics.load(this.jobs.status, job) !== PENDING) return true;
    using _ = this.mutex.lock();
    this.setUrgency(job, NONE);
    return this.jobs.out[job] === 0;
  }

  outcome(job: number): Outcome {
    return OUTCOMES[Atomics.load(this.jobs.status, job)];
  }

  shareBegun(job: number): number {
    return Atomics.load(this.jobs.begun, job) / this.jobs.pieces[job];
  }

  /** Zero until the job's front has come. Then a number that changes if the front turns out bad and is read again. */
  usable(job: number): number {
    return Atomics.load(this.jobs.usable, job);
  }

  /** Jobs that are pending and not withdrawn. */
  get unfinished(): number {
    return Atomics.load(this.memory.signals, UNFINISHED);
  }

  get demandsWaiting(): number {
    return Atomics.load(this.memory.waiting, DEMAND);
  }

  /** Blocks until the count of fronts and ends differs from `seen`, or the time is up. Gives the count. */
  awaitNews(seen: number, milliseconds: number): number {
    Atomics.wait(this.memory.signals, NEWS, seen, milliseconds);
    return Atomics.load(this.memory.signals, NEWS);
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
    const { tried, only, suspects, homeFault } = this.jobs;
    // If it shared a bad attempt with one mirror, whose own copy is good, it has had no attempt by itself.
    const isLeftToBlame = tried[job] === 0 && only[job] > HOME && suspects[job] === 1 << only[job];
    return homeFault[job] && (tried[job] & (1 << HOME) || isLeftToBlame)
      ? (OUTCOMES[homeFault[job]] as Fault)
      : undefined;
  }

  /** For a job that is ready, and has turned out bad. It is demanded again, unless every drive has had its try. */
  reject(job: number, fault: Fault): void {
    {
      using _ = this.mutex.lock();
      Atomics.store(this.jobs.status, job, PENDING);
      this.setUrgency(job, DEMAND);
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
        else this.jobs.out[readers.job[reader]]--;
      }
      // An attempt that was to be this drive's alone may not have begun.
      for (const [job, only] of this.jobs.only.entries())
        if (only === drive && this.jobs.status[job] === PENDING && this.jobs.out[job] === 0) this.fail(job, HUNG);
    }
    this.wakeReaders();
  }

  stop(): void {
    Atomics.store(this.memory.signals, STOPPED, 1);
    for (let drive = 0; drive < this.drives.count; drive++) this.signal(DRIVE_SIGNALS + drive);
  }

  // A reader's side: claim, land, report, and for the last piece of a job, conclude.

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
      const urgency = jobs.urgency[job];
      readers.job[reader] = job;
      readers.piece[reader] = jobs.begun[job]++;
      readers.isDemand[reader] = Number(urgency === DEMAND);
      readers.isReading[reader] = 1;
      readers.reads[reader]++;
      jobs.out[job]++;
      jobs.sources[job] |= 1 << drive;
      waiting[urgency]--;
      if (jobs.begun[job] === jobs.pieces[job]) lists.remove(job);
      this.drives.began(drive, urgency === DEMAND, this.now());
    }
    this.wakeReaders();
    return true;
  }

  /** The drive is through with a piece, and another reader may use it. False if the piece has been taken away. */
  land(reader: number, bytes: number, isTensor: boolean): boolean {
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

  /** If the piece was the job's last, gives what they all showed, for `conclude`. */
  report(reader: number, finding: Finding<Fault>): Finding<Fault> | undefined {
    const { jobs } = this;
    const job = this.memory.readers.job[reader];
    {
      using _ = this.mutex.lock();
      const bringsFront = this.collect(job, this.memory.readers.piece[reader], finding);
      if (this.isOver(job)) {
        const fault = jobs.fault[job] ? (OUTCOMES[jobs.fault[job]] as Fault) : undefined;
        return { crc: jobs.crc[job], filled: jobs.filled[job], fault };
      }
      jobs.out[job]--;
      if (bringsFront) Atomics.store(jobs.usable, job, jobs.attempt[job]);
      if (jobs.urgency[job] === NONE ? jobs.out[job] > 0 : !bringsFront || jobs.urgency[job] !== DEMAND)
        return undefined;
    }
    this.signal(NEWS);
    return undefined;
  }

  conclude(job: number, fault: Fault | undefined): void {
    {
      using _ = this.mutex.lock();
      if (fault) this.fail(job, OUTCOMES.indexOf(fault));
      else this.end(job, READY);
    }
    this.signal(NEWS);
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
    for (let urgency = 0; urgency < URGENCIES.length && drives.hasRoom(drive, urgency === DEMAND); urgency++) {
      for (let job = lists.first(urgency); job !== NONE; job = lists.next(job)) {
        const able = jobs.only[job] === NONE ? jobs.holders[job] & working : 1 << jobs.only[job];
        if ((able >> drive) & 1 && drives.keepsUp(drive, able, waiting[urgency], this.now())) return job;
      }
    }
    return NONE;
  }

  /** Adds a piece's finding to its job's, and gives whether it completes the front. A fault ends the attempt. */
  private collect(job: number, piece: number, { crc, filled, fault }: Finding<Fault>): boolean {
    const { jobs } = this;
    jobs.crc[job] ^= crc;
    jobs.filled[job] |= filled;
    if (fault) {
      jobs.fault[job] ||= OUTCOMES.indexOf(fault);
      this.unlist(job);
      jobs.begun[job] = jobs.pieces[job];
    }
    return !jobs.fault[job] && piece < jobs.front[job] && --jobs.frontLeft[job] === 0;
  }

  /** Whether the one piece that is still out is the attempt's last. */
  private isOver(job: number): boolean {
    return this.jobs.out[job] === 1 && this.jobs.begun[job] === this.jobs.pieces[job];
  }

  /**
   * After a bad attempt each drive that has the job gets one by itself, which shows whose copy is bad: the mirrors that
   * took part, the container, and then any other mirror that still answers.
   */
  private fail(job: number, fault: number): void {
    const { jobs } = this;
    const { failed } = this.memory.drives;
    const only = jobs.only[job];
    if (only === NONE) jobs.suspects[job] = jobs.sources[job] & ~(1 << HOME);
    else jobs.tried[job] |= 1 << only;
    if (only === HOME || (only === NONE && jobs.sources[job] & (1 << HOME))) jobs.homeFault[job] = fault;
    else if (only !== NONE) failed[only] ||= fault;
    let left = jobs.holders[job] & ~jobs.tried[job];
    for (let drive = 0; drive < failed.length; drive++) if (failed[drive] === HUNG) left &= ~(1 << drive);
    const next = left & jobs.suspects[job] || left;
    if (next === 0) {
      this.end(job, jobs.homeFault[job]);
      return;
    }
    const urgency = jobs.urgency[job];
    this.setUrgency(job, NONE);
    this.restart(job, 31 - Math.clz32(next & -next));
    this.setUrgency(job, urgency, true);
  }

  private end(job: number, outcome: number): void {
    const { jobs } = this;
    jobs.out[job] = 0;
    Atomics.store(jobs.usable, job, outcome === READY ? jobs.attempt[job] : 0);
    this.setUrgency(job, NONE);
    Atomics.store(jobs.status, job, outcome);
  }

  private restart(job: number, only: number): void {
    const { jobs } = this;
    const { signals } = this.memory;
    signals[ATTEMPTS] = (signals[ATTEMPTS] % (2 ** 31 - 1)) + 1;
    jobs.attempt[job] = signals[ATTEMPTS];
    Atomics.store(jobs.usable, job, 0);
    jobs.only[job] = only;
    jobs.frontLeft[job] = jobs.front[job];
    jobs.begun[job] = jobs.out[job] = jobs.crc[job] = jobs.filled[job] = jobs.fault[job] = jobs.sources[job] = 0;
  }

  private setUrgency(job: number, urgency: number, goesFirst: boolean = false): void {
    const { jobs } = this;
    const left = jobs.pieces[job] - jobs.begun[job];
    this.unlist(job);
    Atomics.add(this.memory.signals, UNFINISHED, Number(urgency !== NONE) - Number(jobs.urgency[job] !== NONE));
    jobs.urgency[job] = urgency;
    if (urgency === NONE || left === 0) return;
    this.lists.add(job, urgency, goesFirst || jobs.begun[job] > 0);
    this.memory.waiting[urgency] += left;
  }

  private unlist(job: number): void {
    const { jobs, lists } = this;
    if (!lists.has(job)) return;
    lists.remove(job);
    this.memory.waiting[jobs.urgency[job]] -= jobs.pieces[job] - jobs.begun[job];
  }

  /** One for each drive that could take a piece. Whoever takes one wakes the next. */
  private wakeReaders(): void {
    const { waiting } = this.memory;
    const urgency = waiting.findIndex((pieces) => pieces > 0);
    for (let drive = 0; drive < this.drives.count && urgency >= 0; drive++)
      if (this.drives.hasRoom(drive, urgency === DEMAND)) this.signal(DRIVE_SIGNALS + drive, 1);
  }

  private signal(word: number, sleepers?: number): void {
    Atomics.add(this.memory.signals, word, 1);
    Atomics.notify(this.memory.signals, word, sleepers);
  }
}
