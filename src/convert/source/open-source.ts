// Opens a checkpoint by its folder or its hub name.

import fs from "node:fs";
import { hubNameOf } from "../../store/names.ts";
import { WasteError } from "../../util/errors.ts";
import { type HubOptions, hubSource } from "./hub/source.ts";
import { folderSource, type Source } from "./source.ts";

export interface SourceOptions extends HubOptions {
  /** Treat the name as a hub name even if a local folder has it. */
  hub?: boolean;
}

export async function openSource(name: string, options: SourceOptions = {}): Promise<Source> {
  const stats = options.hub ? undefined : fs.statSync(name, { throwIfNoEntry: false });
  if (stats?.isFile()) {
    const what = name.endsWith(".gguf")
      ? "a GGUF file"
      : /\.(bin|pt|pth|ckpt)$/.test(name)
        ? "a pickle file"
        : "a file";
    throw new WasteError("argument", `${name} is ${what}: name a folder with config.json and safetensors weights`);
  }
  const hubName = stats ? undefined : hubNameOf(name);
  if (hubName) return hubSource(hubName, options);
  if (options.revision) throw new WasteError("argument", `${name} is a folder, and has no revisions`);
  return folderSource(name);
}
