// Opens a tokenizer without its model.

import fs from "node:fs";
import path from "node:path";
import { openContainer } from "../container/container.ts";
import { MANIFEST_FILE } from "../container/manifest.ts";
import { storedContainer } from "../container/stored-container.ts";
import { isGgufFile, localShardPaths, metadataOf, readShard } from "../gguf/gguf.ts";
import { ggufTokenizer, modelTokenizer, pathTokenizer, RANK_FILE, TOKENIZER_FILE } from "../tokenizer/load.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import { WasteError } from "../util/errors.ts";

/** `location` is a container, a GGUF file, a checkpoint's folder or a tokenizer's file. It reads no weights. */
export function openTokenizer(location: string): Tokenizer {
  if (isGgufFile(location)) {
    const { path, header } = readShard(localShardPaths(location)[0]);
    const tokenizer = ggufTokenizer(metadataOf({ path, ...header }));
    if (!tokenizer) throw new WasteError("malformed", `${location} has no tokenizer`);
    return tokenizer;
  }
  const isContainer = fs.existsSync(path.join(location, MANIFEST_FILE));
  const tokenizer = isContainer ? modelTokenizer(storedContainer(openContainer(location))) : pathTokenizer(location);
  if (!tokenizer) throw new WasteError("malformed", `${location} has no ${RANK_FILE} or ${TOKENIZER_FILE}`);
  return tokenizer;
}
