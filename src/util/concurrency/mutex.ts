// A blocking lock between threads, in one word of shared memory. Async work on one thread uses a Semaphore instead.

const FREE = 0;
const HELD = 1;
/** The lock is held, and another thread may be asleep on it. */
const AWAITED = 2;
const SPINS = 200;

export class Mutex implements Disposable {
  constructor(private readonly word: Int32Array) {}

  /** Returns the mutex, so that `using` unlocks it. */
  lock(): this {
    const { word } = this;
    for (let spin = 0; spin < SPINS; spin++) {
      if (Atomics.compareExchange(word, 0, FREE, HELD) === FREE) return this;
      Atomics.pause();
    }
    while (Atomics.exchange(word, 0, AWAITED) !== FREE) Atomics.wait(word, 0, AWAITED);
    return this;
  }

  [Symbol.dispose](): void {
    if (Atomics.exchange(this.word, 0, FREE) === AWAITED) Atomics.notify(this.word, 0, 1);
  }
}
