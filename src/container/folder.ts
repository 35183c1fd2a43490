// A container's folder as something to write: which files are ours, and the lock that keeps a second writer out.

import { Database } from "bun:sqlite";
import fs from "node:fs";
import path from "node:path";
import { attempt, errno, reasonOf, WasteError } from "../errors.ts";
import { sum } from "../units.ts";

const LOCK_FILE = "waste.lock";
/** What an operating system leaves in a folder that its owner would call empty. */
const SYSTEM_FILES = ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"];
/** What a killed writer leaves, and nothing needs. */
const LITTER = /^((manifest|unfinished)\.json|usage\.waste)\.\d+\.tmp$|^download-\d+\.tmp$/;
const OWN_FILES =
  /^((trunk|codebooks|experts-L\d+)\.bin|tokenizer\.model|usage\.waste|chat_template\.jinja|reclaimed-[0-9a-f]+\.header|(manifest|unfinished|tokenizer|tokenizer_config|specials|chat|vision)\.json)$/;

/** The names that matter in a folder, which need not exist. */
export function namesIn(folder: string): string[] {
  if (!fs.existsSync(folder)) return [];
  const names = attempt(`open ${folder}`, () => fs.readdirSync(folder));
  return names.filter((name) => !SYSTEM_FILES.includes(name) && name !== LOCK_FILE && !LITTER.test(name));
}

export const ownFilesIn = (folder: string): string[] => namesIn(folder).filter((name) => OWN_FILES.test(name));

/** The disk space that our files hold, which is less than their size where they have holes. */
export function bytesHeld(folder: string): number {
  const held = ownFilesIn(folder).map((name) => fs.statSync(path.join(folder, name), { throwIfNoEntry: false }));
  return sum(held.map((stats) => (stats ? Math.min(stats.size, stats.blocks * 512) : 0)));
}

/** The nearest folder on the way to `location` that exists. */
export function existingFolder(location: string): string {
  let folder = path.resolve(location);
  while (!fs.existsSync(folder) && folder !== path.dirname(folder)) folder = path.dirname(folder);
  return folder;
}

/** Infinity on a filesystem that does not say. */
export function freeBytes(location: string): number {
  const { bavail, bsize, blocks } = attempt(`examine ${location}`, () => fs.statfsSync(existingFolder(location)));
  return blocks > 0 ? bavail * bsize : Number.POSITIVE_INFINITY;
}

/**
 * Holds a folder until it is disposed of, or its process dies. It is SQLite's file lock, which works the same way on
 * every system and between the threads of one process.
 */
export function lockFolder(folder: string): Disposable {
  const file = path.join(folder, LOCK_FILE);
  const identity = (): number | undefined => fs.statSync(file, { throwIfNoEntry: false })?.ino;
  const busy = new WasteError("io", `another waste is writing ${folder}: wait for it, or stop it`);
  attempt(`create ${folder}`, () => fs.mkdirSync(folder, { recursive: true }));
  attempt(`write in ${folder}`, () => fs.accessSync(folder, fs.constants.W_OK));
  const database = attempt(`write in ${folder}`, () => new Database(file, { create: true }));
  const opened = identity();
  try {
    database.run("PRAGMA journal_mode = MEMORY");
    database.run("BEGIN EXCLUSIVE");
    // The last holder may have removed the file in between.
    if (opened === undefined || opened !== identity()) throw busy;
  } catch (error) {
    database.close();
    const taken = error === busy || errno(error) === "SQLITE_BUSY";
    throw taken ? busy : new WasteError("io", `cannot lock ${folder}: ${reasonOf(error)}`);
  }
  const removeLitter = (): void => {
    for (const name of fs.readdirSync(folder)) if (LITTER.test(name)) fs.rmSync(path.join(folder, name));
  };
  removeLitter();
  return {
    [Symbol.dispose]() {
      removeLitter();
      // Windows removes no open file.
      if (process.platform === "win32") database.close();
      fs.rmSync(file, { force: true });
      database.close();
    },
  };
}
