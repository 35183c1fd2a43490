// A compute thread: it spins briefly between jobs, then sleeps.

import { serveLoop } from "../../util/workers.ts";
import { system } from "../os/os.ts";
import {
  ACTIVE_THREADS,
  type PoolSetup,
  SLEEPERS,
  STOPPED,
  TaskRunner,
  THREAD_DIED,
  TICKETS,
  WAKE_SIGNAL,
} from "./pool-protocol.ts";

/** Longer than the gaps between the jobs of a token: waking a thread costs more than most of them. */
const SPIN_MILLISECONDS = 1;

serveLoop<PoolSetup>((setup) => {
  const { number, control, scratch, cpus } = setup;
  system().preferSpeed?.();
  if (cpus) system().pinThread?.(cpus);
  const runner = new TaskRunner(setup, scratch);
  // The main thread must not wait for the task of a thread that has died in it.
  process.on("exit", () => {
    Atomics.store(control, THREAD_DIED, 1);
    runner.finishTask();
  });
  return () => {
    while (!Atomics.load(control, STOPPED)) {
      const active = Atomics.load(control, ACTIVE_THREADS);
      if (number >= active) {
        Atomics.wait(control, ACTIVE_THREADS, active);
        continue;
      }
      if (runner.spin(SPIN_MILLISECONDS)) {
        runner.drain();
        continue;
      }
      const signal = Atomics.load(control, WAKE_SIGNAL);
      Atomics.add(control, SLEEPERS, 1);
      if (Atomics.load(control, TICKETS) <= 0 && !Atomics.load(control, STOPPED))
        Atomics.wait(control, WAKE_SIGNAL, signal);
      Atomics.sub(control, SLEEPERS, 1);
    }
  };
});
