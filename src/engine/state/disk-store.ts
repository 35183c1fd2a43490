// The prefix cache's tier on disk: a file for each entry, shared by every model and process of one user. A file's
// modification time holds its eviction priority. No failure here fails a request: at worst, tokens are prefilled again.

import fs from "node:fs";
import path from "node:path";
import { freeBytes } from "../../container/folder.ts";
import { type Notify, reasonOf } from "../../util/errors.ts";
import { isRunning, openFile } from "../../util/files.ts";
import { SNAPSHOT_FILE } from "../../util/folders.ts";
import { GIB } from "../../util/units.ts";
import { type CacheEntry, chooseVictims, totalBytes } from "./eviction.ts";
import { offsetsOf, readPieces, writePiece } from "./pieces.ts";
import type { EntryWriter, SnapshotStore } from "./snapshot-store.ts";
import type { Copy, Writer } from "./writer.ts";

const SUFFIX = ".state";
/** The default capacity is the smaller of this and a quarter of the space that the disk has for the cache. */
const DEFAULT_CAPACITY_BYTES = 32 * GIB;
/** What a file costs on disk beside its content. */
const FILE_OVERHEAD_BYTES = 4096;

export class DiskStore implements SnapshotStore {
  /** The bytes that may be written before the folder is listed again, since other processes write to it too. */
  private allowance = 0;
  private hasWarned = false;
  /** The entries that the writer's thread has yet to finish. They are read from their copies in memory. */
  private readonly pending = new Map<string, { copy: Copy; priority: number }>();

  constructor(
    private readonly folder: string,
    private readonly capacity: number | undefined,
    private readonly notify: Notify,
    private readonly writer: Writer,
  ) {}

  names(): string[] {
    const written = this.files().flatMap((file) => (file.endsWith(SUFFIX) ? file.slice(0, -SUFFIX.length) : []));
    return [...written, ...this.pending.keys()];
  }

  priorityOf(name: string): number | undefined {
    try {
      return this.pending.get(name)?.priority ?? fs.statSync(this.pathOf(name), { throwIfNoEntry: false })?.mtimeMs;
    } catch {
      return undefined;
    }
  }

  setPriority(name: string, priority: number): void {
    const pending = this.pending.get(name);
    try {
      if (pending) pending.priority = priority;
      else fs.utimesSync(this.pathOf(name), priority / 1000, priority / 1000);
    } catch {
      // Another process has evicted the file, or the folder is read-only.
    }
  }

  create(name: string, sizes: number[], priority: number, pinned: ReadonlySet<string>): EntryWriter | undefined {
    const offsets = offsetsOf(sizes);
    const temporary = `${this.pathOf(name)}.${process.pid}.${crypto.randomUUID().slice(0, 8)}.tmp`;
    let fd = this.guard(() => {
      fs.mkdirSync(this.folder, { recursive: true, mode: 0o700 });
      const bytes = offsets[sizes.length] + FILE_OVERHEAD_BYTES;
      return this.makeRoom(bytes, priority, pinned) ? fs.openSync(temporary, "wx", 0o600) : undefined;
    });
    if (fd === undefined) return undefined;
    const end = (keep: boolean): void => {
      if (fd === undefined) return;
      fs.closeSync(fd);
      fd = undefined;
      // The file is not synced, since its checksums reveal any damage from a power cut.
      if (keep) this.guard(() => fs.renameSync(temporary, this.pathOf(name)));
      this.guard(() => fs.rmSync(temporary, { force: true }));
    };
    // The file has its full size from the start, so that it counts against the capacity while it is being written.
    if (!this.guard(() => fs.ftruncateSync(fd as number, offsets[sizes.length]) ?? true)) {
      end(false);
      return undefined;
    }
    const copy = this.writer.roomFor(sizes);
    if (copy) return this.backgroundWriter(copy, name, priority, fd, end);
    return {
      write: (index, bytes) => {
        const written =
          fd !== undefined && this.guard(() => writePiece(fd as number, name, offsets[index], bytes) ?? true);
        if (!written) end(false);
      },
      commit: () => {
        end(true);
        this.setPriority(name, priority);
      },
      abort: () => end(false),
    };
  }

  read(name: string, into: Uint8Array[]): boolean {
    const pending = this.pending.get(name);
    for (const [index, piece] of pending?.copy.pieces.entries() ?? []) into[index].set(piece);
    if (pending) return true;
    try {
      using file = openFile(this.pathOf(name));
      if (readPieces(file.fd, name, 0, into)) return true;
    } catch {
      return false;
    }
    this.notify(`a snapshot in ${this.folder} is damaged, so its tokens are computed again`);
    this.remove(name);
    return false;
  }

  remove(name: string): void {
    this.pending.delete(name);
    this.guard(() => fs.rmSync(this.pathOf(name), { force: true }));
  }

  close(): void {
    this.allowance = 0;
  }

  /** Fills a copy in memory, which the writer's thread then writes to the file. */
  private backgroundWriter(
    copy: Copy,
    name: string,
    priority: number,
    fd: number,
    end: (keep: boolean) => void,
  ): EntryWriter {
    const pending = { copy, priority };
    const onWritten = (failure: unknown): void => {
      const isWanted = this.pending.get(name) === pending && this.pending.delete(name);
      if (failure) this.warnOnce(failure);
      end(isWanted && !failure);
      if (isWanted) this.setPriority(name, pending.priority);
    };
    return {
      write: (index, bytes) => copy.pieces[index].set(bytes),
      commit: () => {
        this.pending.set(name, pending);
        this.writer.write(copy, { fd, name, start: 0 }, onWritten);
      },
      abort: () => {
        copy.release();
        end(false);
      },
    };
  }

  private pathOf(name: string): string {
    return path.join(this.folder, name + SUFFIX);
  }

  private files(): string[] {
    try {
      return fs.readdirSync(this.folder).filter((file) => SNAPSHOT_FILE.test(file));
    } catch {
      return [];
    }
  }

  /** Lists the folder, and deletes the temporary files of processes that have died. */
  private entries(pinned: ReadonlySet<string>): CacheEntry[] {
    return this.files().flatMap((file) => {
      const place = path.join(this.folder, file);
      const writerPid = /\.(\d+)\.\w+\.tmp$/.exec(file)?.[1];
      if (writerPid && !isRunning(Number(writerPid))) fs.rmSync(place, { force: true });
      const stats = fs.statSync(place, { throwIfNoEntry: false });
      if (!stats) return [];
      const name = file.slice(0, file.indexOf(SUFFIX));
      const isPinned = writerPid !== undefined || pinned.has(name);
      return { name, bytes: stats.size + FILE_OVERHEAD_BYTES, priority: stats.mtimeMs, isPinned };
    });
  }

  private makeRoom(bytes: number, priority: number, pinned: ReadonlySet<string>): boolean {
    if (bytes > this.allowance) {
      const entries = this.entries(pinned);
      const space = totalBytes(entries) + freeBytes(this.folder);
      const capacity = Math.min(space, this.capacity ?? Math.min(DEFAULT_CAPACITY_BYTES, space / 4));
      const { victims, isAdmitted } = chooseVictims(entries, { bytes, priority }, capacity);
      for (const { name } of victims) fs.rmSync(this.pathOf(name), { force: true });
      if (!isAdmitted) return false;
      this.allowance = Math.min(capacity - totalBytes(entries) + totalBytes(victims), bytes + capacity / 16);
    }
    this.allowance -= bytes;
    return true;
  }

  private guard<T>(operation: () => T): T | undefined {
    try {
      return operation();
    } catch (error) {
      this.warnOnce(error);
      return undefined;
    }
  }

  private warnOnce(error: unknown): void {
    if (!this.hasWarned) this.notify(`cannot keep snapshots in ${this.folder}: ${reasonOf(error)}`);
    this.hasWarned = true;
  }
}
