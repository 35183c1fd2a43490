// Notices when the machine runs short of memory. Once it pages, a large cache is far slower than a small one.

import { machineRam, type Ram } from "../native/machine.ts";
import { MIB } from "../units.ts";

const CHECK_EVERY_MILLISECONDS = 1000;
/** The system swaps a few cold pages out at any time. */
const HARMLESS_SWAP = 128 * MIB;

export class PressureWatch {
  private due = 0;
  private swapped: number | undefined;

  constructor(private readonly measure: () => Ram = machineRam) {}

  /** What is wrong, if anything is. It looks at most once a second, and does not count the same swapping twice. */
  check(now: number = performance.now()): string | undefined {
    if (now < this.due) return undefined;
    this.due = now + CHECK_EVERY_MILLISECONDS;
    const { usable, available, resident, swapped } = this.measure();
    this.swapped = Math.min(this.swapped ?? swapped, swapped);
    if (swapped - this.swapped > HARMLESS_SWAP) {
      this.swapped = swapped;
      return "the machine is paging";
    }
    return available - resident < usable / 100 ? "the machine is almost out of memory" : undefined;
  }
}
