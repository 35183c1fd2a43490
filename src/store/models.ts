// The model store. `models/OWNER/NAME` is a container's folder, or a file with the path of one on another drive.

import fs from "node:fs";
import path from "node:path";
import { holdsWeights, UNFINISHED_FILE } from "../container/container.ts";
import { bytesHeld, lockFolder, namesIn, ownFilesIn } from "../container/folder.ts";
import { isAlteredManifest, MANIFEST_FILE } from "../container/manifest.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { listFolderIfAny, parseJson, readSmallFile, writeAtomically } from "../util/files.ts";
import { dataFolder } from "../util/folders.ts";
import { adviceOn, hubNameOf, isHubName, releasesOf } from "./names.ts";
import { readReceipt } from "./receipt.ts";
import { removeSpareManifest } from "./spare-manifest.ts";

export interface StoredModel {
  name: string;
  folder: string;
  /** `missing` is a folder that is gone, such as one on a drive that is unplugged, or that now holds another model. */
  state: "ready" | "unfinished" | "missing";
  /** The disk space that it takes now. */
  bytes: number;
}

export const storePath = (name: string = ""): string => path.join(dataFolder(), "models", name);

export const isFolder = (place: string): boolean =>
  fs.statSync(place, { throwIfNoEntry: false })?.isDirectory() === true;
const entriesOf = (folder: string): string[] => (isFolder(folder) ? listFolderIfAny(folder).sort() : []);

/** Whether a folder holds only the user's own files, which `waste rm` leaves behind. */
const isRemnant = (entry: string): boolean =>
  isFolder(entry) && namesIn(entry).length > 0 && ownFilesIn(entry).length === 0;

function storedNames(): string[] {
  return entriesOf(storePath())
    .flatMap((owner) => entriesOf(storePath(owner)).map((name) => `${owner}/${name}`))
    .filter((name) => isHubName(name) && !/\.\d+\.tmp$/.test(name) && fs.existsSync(storePath(name)))
    .filter((name) => !isRemnant(storePath(name)));
}

/** Whether the container in a folder, finished or not, came from that hub name. Undefined if it cannot be read. */
export function cameFrom(folder: string, name: string): boolean | undefined {
  const isFinished = fs.existsSync(path.join(folder, MANIFEST_FILE)) || holdsWeights(folder);
  const receipt = isFinished ? readReceipt(folder) : undefined;
  if (receipt) return receipt.hub.toLowerCase() === name.toLowerCase();
  const file = path.join(folder, isFinished ? MANIFEST_FILE : UNFINISHED_FILE);
  try {
    const json = parseJson(readSmallFile(file), file);
    const { origin, source } = Object(json);
    const isSame = String(isFinished ? origin?.hub : source).toLowerCase() === name.toLowerCase();
    // Damage may lie in the name itself.
    return isSame || (isFinished && isAlteredManifest(json) ? undefined : false);
  } catch {
    return undefined;
  }
}

function inspectEntry(name: string): StoredModel {
  const entry = storePath(name);
  const folder = isFolder(entry) ? entry : attempt(`read ${entry}`, () => fs.readFileSync(entry, "utf8")).trim();
  const isOurs = folder === entry || (path.isAbsolute(folder) && cameFrom(folder, name) !== false);
  const has = (file: string): boolean => isOurs && fs.existsSync(path.join(folder, file));
  const isFinished = has(MANIFEST_FILE) || (isOurs && holdsWeights(folder));
  const state = isFinished ? "ready" : has(UNFINISHED_FILE) || folder === entry ? "unfinished" : "missing";
  return { name, folder, state, bytes: state === "missing" ? 0 : bytesHeld(folder) };
}

export const listModels = (): StoredModel[] => storedNames().map(inspectEntry);

/** Finds a model by its hub name in any case, a short name, or the part after the slash. */
export function findModel(text: string): StoredModel | undefined {
  const named = (wanted: string): string[] =>
    storedNames().filter((name) =>
      [name, name.split("/")[1]].some((form) => form.toLowerCase() === wanted.toLowerCase()),
    );
  const releases = releasesOf(text)
    .map(named)
    .filter((names) => names.length > 0);
  const found = releases.find(([name]) => inspectEntry(name).state === "ready") ?? releases[0] ?? named(text);
  if (found.length > 1 && !found.includes(text))
    throw new WasteError("argument", `${text} could be ${found.join(" or ")}: give the whole name`);
  return found.length === 0 ? undefined : inspectEntry(found.includes(text) ? text : found[0]);
}

/** The folder that a user means: a container at that path, else the store's model of that name, else the path. */
export function locateModel(text: string): string {
  const stored = fs.existsSync(path.join(text, MANIFEST_FILE)) ? undefined : findModel(text);
  if (stored?.state === "missing")
    throw new WasteError(
      "io",
      `${stored.name} was pulled to ${stored.folder}, and is not there now: is its drive connected?`,
    );
  if (stored?.state === "unfinished" && !fs.existsSync(text))
    throw new WasteError("malformed", `${stored.name} is an unfinished pull: resume it with waste pull ${stored.name}`);
  if (stored?.state === "ready") return stored.folder;
  const isThere = fs.existsSync(text);
  if (isThere) return text;
  // A mistyped path is no hub name.
  const hub = /\.(waste|gguf)$/i.test(text) || fs.existsSync(text.split("/")[0]) ? undefined : hubNameOf(text);
  if (hub)
    throw new WasteError(
      "io",
      `${hub} is not here: get it with waste pull ${text}, or see what it needs with waste plan ${text}`,
    );
  attempt(`open the model ${text}`, () => fs.statSync(text, { throwIfNoEntry: false }));
  throw new WasteError("io", `cannot open the model ${text}: no such file or folder; ${adviceOn(text)}`);
}

/** Records that a model is in a folder outside the store. */
export function linkModel(name: string, folder: string): void {
  const entry = storePath(name);
  attempt(`write ${entry}`, () => fs.mkdirSync(path.dirname(entry), { recursive: true }));
  writeAtomically(entry, `${path.resolve(folder)}\n`);
}

/** Deletes the model's own files, and its folder if nothing else is in it. */
export function removeModel({ name, folder, state }: StoredModel): void {
  const removeIfEmpty = (place: string): void => {
    try {
      fs.rmdirSync(place);
    } catch {
      // It holds something else, or is a drive's root.
    }
  };
  attempt(`remove ${name}`, () => {
    if (state !== "missing") {
      using _lock = lockFolder(folder);
      // The manifest goes first, so that half a model never opens.
      for (const file of [MANIFEST_FILE, `${MANIFEST_FILE}.damaged`])
        fs.rmSync(path.join(folder, file), { force: true });
      for (const file of ownFilesIn(folder)) {
        // A repair keeps the damaged copy of a file that users may edit.
        fs.rmSync(path.join(folder, `${file}.damaged`), { force: true });
        fs.rmSync(path.join(folder, file));
      }
    }
    removeSpareManifest(name);
    if (state !== "missing") removeIfEmpty(folder);
    if (!isFolder(storePath(name))) fs.rmSync(storePath(name), { force: true });
    removeIfEmpty(path.dirname(storePath(name)));
  });
}
