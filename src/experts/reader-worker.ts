// A reader thread.

import { readAt } from "../files.ts";
import { serveLoop } from "../workers.ts";
import type { ReaderSetup } from "./read-queue.ts";
import { Reader } from "./reader.ts";

serveLoop<ReaderSetup>((setup) => {
  const reader = new Reader(setup, (file) => (into, position) => readAt(file.fd, into, position));
  return () => reader.serve();
});
