// The one place that forces a garbage collection. Bun counts shared memory as part of the heap of every thread that sees
// it, so by itself it lets garbage grow in proportion to the model, and past the budget.

import { MIB } from "../units.ts";

/** The interval for work that is measured in the bytes that it has read. */
export const BYTES_PER_COLLECTION = 8 * MIB;

/** Gives a function to call after each piece of work. It collects this thread's garbage once the amounts reach `interval`. */
export function collector(interval: number): (amount?: number) => void {
  let total = 0;
  return (amount = 1) => {
    total += amount;
    if (total < interval) return;
    total = 0;
    Bun.gc(true);
  };
}
