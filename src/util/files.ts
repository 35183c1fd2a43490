// Reading and writing files whole, with errors that name them.

import fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import type { z } from "zod";
import { attempt, type ErrorCode, errno, reasonOf, WasteError } from "./errors.ts";
import { formatBytes, GIB, MIB } from "./units.ts";
import { explain } from "./validation.ts";

/** The limit on a manifest, config, index, tokenizer or template. */
export const MAX_SMALL_FILE = 256 * MIB;

export function readSmallFile(path: string): Uint8Array {
  return attempt(`read ${path}`, () => {
    const stats = fs.statSync(path);
    if (!stats.isFile()) throw new WasteError("malformed", `${path} is not a file`);
    if (stats.size > MAX_SMALL_FILE) {
      throw new WasteError("malformed", `${path} is over the limit of ${formatBytes(MAX_SMALL_FILE)}`);
    }
    return fs.readFileSync(path);
  });
}

/** The encoding that a text's byte order mark names, and the mark's length. A text with no mark is UTF-8. */
export function encodingOf(start: Uint8Array): { encoding: "utf-8" | "utf-16le" | "utf-16be"; markBytes: number } {
  if (start[0] === 0xff && start[1] === 0xfe) return { encoding: "utf-16le", markBytes: 2 };
  if (start[0] === 0xfe && start[1] === 0xff) return { encoding: "utf-16be", markBytes: 2 };
  return { encoding: "utf-8", markBytes: start[0] === 0xef && start[1] === 0xbb && start[2] === 0xbf ? 3 : 0 };
}

/** Returns a function that decodes a text chunk by chunk. It drops the byte order mark, and refuses invalid bytes. */
export function textDecoder(
  start: Uint8Array,
  name: string,
  code: ErrorCode,
): (chunk: Uint8Array, isLast: boolean) => string {
  const { encoding } = encodingOf(start);
  const decoder = new TextDecoder(encoding as "utf-8", { fatal: true });
  return (chunk, isLast) => {
    try {
      return decoder.decode(chunk, { stream: !isLast });
    } catch {
      throw new WasteError(code, `${name} is not ${encoding.toUpperCase()} text: save it as UTF-8`);
    }
  };
}

export const decodeText = (bytes: Uint8Array, name: string, code: ErrorCode = "malformed"): string =>
  textDecoder(bytes, name, code)(bytes, true);

export function parseJson(bytes: Uint8Array, name: string): unknown {
  const text = decodeText(bytes, name);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new WasteError("malformed", `${name} is not valid JSON, and may be cut short (${reasonOf(error)})`);
  }
}

export function validate<Schema extends z.ZodType>(schema: Schema, value: unknown, name: string): z.output<Schema> {
  const result = schema.safeParse(value, { error: explain });
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0];
  throw new WasteError(
    "malformed",
    `${name}: ${path.length ? `${path.join(".")} ` : message.startsWith("is ") ? "it " : ""}${message}`,
  );
}

/** Fills `into` from `position`, and returns how many bytes there were: fewer only at the end of the file. */
export function readAt(fd: number, into: Uint8Array, position: number): number {
  let done = 0;
  while (done < into.length) {
    const count = fs.readSync(fd, into, done, Math.min(into.length - done, GIB), position + done);
    if (count === 0) break;
    done += count;
  }
  return done;
}

export function writeAt(fd: number, bytes: Uint8Array, position: number): void {
  for (let done = 0; done < bytes.length; ) {
    done += fs.writeSync(fd, bytes, done, Math.min(bytes.length - done, GIB), position + done);
  }
}

/** Opens a file until the end of the `using` block. */
export function openFile(path: string, flags: string = "r"): Disposable & { fd: number } {
  const fd = attempt(`${flags === "r" ? "open" : "write"} ${path}`, () => fs.openSync(path, flags));
  return { fd, [Symbol.dispose]: () => fs.closeSync(fd) };
}

/** Reads `length` bytes of a file, or fewer at its end. */
export function readPart(path: string, position: number, length: number): Buffer {
  using file = openFile(path);
  const bytes = Buffer.alloc(length);
  const count = attempt(`read ${path}`, () => readAt(file.fd, bytes, position));
  return bytes.subarray(0, count);
}

/** Syncs a folder's entries, so that a rename survives a power cut. Windows and some filesystems cannot, and need not. */
function syncFolder(folder: string): void {
  try {
    using opened = openFile(folder);
    fs.fsyncSync(opened.fd);
  } catch {
    // The file itself is synced.
  }
}

/** On Windows a rename fails for as long as a virus scanner or an indexer has either file open. */
function rename(from: string, to: string): void {
  for (let wait = 10; process.platform === "win32" && wait < 2000; wait *= 2) {
    try {
      fs.renameSync(from, to);
      return;
    } catch {
      Bun.sleepSync(wait);
    }
  }
  fs.renameSync(from, to);
}

/** What systems leave in a folder, or at the top of a drive, that its owner would call empty. */
const SYSTEM_FILES =
  /^(\._.*|\.DS_Store|\.Spotlight-V100|\.Trash(es|-\d+)|\.fseventsd|\.TemporaryItems|lost\+found|Thumbs\.db|desktop\.ini|System Volume Information|\$RECYCLE\.BIN)$/is;

export const listFolder = (folder: string): string[] =>
  fs.readdirSync(folder).filter((name) => !SYSTEM_FILES.test(name));

/** Lists a folder that may not exist, or that another process may be removing. */
export function listFolderIfAny(folder: string): string[] {
  return attempt(`open ${folder}`, () => {
    try {
      return listFolder(folder);
    } catch (error) {
      if (errno(error) === "ENOENT") return [];
      throw error;
    }
  });
}

/** The path of a file with every symbolic link resolved. The file need not exist yet. */
export function realPath(path: string, links: number = 40): string {
  if (fs.existsSync(path)) return fs.realpathSync(path);
  const whole = resolve(path);
  if (whole === dirname(whole)) return whole;
  const place = join(realPath(dirname(whole), links), basename(whole));
  const isLink =
    links > 0 &&
    fs.existsSync(dirname(place)) &&
    attempt(`open ${path}`, () => fs.lstatSync(place, { throwIfNoEntry: false }))?.isSymbolicLink();
  return isLink ? realPath(resolve(dirname(place), fs.readlinkSync(place)), links - 1) : place;
}

export const sizeOf = (path: string): number => fs.statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** Opens a temporary file that atomically replaces `path` at `commit`. A symbolic link at `path` stays a link. */
export function replaceFile(path: string, mode?: number): Disposable & { fd: number; commit(): void } {
  const stats = fs.existsSync(path) ? fs.statSync(path) : undefined;
  // The rename would put a plain file in the place of a device or a pipe.
  if (stats && !stats.isFile())
    throw new WasteError("io", `cannot write ${path}: it is ${stats.isDirectory() ? "a folder" : "not a file"}`);
  const target = realPath(path);
  const temporary = `${target}.${process.pid}.tmp`;
  const fd = attempt(`write ${path}`, () => fs.openSync(temporary, "w+", mode));
  let isOpen = true;
  const close = (): void => {
    if (isOpen) fs.closeSync(fd);
    isOpen = false;
  };
  const discard = (): void => {
    process.off("exit", discard);
    close();
    fs.rmSync(temporary, { force: true });
  };
  process.on("exit", discard);
  return {
    fd,
    commit: () =>
      attempt(`write ${path}`, () => {
        fs.fsyncSync(fd);
        close();
        rename(temporary, target);
        syncFolder(dirname(target));
      }),
    [Symbol.dispose]: discard,
  };
}

export function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return errno(error) === "EPERM";
  }
}

/** Removes the temporary files of `replaceFile` that killed processes left. */
export function removeAbandoned(path: string): void {
  try {
    const target = realPath(path);
    for (const name of fs.readdirSync(dirname(target))) {
      const [, of, writer] = /^(.*)\.(\d+)\.tmp$/s.exec(name) ?? [];
      if (of === basename(target) && !isRunning(Number(writer))) fs.rmSync(join(dirname(target), name));
    }
  } catch {
    // A temporary file that stays only takes disk space.
  }
}

export function writeAtomically(path: string, data: Uint8Array | string, mode?: number): void {
  using file = replaceFile(path, mode);
  attempt(`write ${path}`, () => fs.writeFileSync(file.fd, data));
  file.commit();
}

/** Undefined if the file is missing, cannot be read, or does not fit the schema. */
export function readJsonIfValid<Schema extends z.ZodType>(schema: Schema, file: string): z.output<Schema> | undefined {
  try {
    return schema.parse(parseJson(readSmallFile(file), file));
  } catch {
    return undefined;
  }
}
