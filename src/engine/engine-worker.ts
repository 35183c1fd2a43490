// The engine's thread. The forward pass runs here, so that the caller's thread stays free during a long prefill.

import { collector } from "../util/concurrency/collector.ts";
import { notifyCaller, serve } from "../util/workers.ts";
import { Service } from "./service.ts";

/** This full collection is for the calls' arguments and results. runner.ts collects what the passes leave. */
const CALLS_PER_COLLECTION = 128;

serve(new Service(notifyCaller), collector(CALLS_PER_COLLECTION));
