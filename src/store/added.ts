// The names that `waste add` gives to the user's own models. `added/NAME.path` holds a path. They are kept apart from the
// pulled models, whose files `waste rm` deletes.

import fs from "node:fs";
import path from "node:path";
import { attempt } from "../util/errors.ts";
import { listFolderIfAny, writeAtomically } from "../util/files.ts";
import { dataFolder } from "../util/folders.ts";
import { fileNameOf, nameInFile } from "./names.ts";

const SUFFIX = ".path";

const addedFolder = (): string => path.join(dataFolder(), "added");
const entryOf = (name: string): string => path.join(addedFolder(), fileNameOf(name) + SUFFIX);

/** It has no slash, so it never hides a hub name. */
export const isAddableName = (name: string): boolean => /^\w[\w.:-]{0,127}$/.test(name);

export const addedNames = (): string[] =>
  listFolderIfAny(addedFolder())
    .filter((file) => file.endsWith(SUFFIX))
    .map((file) => nameInFile(file.slice(0, -SUFFIX.length)))
    .filter(isAddableName)
    .sort();

export const addedPath = (name: string): string =>
  attempt(`read ${entryOf(name)}`, () => fs.readFileSync(entryOf(name), "utf8"));

export function writeAdded(name: string, location: string): void {
  attempt(`write ${addedFolder()}`, () => fs.mkdirSync(addedFolder(), { recursive: true }));
  writeAtomically(entryOf(name), location);
}

export const removeAdded = (name: string): void => fs.rmSync(entryOf(name), { force: true });
