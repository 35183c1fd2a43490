// Notices when the machine runs short of memory. Once it pages, a large cache is far slower than a small one.

import { machineRam, type Ram } from "../native/os/machine.ts";
import { MIB } from "../util/units.ts";

const CHECK_EVERY_MILLISECONDS = 1000;
/** The system swaps a few cold pages out at any time. */
const HARMLESS_SWAP = 128 * MIB;

/** The system takes a while to notice that it has been given memory back. */
const SYSTEM_LAG_MILLISECONDS = 5000;
const CALM_MILLISECONDS = 60_000;

/** The sign of memory pressure, or after a minute without any, the bytes that the expert cache may grow by. */
export type Pressure = { trouble: string } | { room: number };

export class PressureWatch {
  private due = 0;
  private calmAt = Number.POSITIVE_INFINITY;
  private swapped: number | undefined;

  constructor(private readonly measure: () => Ram = machineRam) {}

  /** It looks at most once a second, and does not count the same swapping twice. */
  check(now: number = performance.now()): Pressure | undefined {
    if (now < this.due) return undefined;
    this.due = now + CHECK_EVERY_MILLISECONDS;
    const { usable, available, resident, swapped, isPressed } = this.measure();
    const free = available - resident;
    this.swapped = Math.min(this.swapped ?? swapped, swapped);
    const paging = swapped - this.swapped > HARMLESS_SWAP;
    const isShort = free < usable / 100 || isPressed === true;
    if (!paging && !isShort && now < this.calmAt) return undefined;
    this.calmAt = now + CALM_MILLISECONDS;
    this.swapped = swapped;
    if (paging) return { trouble: "the machine is paging" };
    if (isPressed) this.due = now + SYSTEM_LAG_MILLISECONDS;
    return isShort ? { trouble: "the machine is almost out of memory" } : { room: Math.max(0, free - usable / 8) / 2 };
  }
}
