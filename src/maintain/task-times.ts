// Times each task of a few decoded tokens by itself, on the caller's thread.

import type { LoadOptions, ModelFiles } from "../api/model.ts";
import { Engine } from "../engine/engine.ts";
import { loadKernels } from "../native/kernels.ts";
import { type LoggedJob, TaskLog } from "../native/pool/task-log.ts";
import { yieldToEventLoop } from "../util/progress.ts";
import { Random } from "../util/random.ts";
import { range } from "../util/units.ts";

/** The JIT compiler warms up over this many layers before the timing starts, which is 20 tokens of K3. */
const WARM_LAYERS = 20 * 93;
const WARM_TOKENS = 8;
const TIMED_TOKENS = 7;

/** Returns the jobs of each timed token, split into tasks for `cores` threads. */
export async function recordTasks(
  { stored, plan, info }: ModelFiles,
  cores: number,
  { kernels, verify = true }: Pick<LoadOptions, "kernels" | "verify">,
): Promise<LoggedJob[][]> {
  const alone = { ...plan, threads: 1, cpus: undefined };
  const taskLog = new TaskLog(cores);
  const engine = await Engine.load({ stored, plan: alone, kernels: loadKernels(kernels), verify, taskLog });
  try {
    const [sequence, random] = [engine.newSequence(), new Random(1)];
    Array.from(engine.weights.cache.preload());
    const decode = (isDry: boolean): LoggedJob[] => {
      const kept = sequence.tokens.length < plan.context ? sequence.tokens : [];
      const target = [...kept, Math.floor(random.next() * info.vocab)];
      return taskLog.capture(() => engine.computeNow({ sequence, target, isDecodeStep: true, mayScreen: true }), isDry);
    };
    decode(false);
    for (let layers = 0; layers < WARM_LAYERS; layers += info.layers) decode(true);
    engine.scheduler.release(sequence);
    const tokens: LoggedJob[][] = [];
    for (const _ of range(WARM_TOKENS + TIMED_TOKENS)) {
      await yieldToEventLoop();
      tokens.push(decode(false));
    }
    return tokens.slice(WARM_TOKENS);
  } finally {
    await engine.close();
  }
}
