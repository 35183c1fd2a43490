// Finds a model's chat format.

import path from "node:path";
import type { ModelFiles } from "../../api/model.ts";
import type { ReadFile } from "../../tokenizer/load.ts";
import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import type { ChatFormat } from "../format.ts";
import { dsmlFormat } from "./dsml.ts";
import { jinjaFormat } from "./jinja.ts";
import { kimiLinearFormat } from "./kimi-linear.ts";
import { K3_MARKUP, KIMI_LINEAR_MARKUP, readRoleMarkup, roleMarkupFormat } from "./role-markup.ts";
import { xtmlFormat } from "./xtml.ts";

const found = new WeakMap<object, ChatFormat | undefined>();

/** Undefined for a model that only continues text. */
export function chatFormat(files: Pick<ModelFiles, "stored" | "tokenizer">): ChatFormat | undefined {
  const { stored, tokenizer } = files;
  return found.getOrInsertComputed(files, () => tokenizer && detectFormat(stored.readFile, stored.path, tokenizer));
}

/** Chooses the format from a model's files and control tokens. `folder` names the model in errors. */
export function detectFormat(read: ReadFile, folder: string, tokenizer: Tokenizer): ChatFormat | undefined {
  const [file, source] = [read("chat.json"), path.join(folder, "chat.json")];
  const markup = file && readRoleMarkup(file, source, tokenizer);
  // An unchanged stock chat.json covers only a part of its model's format, so the built-in format is used instead.
  if (markup && ![K3_MARKUP, KIMI_LINEAR_MARKUP].some((stock) => Bun.deepEquals(markup, stock)))
    return roleMarkupFormat(markup, source, tokenizer);
  return (
    xtmlFormat(tokenizer) ??
    jinjaFormat(read, folder, tokenizer) ??
    dsmlFormat(tokenizer) ??
    kimiLinearFormat(tokenizer)
  );
}
