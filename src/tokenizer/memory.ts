// What a model's tokenizer will take in memory, at its peak while it is parsed.

import fs from "node:fs";
import path from "node:path";
import type { ModelOnDisk } from "../tensors/stored-model.ts";
import { sum } from "../util/units.ts";

// Measured, for each token of a rank file, each byte of a tokenizer.json, and each byte of the lists in a GGUF header.
const BYTES_PER_RANK = 200;
const BYTES_PER_JSON_BYTE = 24;
const BYTES_PER_GGUF_BYTE = 26;

export function tokenizerMemory({ path: folder, gguf }: ModelOnDisk, vocab: number): number {
  if (gguf)
    return (
      BYTES_PER_GGUF_BYTE *
      sum([...gguf.metadata.values()].map((value) => (typeof value === "object" ? value.bytes.length : 0)))
    );
  const json = fs.statSync(path.join(folder, "tokenizer.json"), { throwIfNoEntry: false });
  return json ? json.size * BYTES_PER_JSON_BYTE : vocab * BYTES_PER_RANK;
}
