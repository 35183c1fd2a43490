// The engine's thread. The forward pass runs here, so that the caller's thread stays free during a long prefill.

import { collector } from "../util/concurrency/collector.ts";
import { notifyCaller, serve } from "../util/workers.ts";
import { Service } from "./service.ts";

const MESSAGES_PER_COLLECTION = 128;

serve(new Service(notifyCaller), collector(MESSAGES_PER_COLLECTION));
