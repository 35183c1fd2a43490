// The engine's thread. The forward pass runs here, so that the caller's thread stays free during a long prefill.

import { collector } from "../collector.ts";
import { WasteError } from "../errors.ts";
import type { Method, Reply, Request } from "./messages.ts";
import { type Caller, Service } from "./service.ts";

/** How long work goes on before the thread looks at its messages. */
const PAUSE_EVERY_MILLISECONDS = 100;

const scope = globalThis as unknown as Worker;
const service = new Service();
/** For each request that has not ended, whether it was cancelled. */
const cancelled = new Map<number, boolean>();
let queue = Promise.resolve();

const collect = collector(128);

function send(reply: Reply): void {
  scope.postMessage(reply);
  collect();
}

async function serve(id: number, method: Method, args: unknown[]): Promise<void> {
  let paused = performance.now();
  const checkCancelled = (): void => {
    if (cancelled.get(id)) throw new WasteError("cancelled", "the call was cancelled");
  };
  const caller: Caller = {
    notify: (notice) => send({ id, notice }),
    due: () => performance.now() - paused > PAUSE_EVERY_MILLISECONDS,
    async pause(progress) {
      send({ id, progress });
      await new Promise(setImmediate);
      paused = performance.now();
      checkCancelled();
    },
  };
  try {
    checkCancelled();
    send({ id, result: await (service[method] as (...args: unknown[]) => Promise<unknown>)(caller, ...args) });
  } catch (error) {
    send({ id, error: (error as Error).message, code: error instanceof WasteError ? error.code : undefined });
  } finally {
    cancelled.delete(id);
  }
}

scope.onmessage = ({ data }: MessageEvent<Request>) => {
  if ("method" in data) {
    cancelled.set(data.id, false);
    queue = queue.then(() => serve(data.id, data.method, data.args));
  } else if (cancelled.has(data.id)) {
    cancelled.set(data.id, true);
  }
};
