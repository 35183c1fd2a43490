// The vocabulary of a tiktoken rank file. The file does not say how text is split before merging. That is Kimi's way, unless
// the C engine's converter made the file from a tokenizer.json and described another way in the container's config.

import { z } from "zod";
import { WasteError } from "../util/errors.ts";
import { validate } from "../util/files.ts";
import { range } from "../util/units.ts";
import { AddedTokens, type Control } from "./added-tokens.ts";
import type { IsWord } from "./added-words.ts";
import { cutLongText, RESERVED_IDS, splitPieces } from "./kimi.ts";
import { stagedPatterns, wordPattern } from "./patterns.ts";
import { Ranks } from "./ranks.ts";
import { patternSplitter } from "./stages.ts";
import type { Vocabulary } from "./tokenizer.ts";

export interface RankSplit extends Pick<Vocabulary, "cut"> {
  split(text: string): Iterable<string>;
  /** A piece that is a token is taken whole, even if no merges lead to it. */
  prefersWhole: boolean;
  /** How many ids after the ranks are kept for added tokens. Without it, those lie among the ranks or follow without a gap. */
  reservedIds?: number;
}

export const KIMI_SPLIT: RankSplit = {
  split: splitPieces,
  prefersWhole: true,
  cut: cutLongText,
  reservedIds: RESERVED_IDS,
};

const schema = z.object({
  tokenizer_han_split: z.boolean().default(true),
  tokenizer_digit_run: z.literal([1, 3]).default(3),
  tokenizer_pattern: z.literal([0, 1]).default(0),
});

/** Undefined if the config leaves the split as Kimi's. */
export function rankSplitOf(config: unknown, source: string): RankSplit | undefined {
  const keys = validate(schema, config, `${source}: config`);
  const { tokenizer_han_split: splitsHan, tokenizer_digit_run: digits, tokenizer_pattern: pattern } = keys;
  if (pattern === 1) return { split: patternSplitter(stagedPatterns(digits), source), prefersWhole: false };
  if (splitsHan && digits === 3) return undefined;
  // The vocabularies that take digits one by one are also those that keep marks with their letters.
  const marks = digits === 1 ? String.raw`\p{M}` : "";
  const patterns = [...(splitsHan ? [String.raw`\p{Han}+`] : []), wordPattern(digits, marks)];
  return { split: patternSplitter(patterns, source), prefersWhole: digits === 3 };
}

/** `named` are the added tokens that have a spelling, and `source` names the rank file in errors. */
export function rankVocabulary(
  file: string,
  source: string,
  named: Control[],
  isWord: IsWord,
  { split, prefersWhole, cut, reservedIds }: RankSplit = KIMI_SPLIT,
): Vocabulary {
  const byId = new Map(named.map((token) => [token.id, token]));
  const ranks = new Ranks(file, source, reservedIds ? [] : [...byId.keys()]);
  const size = ranks.count + (reservedIds ?? named.filter(({ id }) => id >= ranks.count).length);
  const stray = named.find(({ id }) => id >= size || (reservedIds && id < ranks.count));
  if (stray) {
    const what = `${stray.text} has the id ${stray.id}, which does not follow the ${ranks.count} ranks`;
    throw new WasteError("malformed", `${source}: ${what}, so the rank file may be cut short`);
  }
  const reserved = (id: number): Control => byId.get(id) ?? { id, text: `<|reserved_token_${id}|>` };
  const added = reservedIds ? range(reservedIds).map((index) => reserved(ranks.count + index)) : named;
  const words = named.filter(({ text, special }) => !special && isWord(text));
  const wordBytes = new Map(words.map(({ id, text }) => [id, Buffer.from(text)]));
  const wordFinder = new AddedTokens(words);
  return {
    size,
    controls: added.filter(({ id }) => !wordBytes.has(id)),
    cut,
    bytesOf: (id) => wordBytes.get(id) ?? ranks.bytesOf(id),
    *encodeText(text, out) {
      for (const part of wordFinder.split(text)) {
        if (typeof part === "number") out.push(part);
        else for (const piece of split(part)) yield* ranks.encode(piece, prefersWhole, out);
      }
    },
  };
}
