// A reader thread.

import fs from "node:fs";
import { readAt } from "../files.ts";
import { serveLoop } from "../workers.ts";
import type { ReaderSetup } from "./read-queue.ts";
import { Reader } from "./reader.ts";

serveLoop<ReaderSetup>((setup) => {
  const reader = new Reader(setup, {
    reader: (file) => (into, position) => readAt(file.fd, into, position),
    exists: (file) => fs.fstatSync(file.fd).nlink > 0,
  });
  return () => reader.serve();
});
