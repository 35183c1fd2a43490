// What a model's tokenizer will take in memory, at its peak while it is parsed.

import fs from "node:fs";
import path from "node:path";

// Measured, for each token of a rank file and for each byte of a tokenizer.json.
const BYTES_PER_RANK = 200;
const BYTES_PER_JSON_BYTE = 24;

export function tokenizerMemory(folder: string, vocab: number): number {
  const json = fs.statSync(path.join(folder, "tokenizer.json"), { throwIfNoEntry: false });
  return json ? json.size * BYTES_PER_JSON_BYTE : vocab * BYTES_PER_RANK;
}
