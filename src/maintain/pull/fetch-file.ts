// Downloads one file of a repository. It resumes after the bytes that are on disk, and checks the hub's digest.

import fs from "node:fs";
import { digestCheck } from "../../convert/source/hub/digest.ts";
import { type ChunkSink, readInPieces, readLocal, type Source } from "../../convert/source/source.ts";
import { attempt, type Notify, WasteError } from "../../util/errors.ts";
import { openFile, sizeOf, writeAt } from "../../util/files.ts";
import { type CallOptions, cancellation } from "../../util/progress.ts";
import { range } from "../../util/units.ts";

/** One connection seldom saturates a fast network. */
const FILES_AT_ONCE = 4;

export interface FetchOptions {
  signal: AbortSignal;
  notify: Notify;
  /** Receives the file's length on disk whenever that changes. */
  onLength(length: number): void;
}

export interface Stopper {
  stop: AbortController;
  /** Aborted by `stop`, or by the caller. */
  signal: AbortSignal;
}

export function stopperFor({ signal }: CallOptions): Stopper {
  const stop = new AbortController();
  return { stop, signal: AbortSignal.any([stop.signal, ...(signal ? [signal] : [])]) };
}

/** Fetches a few files at a time. The first failure aborts `stop`, and is thrown once no file is being written. */
export async function fetchEach<File>(
  files: File[],
  stop: AbortController,
  fetch: (file: File) => Promise<void>,
): Promise<void> {
  const queue = [...files];
  const fetchSome = async (): Promise<void> => {
    for (let file = queue.shift(); file !== undefined; file = queue.shift()) await fetch(file);
  };
  await Promise.all(range(FILES_AT_ONCE).map(() => fetchSome().catch((error) => stop.abort(error))));
  stop.signal.throwIfAborted();
}

/** A file with the wrong digest is downloaded once more, bypassing the Hugging Face cache. The file is synced when this returns. */
export async function fetchFile(source: Source, name: string, place: string, options: FetchOptions): Promise<void> {
  if (await tryFetch(source, name, place, options, true)) return;
  options.notify(`${name} does not match the hub's checksum, so downloading it again`);
  if (await tryFetch(source, name, place, options, false)) return;
  throw new WasteError(
    "io",
    `${source.name}/${name} arrived twice with the wrong checksum: check any proxy or mirror, and run the same command again`,
  );
}

/** Returns whether the digest matches. If not, the file is left empty. */
async function tryFetch(
  source: Source,
  name: string,
  place: string,
  { signal, onLength }: FetchOptions,
  mayUseCache: boolean,
): Promise<boolean> {
  const size = source.sizes.get(name) as number;
  const check = digestCheck(source.digest?.(name), size);
  const held = sizeOf(place);
  using file = openFile(place, held > 0 ? "r+" : "w");
  const hash: ChunkSink = (chunk) => {
    if (signal.aborted) throw cancellation();
    check.update(chunk);
  };
  await readInPieces({ read: readLocal }, place, 0, held, hash);
  // Bytes are written in order, so after a kill the file's length says where to resume.
  const take: ChunkSink = (chunk, position) => {
    hash(chunk, position);
    attempt(`write ${place}`, () => writeAt(file.fd, chunk, position));
    onLength(position + chunk.length);
  };
  await (source.stream?.(name, held, take, mayUseCache) ?? readInPieces(source, name, held, size, take));
  const matches = check.matches();
  attempt(`write ${place}`, () => (matches ? fs.fsyncSync(file.fd) : fs.ftruncateSync(file.fd, 0)));
  if (!matches) onLength(0);
  return matches;
}
