// The one place that forces a garbage collection. Bun counts shared memory as part of the heap of every thread that sees
// it, so by itself it lets garbage grow in proportion to the model, and past the budget.

import { edenGC } from "bun:jsc";
import { MIB } from "../units.ts";

/** The interval for work on input. Each of its bytes leaves several of garbage. */
export const BYTES_PER_COLLECTION = 8 * MIB;

/** Collects all of this thread's garbage, for a caller that has just dropped something large. */
export function collectNow(): void {
  Bun.gc(true);
}

/**
 * Returns a function to call after each piece of work. It collects this thread's garbage once the amounts reach `interval`.
 * To collect only the "young" objects, which were made since the last collection, takes a tenth of the time.
 */
export function collector(interval: number, objects: "all" | "young" = "all"): (amount?: number) => void {
  let total = 0;
  return (amount = 1) => {
    total += amount;
    if (total < interval) return;
    total = 0;
    if (objects === "young") edenGC();
    else collectNow();
  };
}
