// Starts the project's threads, from source or inside the compiled binary.

/** Paths below src/. The build lists each as an entry point. */
export const WORKERS = {
  pool: "native/pool/pool-worker",
  reader: "experts/reader-worker",
  mirror: "experts/mirrors/open-worker",
  engine: "engine/engine-worker",
  writer: "engine/state/writer-worker",
  image: "image/image-worker",
  document: "documents/document-worker",
  grammar: "chat/constraints/grammar-worker",
} as const;

const COMPILED = /^file:\/\/\/(\$bunfs|[A-Z]:\/(~|%7E)BUN)\//.test(import.meta.url);

const { timeOrigin } = performance;
/** In milliseconds, the same on every thread. */
export const sharedClock = (): number => timeOrigin + performance.now();

export type Thread = Worker & { ref(): void; unref(): void };

/** `onFailure` is called once if the thread throws or ends. Ending it with `terminate` counts too. */
export function startWorker(name: keyof typeof WORKERS, onFailure: (error: Error) => void): Thread {
  // A binary keeps the layout of src/, but this module is inlined into entry points in other folders.
  const url = COMPILED
    ? new URL(`./${WORKERS[name]}.js`, binaryRoot())
    : new URL(`../${WORKERS[name]}.ts`, import.meta.url);
  const worker = new Worker(url.href, { smol: true }) as Thread;
  const { promise, resolve } = Promise.withResolvers<string>();
  worker.onerror = ({ message }) => resolve(message);
  worker.addEventListener("close", () => resolve(ENDED));
  void promise.then((reason) => onFailure(failure(name, reason)));
  return worker;
}

const ENDED = "it ended without a word";
const failure = (name: string, reason: string): Error => new Error(`the ${name} thread failed: ${reason}`);

function binaryRoot(): string {
  return import.meta.url.replace(/\/root\/.*$/, "/root/");
}

export interface Helper {
  /** Settles when the thread has entered its loop, or has failed to. */
  ready: Promise<void>;
  /** Settles when it has left the loop, and so touches shared memory no more. */
  done: Promise<void>;
  /** Throws if it has died, even if this thread has been too busy to be told. */
  assertAlive(): void;
  /** For one that is stuck in a call: it no longer keeps the process alive. */
  abandon(): void;
}

/** Starts a thread that runs one blocking loop over shared memory. Its module calls `serveLoop`. */
export function startHelper(name: "pool" | "reader", setup: unknown): Helper {
  const ready = Promise.withResolvers<void>();
  const done = Promise.withResolvers<void>();
  const hasEnded = new Int32Array(new SharedArrayBuffer(4));
  let death: Error | undefined;
  const worker = startWorker(name, (error) => {
    death = error;
    ready.reject(error);
    done.resolve();
  });
  worker.onmessage = ({ data }) => {
    if (data === "ready") return ready.resolve();
    worker.terminate();
    done.resolve();
  };
  worker.postMessage({ setup, hasEnded });
  return {
    ready: ready.promise,
    done: done.promise,
    assertAlive() {
      if (death || Atomics.load(hasEnded, 0)) throw death ?? failure(name, ENDED);
    },
    abandon: () => worker.unref(),
  };
}

/** `prepare` gets the setup and returns the loop. */
export function serveLoop<Setup>(prepare: (setup: Setup) => () => void): void {
  const scope = globalThis as unknown as Worker;
  scope.onmessage = ({ data: { setup, hasEnded } }) => {
    process.on("exit", () => Atomics.store(hasEnded, 0, 1));
    const loop = prepare(setup);
    scope.postMessage("ready");
    loop();
    scope.postMessage("done");
  };
}
