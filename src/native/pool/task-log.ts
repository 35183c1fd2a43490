// Records every job's tasks one by one, so that their times can be replayed on more cores than the machine has.

import type { KernelName } from "../build/link.ts";
import type { Phase } from "./phases.ts";

/** Times are in milliseconds. */
export interface LoggedJob {
  kernel: KernelName;
  phase: Phase;
  /** The main thread's own work since it queued the previous job, apart from waiting for the disk. */
  serial: number;
  /** If the main thread waited for the previous job to end: the part of `serial` that came after the wait. */
  afterWait: number | undefined;
  tasks: number[];
}

export class TaskLog {
  private jobs: LoggedJob[] = [];
  private isDry = false;
  private idleSince = 0;
  private waitedAt: number | undefined;

  /** Jobs are cut into tasks as for this many threads. */
  constructor(readonly threads: number) {}

  /** Returns the jobs that `work` launches. A dry run skips all kernels but checksums, to warm up the code between them. */
  capture(work: () => void, isDry: boolean): LoggedJob[] {
    this.jobs = [];
    this.isDry = isDry;
    this.idleSince = this.waitedAt = performance.now();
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
      afterWait: this.waitedAt && last - this.waitedAt,
      tasks: [],
    };
    for (let task = 0; task < (isSkipped ? 0 : count); task++) {
      runTask(task);
      const now = performance.now();
      job.tasks.push(now - last);
      last = now;
    }
    this.jobs.push(job);
    this.idleSince = performance.now();
    this.waitedAt = undefined;
  }

  waitForJobs(): void {
    this.waitedAt ??= performance.now();
  }

  /** Excludes time in which the main thread did no work. */
  skip(milliseconds: number): void {
    this.idleSince += milliseconds;
    this.waitedAt &&= this.waitedAt + milliseconds;
  }
}
