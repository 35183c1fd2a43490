// A repository of GGUF files: which of them a tag such as Q4_K_M means, and the model that their headers describe.

import path from "node:path";
import { type Gguf, joinShards, type Shard, shardPaths } from "../../gguf/gguf.ts";
import { headerLengths, parseHeader } from "../../gguf/header.ts";
import { type ResolvedModel, resolveModel } from "../../plan/resolved-model.ts";
import { storedGguf } from "../../plan/stored-gguf.ts";
import { endsWithTag, fileSafe, ggufStem, isModelFileName, splitTag } from "../../store/names.ts";
import { WasteError } from "../../util/errors.ts";
import { type HubOptions, hubSource } from "./hub/source.ts";
import { readAhead } from "./read-ahead.ts";
import type { Source } from "./source.ts";

export interface RemoteGguf {
  source: Source;
  /** As the repository's own files have it, in capitals. */
  tag: string;
  /** The shards' paths in the repository. */
  files: string[];
  gguf: Gguf;
  resolved: ResolvedModel;
}

/** In llama.cpp's order of preference. */
const DEFAULT_TAGS = ["Q4_K_M", "Q8_0"];
const QUANTISATION = /(?<=^|[-._])(UD-)?([IT]?Q\d\w*|BF16|FP?16|FP?32|(MX|NV)FP4\w*)(?=$|[-.])/gi;
const HEADERS_AT_ONCE = 4;

/** Thrown by a conversion whose source on the hub is GGUF. `pull` catches it, and downloads instead. */
export class HoldsGguf extends WasteError {
  constructor(name: string) {
    super("argument", `${name} holds GGUF files, which need no converting: get one with waste pull ${name}`);
  }
}

/** A repository that has a checkpoint too counts as a checkpoint, unless the user names a tag. */
export function holdsGguf({ sizes, revision }: Source): boolean {
  const has = (suffix: string): boolean => sizes.keys().some((file) => file.toLowerCase().endsWith(suffix));
  return revision !== undefined && has(".gguf") && !(sizes.has("config.json") && has(".safetensors"));
}

/** Each model's first file, by its tag. That is its quantisation, or its whole name if another model has the same one. */
function modelsIn({ sizes }: Source): Map<string, string> {
  const namesakes = Map.groupBy(sizes.keys().filter(isModelFileName), (file) => ggufStem(file).toUpperCase());
  // A model may be there both whole and in shards. Files of one name in several folders are told apart by their folders.
  const byStem = new Map<string, string>();
  for (const [stem, files] of namesakes) {
    const isSpread = new Set(files.map((file) => path.posix.dirname(file))).size > 1;
    for (const file of files) {
      const folders = isSpread ? file.toUpperCase().split("/").slice(0, -1) : [];
      byStem.set([...folders.map(fileSafe), stem].join("-"), shardPaths(file)[0]);
    }
  }
  const groups = Map.groupBy(byStem, ([stem]) => stem.match(QUANTISATION)?.at(-1) ?? stem);
  return new Map(
    [...groups].flatMap(([tag, models]) => models.map(([stem, file]) => [models.length > 1 ? stem : tag, file])),
  );
}

function chooseModel(source: Source, wanted: string | undefined): [tag: string, file: string] {
  const models = modelsIn(source);
  const tags = [...models.keys()].sort();
  if (tags.length === 0)
    throw new WasteError(
      "argument",
      `${source.name} has no GGUF file of a model: name a repository that has, or leave out the tag for a checkpoint`,
    );
  const matching = (text: string): string[] =>
    models.has(text) ? [text] : tags.filter((tag) => endsWithTag(ggufStem(models.get(tag) as string), text));
  const found = wanted
    ? matching(wanted.toUpperCase())
    : (DEFAULT_TAGS.map(matching).find((matches) => matches.length > 0) ?? tags);
  if (found.length === 1) return [found[0], models.get(found[0]) as string];
  const problem = found.length === 0 ? `has no GGUF file with the tag ${wanted}` : "has several GGUF files that fit";
  const choices = (found.length === 0 ? tags : found).join(", ");
  throw new WasteError("argument", `${source.name} ${problem}: name ${source.name}:TAG with one of ${choices}`);
}

async function readRemoteShard(source: Source, file: string): Promise<Shard> {
  const [name, bytes] = [path.posix.join(source.name, file), source.sizes.get(file) as number];
  let start = Buffer.alloc(0);
  for (const length of headerLengths(bytes)) {
    start = Buffer.concat([start, await source.read(file, start.length, length - start.length)]);
    const header = parseHeader(start, bytes, name);
    if (header) return { path: name, bytes, header };
  }
  throw new WasteError("malformed", `${name} has no whole header`);
}

/** `name` is a hub name, with or without a tag. It reads only headers, and refuses a model that waste could not run. */
export async function openRemoteGguf(name: string, options: HubOptions = {}): Promise<RemoteGguf> {
  const { hub, tag: wanted } = splitTag(name);
  const source = await hubSource(hub, { ...options, gguf: true });
  const [tag, first] = chooseModel(source, wanted);
  const files = shardPaths(first);
  const missing = files.find((file) => !source.sizes.has(file));
  if (missing) throw new WasteError("malformed", `${hub} lacks the shard ${missing}: ask its owner to upload it`);
  const shards: Shard[] = [];
  const reads = files.map((file) => ({ cost: 1, read: () => readRemoteShard(source, file) }));
  for await (const shard of readAhead(reads, HEADERS_AT_ONCE)) shards.push(shard);
  const gguf = joinShards(shards);
  return { source, tag, files, gguf, resolved: resolveModel(storedGguf(gguf)) };
}
