// Opens weight files past the page cache, which would otherwise hold a second copy and push the trunk out.

import fs from "node:fs";
import { attempt, errno } from "../errors.ts";
import { PAGE } from "../units.ts";

export interface WeightFile {
  path: string;
  fd: number;
  direct: boolean;
}

export type FileCalls = Pick<typeof fs, "openSync" | "readSync" | "closeSync">;

/**
 * `page` is aligned memory for a trial read: some filesystems refuse direct I/O at once, and others only then.
 * Reads from a direct file must start, end and land on multiples of PAGE.
 */
export function openWeights(path: string, page: Uint8Array, calls: FileCalls = fs): WeightFile {
  const { O_RDONLY, O_DIRECT } = fs.constants;
  return attempt(`open ${path}`, () => {
    let fd: number | undefined;
    try {
      if (O_DIRECT) {
        fd = calls.openSync(path, O_RDONLY | O_DIRECT);
        calls.readSync(fd, page, 0, PAGE, 0);
        return { path, fd, direct: true };
      }
    } catch (error) {
      if (fd !== undefined) calls.closeSync(fd);
      else if (errno(error) === "ENOENT") throw error;
    }
    return { path, fd: calls.openSync(path, O_RDONLY), direct: false };
  });
}

/** Fills whole pages, and gives the count read. A count that is no whole number of pages is the end of the file. */
export function readPages(fd: number, into: Uint8Array, position: number): number {
  let done = 0;
  for (let count = PAGE; done < into.length && count > 0 && count % PAGE === 0; done += count)
    count = fs.readSync(fd, into, done, into.length - done, position + done);
  return done;
}

export const openBuffered = (path: string): WeightFile => ({
  path,
  fd: attempt(`open ${path}`, () => fs.openSync(path, "r")),
  direct: false,
});
