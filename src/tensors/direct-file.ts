// Opens weight files past the page cache, which would otherwise hold a second copy and push the trunk out.

import fs from "node:fs";
import { Arena } from "../native/memory.ts";
import { system } from "../native/os/os.ts";
import { attempt, errno } from "../util/errors.ts";
import { openFile } from "../util/files.ts";
import { GIB, PAGE, roundUp } from "../util/units.ts";

/** Plain data, which any thread may read through. */
export interface WeightFile {
  path: string;
  /** NO_FD where each thread reads through a handle of its own. */
  fd: number;
  direct: boolean;
  /** Its size and time when it was opened, from `stampOf`. */
  stamp?: string;
}

const NO_FD = -1;

export const alignedPages = (bytes: number): Uint8Array => new Arena(bytes).allocate(bytes, PAGE).bytes;

/** This thread's memory for reads of one page. */
const PAGE_BUFFER = alignedPages(PAGE);

/**
 * Falls back to the page cache if the filesystem refuses direct I/O, which some do only at the first read. Reads from a
 * direct file must start, end and land on multiples of PAGE.
 */
export function openWeights(path: string, direct: boolean = true): WeightFile {
  const { O_RDONLY, O_DIRECT } = fs.constants;
  const isByFlag = process.platform === "linux";
  const openBuffered = (): WeightFile => stamped({ path, fd: fs.openSync(path, O_RDONLY), direct: false });
  return attempt(`open ${path}`, () => {
    if (!direct) return openBuffered();
    let fd: number | undefined;
    try {
      fd = fs.openSync(path, O_RDONLY | (isByFlag ? O_DIRECT : 0));
      // While a buffered handle is open, Windows keeps its cache in step with each unbuffered read, and they take turns.
      if (system().unbuffered) {
        fs.closeSync(fd);
        fd = NO_FD;
      }
      const file = { path, fd, direct: isByFlag || fd === NO_FD || system().bypassCache?.(fd) === true };
      readPages(file, PAGE_BUFFER, 0);
      return stamped(file);
    } catch (error) {
      if (fd === NO_FD) system().unbuffered?.close(path);
      else if (fd !== undefined) fs.closeSync(fd);
      else if (errno(error) === "ENOENT") throw error;
    }
    return openBuffered();
  });
}

/** Something that changes when a file is written to. Undefined if the system cannot say. */
export function stampOf({ path, fd }: WeightFile): string | undefined {
  try {
    const { size, mtimeMs } = fd === NO_FD ? fs.statSync(path) : fs.fstatSync(fd);
    return `${size} ${mtimeMs}`;
  } catch {
    return undefined;
  }
}

const stamped = (file: WeightFile): WeightFile => ({ ...file, stamp: stampOf(file) });

/** Fills whole pages, and gives the count read. A direct read cannot go on from the middle of a page, where a file ends. */
export function readPages({ path, fd, direct }: WeightFile, into: Uint8Array, position: number): number {
  const unbuffered = direct ? system().unbuffered : undefined;
  let done = 0;
  for (let count = 1; done < into.length && count > 0 && (!direct || done % PAGE === 0); done += count) {
    const length = Math.min(into.length - done, GIB);
    count = unbuffered
      ? unbuffered.read(path, into.subarray(done, done + length), position + done)
      : fs.readSync(fd, into, done, length, position + done);
  }
  return done;
}

/** The page in which a position lies, until the next call. Undefined if it cannot be read whole. */
export function readPage(file: WeightFile, position: number): Uint8Array | undefined {
  try {
    return readPages(file, PAGE_BUFFER, position - (position % PAGE)) === PAGE ? PAGE_BUFFER : undefined;
  } catch {
    return undefined;
  }
}

export function closeWeights({ path, fd }: WeightFile): void {
  system().unbuffered?.close(path);
  if (fd !== NO_FD) fs.closeSync(fd);
}

/** Reads any bytes of a file of weights. One buffered read would slow every direct one on Windows. */
export class PartReader implements Disposable {
  private readonly file: WeightFile;
  private pages = alignedPages(2 * PAGE);

  constructor(path: string) {
    this.file = openWeights(path);
  }

  /** Gives fewer bytes at the file's end. They last until the next call. */
  read(position: number, length: number): Uint8Array {
    const skip = position % PAGE;
    const room = roundUp(skip + length, PAGE);
    if (room > this.pages.length) this.pages = alignedPages(room);
    const pages = this.pages.subarray(0, room);
    const count = attempt(`read ${this.file.path}`, () => readPages(this.file, pages, position - skip));
    return pages.subarray(skip, Math.min(count, skip + length));
  }

  [Symbol.dispose](): void {
    closeWeights(this.file);
  }
}

/** Reads do not show this, since an open file can still be read after it is deleted. */
export const isDeleted = ({ path, fd }: WeightFile): boolean =>
  fd === NO_FD ? !fs.existsSync(path) : fs.fstatSync(fd).nlink === 0;

/** Drops a file from the page cache, before direct reads are timed. False if they may still be served from memory. */
export function dropCached(path: string): boolean {
  const { dropCached } = system();
  if (!dropCached) return true;
  using file = openFile(path);
  return dropCached(file.fd, fs.fstatSync(file.fd).size);
}
