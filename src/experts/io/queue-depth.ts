// Tunes one drive's queue depth, by hill climbing, to the fewest reads in flight that saturate it. More would only make
// records arrive together and late, and put more of a wrong prefetch in the way of a demand read.

const DEPTHS = [2, 3, 4, 6, 8];
export const MAX_QUEUE_DEPTH = DEPTHS[DEPTHS.length - 1];
/** Throughput is measured over windows of this much of the drive's busy time. */
const WINDOW_MILLISECONDS = 60;
/** Every so many windows try the next depth, up and down in turn. */
const TRIAL_EVERY = 4;
/** A depth is preferred to the next deeper one if it gives this share of its throughput. */
const TOLERANCE = 0.97;

export class QueueDepthTuner {
  private step = 2;
  /** While a window tries a neighbour, 1 or -1. */
  private trial = 0;
  private lastTrial = -1;
  private untilTrial = 1;
  private settledRate = 0;
  /** For each step, what the one above gains, averaged over trials since one window is noisy. */
  private readonly gains = DEPTHS.map(() => 1 / TOLERANCE);
  private busy = 0;
  private bytes = 0;

  get depth(): number {
    return DEPTHS[this.step + this.trial];
  }

  /** Takes the drive's busy milliseconds and the bytes that it has read, both since the start. */
  observe(busy: number, bytes: number): void {
    if (busy - this.busy < WINDOW_MILLISECONDS || bytes === this.bytes) return;
    const rate = (bytes - this.bytes) / (busy - this.busy);
    [this.busy, this.bytes] = [busy, bytes];
    if (this.trial !== 0) {
      this.finishTrial((rate / this.settledRate) ** this.trial);
      return;
    }
    this.settledRate = rate;
    if (--this.untilTrial > 0) return;
    this.trial = DEPTHS[this.step - this.lastTrial] ? -this.lastTrial : this.lastTrial;
    this.lastTrial = this.trial;
  }

  /** `gain` is the throughput of the deeper of the two depths over that of the shallower. */
  private finishTrial(gain: number): void {
    const lower = Math.min(this.step, this.step + this.trial);
    this.gains[lower] += (Math.min(gain, 1.5) - this.gains[lower]) / 4;
    this.step = lower + Number(this.gains[lower] > 1 / TOLERANCE);
    this.trial = 0;
    this.untilTrial = TRIAL_EVERY - 1;
  }
}
