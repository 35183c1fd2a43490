// Decides how many of the pool's threads are active. A thread that is preempted in mid-task holds up the others for the
// scheduler's whole slice, so when another program takes a core, doing without one thread is faster than sharing.

/** The thread count is reconsidered each time that the pool has run jobs for this long. */
const WINDOW_MILLISECONDS = 150;
/** The tail of a job is a stall only if it is longer than this. */
const MIN_STALL_MILLISECONDS = 0.5;
/** A stall must also be longer than this many average tasks, which a core that is merely slow stays under. */
const MIN_STALL_TASKS = 5;
/** Windows to wait before a dropped thread is tried again. The wait doubles after each failed trial. */
const MIN_BACKOFF_WINDOWS = 4;
const MAX_BACKOFF_WINDOWS = 64;

/**
 * The time that a job lost to a preempted thread. `body` is the milliseconds until its last task began, and `tail` the
 * rest.
 */
export function stallMilliseconds(tasks: number, active: number, body: number, tail: number): number {
  const task = (body * active) / Math.max(1, tasks - active);
  return tasks > active && tail > Math.max(MIN_STALL_MILLISECONDS, MIN_STALL_TASKS * task) ? tail : 0;
}

export class AdaptiveThreadCount {
  active: number;
  private spent = 0;
  private stalled = 0;
  private backoff = MIN_BACKOFF_WINDOWS;
  /** Windows since the count last changed. */
  private windows = 0;
  /** Whether the last change added threads. */
  private isOnTrial = false;
  private wasContended = false;

  constructor(private readonly threads: number) {
    this.active = threads;
  }

  /** Records the milliseconds that some jobs took, and how many of them were stalls. */
  observe(spent: number, stalled: number): void {
    const { active } = this;
    this.spent += spent;
    this.stalled += stalled;
    if (this.spent < WINDOW_MILLISECONDS) return;
    const share = this.stalled / this.spent;
    this.spent = this.stalled = 0;
    this.windows++;
    // Stalls show about a third of what sharing a core costs: the rest is spinning, and caches gone cold.
    const isContended = share > Math.max(0.05, 0.2 / active) && active > 1;
    // Bun's compiler and collector take a core for a moment, where another program takes it for good.
    const isBurst = isContended && !this.wasContended && !this.isOnTrial;
    this.wasContended = isContended;
    if (isBurst) return;
    if (isContended) {
      this.backoff = this.isOnTrial ? Math.min(2 * this.backoff, MAX_BACKOFF_WINDOWS) : this.backoff;
      this.change(-Math.max(1, Math.floor((active * share) / 4)));
    } else if (this.windows >= this.backoff || (this.isOnTrial && this.windows >= 2)) {
      if (this.isOnTrial) this.backoff = MIN_BACKOFF_WINDOWS;
      this.change(Math.min(this.threads - active, Math.ceil(this.threads / 8)));
    }
  }

  private change(threads: number): void {
    this.active += threads;
    this.isOnTrial = threads > 0;
    this.windows = 0;
  }
}
