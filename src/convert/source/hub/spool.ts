// Reads from a server that ignores range requests, as some caching proxies and mirrors do. It downloads whole shards into
// the container's folder, and keeps the most recently used ones.

import fs from "node:fs";
import path from "node:path";
import { attempt, type Notify } from "../../../util/errors.ts";
import { openFile, writeAt } from "../../../util/files.ts";
import { cancellation } from "../../../util/progress.ts";
import { readLocal } from "../source.ts";
import type { RemoteFile } from "./remote-file.ts";

/** A layer's experts can lie in several shards, in any order. */
const MAX_SHARDS = 3;

/** The caller holds the folder's lock, whose release deletes the shards. */
export class Spool implements Disposable {
  /** The path of each shard's copy, the least recently used first. */
  private readonly copies = new Map<RemoteFile, string>();
  private downloads = 0;
  private queue: Promise<unknown> = Promise.resolve();
  private isClosed = false;

  constructor(
    private readonly folder: string,
    private readonly notify: Notify,
  ) {}

  /** Reads run one at a time, so that prefetching cannot fill the disk. */
  read(file: RemoteFile, position: number, length: number): Promise<Uint8Array> {
    const result = this.queue.then(async () => {
      const copy = this.copies.get(file) ?? (await this.download(file));
      this.copies.delete(file);
      this.copies.set(file, copy);
      return readLocal(copy, position, length);
    });
    this.queue = result;
    return result;
  }

  [Symbol.dispose](): void {
    this.isClosed = true;
  }

  private async download(file: RemoteFile): Promise<string> {
    if (this.isClosed) throw cancellation();
    if (this.downloads === 0)
      this.notify(`the server ignores ranges, so up to ${MAX_SHARDS} whole shards are kept on disk`);
    if (this.copies.size === MAX_SHARDS) {
      const [[evicted, copy]] = this.copies;
      this.copies.delete(evicted);
      fs.rmSync(copy);
    }
    const place = path.join(this.folder, `download-${this.downloads++}.tmp`);
    using copy = openFile(place, "w");
    await file.stream(0, file.size, (chunk, position) => {
      if (this.isClosed) throw cancellation();
      attempt(`write ${place}`, () => writeAt(copy.fd, chunk, position));
    });
    return place;
  }
}
