// A thread of the compute pool.

import { serveLoop } from "../../util/workers.ts";
import { system } from "../os/os.ts";
import { JobQueue, type PoolSetup } from "./job-queue.ts";

serveLoop<PoolSetup>((setup) => {
  system().preferSpeed?.();
  if (setup.cpus) system().pinThread?.(setup.cpus);
  const queue = new JobQueue(setup, setup.scratch);
  process.on("exit", () => queue.reportDeath());
  return () => queue.serve(setup.number);
});
