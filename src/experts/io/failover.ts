// What happens after a bad read: which drive is tried next, and which one is blamed.
//
// A job's pieces may come from several drives, so one bad read does not show whose copy is bad. Each drive that has the
// job therefore gets one try by itself: first the mirrors that took part, then the model's own drive, then the rest.

import { FAULTS, type Fault } from "../../tensors/faults.ts";
import type { Notify } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import { type Drive, HOME } from "./drives.ts";
import type { ReadQueue } from "./read-queue.ts";

/** The most damaged experts that the user is told of. */
const MAX_DAMAGE_NOTICES = 8;

export class Failover {
  /** For each job that is being read again: the drives yet to try, and what seems wrong with the model's own copy. */
  readonly retries = new Map<number, { drives: number[]; homeFault?: Fault }>();
  private readonly damage = new Set<string>();
  private readonly reported = new Set<string>();

  constructor(
    private readonly queue: ReadQueue,
    private readonly drives: Drive[],
  ) {}

  /** Takes a job that turned out bad. Returns the drive to try next, or if there is none, the fault to report. */
  next(job: number, fault: Fault): number | Fault {
    const { queue } = this;
    const among = (mask: number): number[] => range(this.drives.length).filter((drive) => (mask >> drive) & 1);
    const sources = among(queue.jobs.sources[job]);
    if (sources.length === 1 && sources[0] !== HOME) queue.drop(sources[0], fault);
    const isSuspect = (drive: number): boolean => sources.includes(drive) && drive !== HOME && !queue.failureOf(drive);
    const retry = this.retries.getOrInsertComputed(job, () => ({
      drives: [...new Set([...sources.filter(isSuspect), ...among(queue.jobs.holders[job])])],
    }));
    // If it shared the read with one mirror whose copy then proves good, the model's own drive is to blame.
    if (sources[0] === HOME && sources.length <= 2) retry.homeFault = fault;
    return retry.drives.shift() ?? retry.homeFault ?? fault;
  }

  /** Takes a job that is good at last. `name` says what it holds. */
  succeeded(job: number, name: string): void {
    const fault = this.retries.get(job)?.homeFault;
    if (fault && this.queue.jobs.sources[job] !== 1 << HOME && this.damage.size < MAX_DAMAGE_NOTICES)
      this.damage.add(`${name} ${FAULTS[fault]}, so a mirror's copy is used: run waste verify`);
  }

  /** Tells of each mirror that has been dropped, and of the experts that a mirror has stood in for, once each. */
  report(notify: Notify): void {
    const once = (subject: string, notice: string): void => {
      if (!this.reported.has(subject)) notify(notice);
      this.reported.add(subject);
    };
    for (const [drive, { folder }] of this.drives.entries()) {
      const fault = this.queue.failureOf(drive);
      if (fault) once(folder, `dropping the mirror ${folder}: a record in it ${FAULTS[fault]}`);
    }
    for (const notice of this.damage) once(notice, notice);
  }
}
