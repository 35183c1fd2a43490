// Gives one of the user's own models a name in the store. Its files stay where they are.

import fs from "node:fs";
import path from "node:path";
import { ModelFiles } from "../api/model.ts";
import { isAddableName, removeAdded, writeAdded } from "../store/added.ts";
import { findModel, type StoredModel } from "../store/models.ts";
import { fileSafe, ggufStem } from "../store/names.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { realPath } from "../util/files.ts";
import { ollamaNameOf } from "./other-programs.ts";

/** Ollama's files are named by their hashes, so they get the name that Ollama has for them. */
function defaultName(location: string): string {
  const name = ollamaNameOf(location)?.split("/").at(-1) ?? ggufStem(location).replace(/\.waste$/, "");
  return name.split(":").map(fileSafe).join(":");
}

/** `location` is a container's folder, or a GGUF file. A name whose model is missing may be given again. */
export function addModel(location: string, options: { name?: string } = {}): StoredModel {
  attempt(`open the model ${location}`, () => fs.statSync(location));
  const place = path.resolve(new ModelFiles(path.resolve(location)).stored.path);
  const name = options.name ?? defaultName(place);
  if (!isAddableName(name))
    throw new WasteError(
      "argument",
      `${JSON.stringify(name)} cannot be a model's name: give --name up to 128 letters, digits and _ . : -, with a letter or digit first`,
    );
  const holder = findModel(name);
  if (holder && !(holder.isAdded && (holder.state === "missing" || realPath(holder.path) === realPath(place))))
    throw new WasteError(
      "argument",
      `${name} already means ${holder.path}: choose another with --name, or free it with waste rm ${holder.name}`,
    );
  if (holder && holder.name !== name) removeAdded(holder.name);
  writeAdded(name, place);
  return findModel(name) as StoredModel;
}
