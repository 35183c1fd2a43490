// A reader thread.

import { RecordChecksums } from "../../container/record-checks.ts";
import { system } from "../../native/os/os.ts";
import { isDeleted, readPages } from "../../tensors/direct-file.ts";
import { collector } from "../../util/concurrency/collector.ts";
import { serveLoop } from "../../util/workers.ts";
import { type Fault, ReadQueue } from "./read-queue.ts";
import { HOME } from "./read-work.ts";
import { type Read, Reader, type ReaderSetup } from "./reader.ts";

/** Enough to check a piece. A reader that waits its turn behind the compute threads leaves the disk idle. */
const SLICE_NANOSECONDS = 200_000;

/** Headers that are read before the model counts as loaded: all of a small model's, and some of each bank of any. */
const HEADERS_AT_START = 256;

function perform(read: Read, isMirror: boolean, checksums: RecordChecksums | undefined): number | Fault {
  const { file, pages, position, length, header } = read;
  try {
    if (isMirror && isDeleted(file)) return "gone";
    const count = readPages(file, pages, position);
    const isForeign = header && count >= length && checksums?.isForeign(header.file, header.bank, header.expert, pages);
    return isForeign ? "foreign" : count;
  } catch {
    return "io";
  }
}

serveLoop<ReaderSetup>((setup) => {
  system().preferSpeed?.();
  system().preferShortSlices?.(SLICE_NANOSECONDS);
  const queue = new ReadQueue(setup.queue);
  const reader = new Reader(setup, queue);
  const collect = collector(2048);
  const checksums = setup.isProbe ? undefined : new RecordChecksums(setup.checksums, setup.page);
  // The first reader takes no piece until it has read every header, while the others load the trunk.
  const sweep = (): boolean => setup.reader === 0 && checksums?.sweep() === true;
  for (let count = 0; count < HEADERS_AT_START; count++) sweep();
  return () => {
    queue.serveUntilStopped(reader.drive, () => {
      if (!sweep()) {
        const read = reader.claim();
        if (!read) return false;
        reader.complete(read, perform(read, reader.drive !== HOME, checksums));
      }
      collect();
      return true;
    });
    system().unbuffered?.close();
  };
});
