// The one place that forces a garbage collection. Bun counts shared memory as part of the heap of every thread that sees
// it, so by itself it lets garbage grow in proportion to the model, and past the budget.

/** Returns a function to call after each piece of work. It collects this thread's garbage once the amounts reach `interval`. */
export function collector(interval: number): (amount?: number) => void {
  let total = 0;
  return (amount = 1) => {
    total += amount;
    if (total < interval) return;
    total = 0;
    Bun.gc(true);
  };
}
