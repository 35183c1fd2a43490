// Where a checkpoint's bytes come from.

import fs from "node:fs";
import path from "node:path";
import { attempt, reasonOf, WasteError } from "../errors.ts";

export interface Source {
  /** A folder or a hub name, for messages. */
  name: string;
  /** The size of each file at the top level. */
  sizes: Map<string, number>;
  /** Gives exactly `length` bytes. */
  read(file: string, position: number, length: number): Promise<Uint8Array>;
}

export function folderSource(folder: string): Source {
  const sizes = new Map<string, number>();
  for (const name of attempt(`open the checkpoint ${folder}`, () => fs.readdirSync(folder))) {
    // Links are followed: a folder in the Hugging Face cache holds nothing else.
    const stats = fs.statSync(path.join(folder, name), { throwIfNoEntry: false });
    if (stats?.isFile()) sizes.set(name, stats.size);
  }
  return {
    name: folder,
    sizes,
    async read(name, position, length) {
      const file = path.join(folder, name);
      const bytes = await Bun.file(file)
        .slice(position, position + length)
        .bytes()
        .catch((error) => {
          throw new WasteError("io", `cannot read ${file}: ${reasonOf(error)}`);
        });
      if (bytes.length !== length) throw new WasteError("io", `${file} is truncated`);
      return bytes;
    },
  };
}
