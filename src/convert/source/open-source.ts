// Opens a checkpoint by its folder or its hub name.

import fs from "node:fs";
import { isGgufFile } from "../../gguf/gguf.ts";
import { findModel } from "../../store/models.ts";
import { hubNameOf, splitTag } from "../../store/names.ts";
import { WasteError } from "../../util/errors.ts";
import { type HubOptions, hubSource } from "./hub/source.ts";
import { HoldsGguf } from "./remote-gguf.ts";
import { folderSource, type Source } from "./source.ts";

export interface SourceOptions extends HubOptions {
  /** Treat the name as a hub name even if a local folder has it. */
  hub?: boolean;
}

const needsNoConverting = (name: string, what: string = "a GGUF file"): WasteError =>
  new WasteError(
    "argument",
    `${name} is ${what}, which waste run takes as it is: a checkpoint is a folder with config.json and safetensors weights`,
  );

export async function openSource(name: string, options: SourceOptions = {}): Promise<Source> {
  const stats = options.hub ? undefined : fs.statSync(name, { throwIfNoEntry: false });
  if (stats?.isFile()) {
    if (/\.gguf$/i.test(name) || isGgufFile(name)) throw needsNoConverting(name);
    const what = /\.(bin|pt|pth|ckpt)$/.test(name) ? "a pickle file" : "a file";
    throw new WasteError("argument", `${name} is ${what}: name a folder with config.json and safetensors weights`);
  }
  const hubName = stats ? undefined : hubNameOf(name);
  if (hubName && splitTag(hubName).tag) throw new HoldsGguf(hubName);
  const stored = stats || hubName ? undefined : findModel(name);
  if (stored) throw needsNoConverting(name, "a model in the store");
  if (hubName) return hubSource(hubName, options);
  if (options.revision) throw new WasteError("argument", `${name} is a folder, and has no revisions`);
  return folderSource(name);
}
