// Finds a model's chat format.

import { fileIn, readOptionalFile } from "../container/container.ts";
import type { ModelFiles } from "../engine/model.ts";
import { affixFormat } from "./affixes.ts";
import type { ChatFormat } from "./format.ts";
import { jinjaFormat } from "./jinja.ts";
import { kimiLinearFormat } from "./kimi-linear.ts";

/** Undefined for a model that only continues text. */
export function chatFormat({
  container,
  tokenizer,
}: Pick<ModelFiles, "container" | "tokenizer">): ChatFormat | undefined {
  if (!tokenizer) return undefined;
  const read = (name: string): Uint8Array | undefined => readOptionalFile(container, name);
  const affixes = read("chat.json");
  const own = affixes && affixFormat(affixes, fileIn(container, "chat.json"), tokenizer);
  return own ?? kimiLinearFormat(tokenizer) ?? jinjaFormat(read, container.folder, tokenizer);
}
