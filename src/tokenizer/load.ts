// Finds a tokenizer in a stored model, in a checkpoint's folder, or in a bare file.

import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import { metadataOf } from "../gguf/gguf.ts";
import type { Metadata } from "../gguf/metadata.ts";
import { sideFile } from "../gguf/side-files.ts";
import type { ModelOnDisk } from "../tensors/stored-model.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { decodeText, parseJson, readSmallFile, validate } from "../util/files.ts";
import type { Control } from "./added-tokens.ts";
import { type IsWord, isBracketed, type MarkupSources, wordTest } from "./added-words.ts";
import { ggufVocabulary } from "./gguf.ts";
import { huggingFaceVocabulary } from "./hugging-face.ts";
import { type RankSplit, rankSplitOf, rankVocabulary } from "./rank-vocabulary.ts";
import { Tokenizer } from "./tokenizer.ts";

/** Gives a small file of a model's folder, or undefined if it has none of that name. */
export type ReadFile = (name: string) => Uint8Array | undefined;

export const RANK_FILE = "tokenizer.model";
export const RELEASE_RANK_FILE = "tiktoken.model";
export const SPECIALS_FILE = "specials.json";
export const TOKENIZER_FILE = "tokenizer.json";
export const TOKENIZER_CONFIG_FILE = "tokenizer_config.json";
export const TEMPLATE_FILE = "chat_template.jinja";
/** A checkpoint has it in a folder of further templates. */
export const TOOL_TEMPLATE_FILE = "tool_use.jinja";
/** Where checkpoints with a processor keep their template. */
export const PROCESSOR_TEMPLATE_FILE = "chat_template.json";
/** Where older checkpoints keep their special tokens. */
export const TOKEN_MAP_FILE = "special_tokens_map.json";

const spelling = z.string().min(1);
const flag = z.boolean().nullish();
const specialsSchema = z.array(z.object({ id: z.int().min(0), text: spelling, special: flag }));
const configSchema = z.object({
  added_tokens_decoder: z.record(z.string().regex(/^\d+$/), z.object({ content: spelling, special: flag })).default({}),
});

/** The names of the reserved ids, from a container's list or a release's config. */
export function namedControls(read: ReadFile, folder: string): Control[] | undefined {
  const parse = <Schema extends z.ZodType>(name: string, schema: Schema): z.output<Schema> | undefined => {
    const bytes = read(name);
    return bytes && validate(schema, parseJson(bytes, path.join(folder, name)), path.join(folder, name));
  };
  const specials = parse(SPECIALS_FILE, specialsSchema);
  const added = specials ? undefined : parse(TOKENIZER_CONFIG_FILE, configSchema)?.added_tokens_decoder;
  const named = added
    ? Object.entries(added).map(([id, { content, special }]) => ({ id: Number(id), text: content, special }))
    : specials;
  return named?.map(({ id, text, special }) => ({ id, text, ...(special && !isBracketed(text) && { special }) }));
}

const stringsIn = (json: unknown): string[] =>
  typeof json === "string" ? [json] : Object.values(Object(json)).flatMap(stringsIn);

function markupSources(read: ReadFile, folder: string): MarkupSources {
  const open = <Content>(name: string, parse: (bytes: Uint8Array, source: string) => Content): Content | undefined => {
    const bytes = read(name);
    return bytes && parse(bytes, path.join(folder, name));
  };
  const [config, tokens, processor] = [TOKENIZER_CONFIG_FILE, TOKEN_MAP_FILE, PROCESSOR_TEMPLATE_FILE].map((name) =>
    Object(open(name, parseJson)),
  );
  const files = [TEMPLATE_FILE, TOOL_TEMPLATE_FILE].map((name) => open(name, decodeText));
  const roles = [config, tokens].flatMap(Object.entries).filter(([key]) => /_token$|_special_tokens$/.test(key));
  return {
    templates: stringsIn([files, config.chat_template, processor.chat_template]),
    roles: stringsIn(roles.map(([, value]) => value)),
  };
}

function fromRanks(bytes: Uint8Array, source: string, named: Control[], isWord: IsWord, split?: RankSplit): Tokenizer {
  return new Tokenizer(rankVocabulary(decodeText(bytes, source), source, named, isWord, split));
}

function fromJson(bytes: Uint8Array, source: string, isWord: IsWord): Tokenizer {
  return new Tokenizer(huggingFaceVocabulary(parseJson(bytes, source), source, isWord));
}

/** `folder` is for messages. A stored model's config may say how text is split for a rank file. */
export function folderTokenizer(read: ReadFile, folder: string, stored?: ModelOnDisk): Tokenizer | undefined {
  const isWord = wordTest(() => markupSources(read, folder));
  for (const name of [RELEASE_RANK_FILE, TOKENIZER_FILE, RANK_FILE]) {
    const bytes = read(name);
    if (!bytes) continue;
    if (name === TOKENIZER_FILE) return fromJson(bytes, path.join(folder, name), isWord);
    const named = namedControls(read, folder);
    if (!named)
      throw new WasteError(
        "malformed",
        `${path.join(folder, SPECIALS_FILE)} is missing, so the control tokens have no names`,
      );
    return fromRanks(bytes, path.join(folder, name), named, isWord, stored && rankSplitOf(stored.config, stored.index));
  }
  return undefined;
}

/** Undefined if the file has no vocabulary. */
export function ggufTokenizer(metadata: Metadata): Tokenizer | undefined {
  const isWord = wordTest(() => markupSources((name) => sideFile(metadata, name), metadata.source));
  const vocabulary = ggufVocabulary(metadata, isWord);
  return vocabulary && new Tokenizer(vocabulary);
}

export const modelTokenizer = (stored: ModelOnDisk): Tokenizer | undefined =>
  stored.gguf ? ggufTokenizer(metadataOf(stored.gguf)) : folderTokenizer(stored.readFile, stored.path, stored);

function filesIn(folder: string): ReadFile {
  return (name) => (fs.existsSync(path.join(folder, name)) ? readSmallFile(path.join(folder, name)) : undefined);
}

/** For a checkpoint's folder or one file. A rank file takes its control tokens' names from the files beside it, if any. */
export function pathTokenizer(location: string): Tokenizer | undefined {
  if (attempt(`open ${location}`, () => fs.statSync(location)).isDirectory())
    return folderTokenizer(filesIn(location), location);
  const bytes = readSmallFile(location);
  if (decodeText(bytes, location).trimStart().startsWith("{")) return fromJson(bytes, location, wordTest());
  const folder = path.dirname(location);
  const belongs = [RANK_FILE, RELEASE_RANK_FILE].includes(path.basename(location));
  return fromRanks(bytes, location, (belongs && namedControls(filesIn(folder), folder)) || [], wordTest());
}
