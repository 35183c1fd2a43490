// Records every job's tasks one by one, so that their times can be replayed on more cores than the machine has.

import type { KernelName } from "../build/link.ts";
import type { Phase } from "./phases.ts";

/** Times are in milliseconds. */
export interface LoggedJob {
  kernel: KernelName;
  phase: Phase;
  /** The main thread's own work since it queued the previous job, apart from waiting for the disk. */
  serial: number;
  /** Its waits in that time: for how many of the log's first jobs, and the part of `serial` that came afterwards. */
  waits: { jobs: number; after: number }[];
  tasks: number[];
}

export class TaskLog {
  /** The jobs of all captures so far. */
  launched = 0;
  private jobs: LoggedJob[] = [];
  private isDry = false;
  private idleSince = 0;
  private waits: { jobs: number; at: number }[] = [];

  /** Jobs are cut into tasks as for this many threads. */
  constructor(readonly threads: number) {}

  /** Returns the jobs that `work` launches. A dry run skips all kernels but checksums, to warm up the code between them. */
  capture(work: () => void, isDry: boolean): LoggedJob[] {
    this.jobs = [];
    this.isDry = isDry;
    this.waits = [];
    this.idleSince = performance.now();
    work();
    return this.jobs;
  }

  record(kernel: KernelName, phase: Phase, count: number, runTask: (task: number) => void): void {
    const isSkipped = this.isDry && kernel !== "crc";
    let last = performance.now();
    const job: LoggedJob = {
      kernel,
      phase,
      serial: last - this.idleSince,
      waits: this.waits.splice(0).map(({ jobs, at }) => ({ jobs, after: last - at })),
      tasks: [],
    };
    for (let task = 0; task < (isSkipped ? 0 : count); task++) {
      runTask(task);
      const now = performance.now();
      job.tasks.push(now - last);
      last = now;
    }
    this.jobs.push(job);
    this.launched++;
    this.idleSince = performance.now();
  }

  /** `count` is from the start of the first capture. */
  waitFor(count: number): void {
    this.waits.push({ jobs: count - this.launched + this.jobs.length, at: performance.now() });
  }

  /** Excludes time in which the main thread did no work. */
  skip(milliseconds: number): void {
    this.idleSince += milliseconds;
    for (const wait of this.waits) wait.at += milliseconds;
  }
}
