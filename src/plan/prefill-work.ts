// What the prefill of a prompt takes: its multiply-adds, and the bytes that it reads from disk.

import type { AttentionCost } from "../models/network.ts";
import { sum } from "../util/units.ts";
import { expertsUsed } from "./expert-reuse.ts";
import type { Work } from "./info.ts";

/** The length of the prompt whose time is forecast, for a model whose context holds it. */
export const LONG_PROMPT = 10_000;

/** Multiply-adds, by the kind of kernel that does them. */
export type MultiplyAdds = Record<"trunk" | "experts" | "attention" | "recurrence", number>;

/** The sum of `min(most, floor(n / every))` for n from 1 to `tokens`. */
function keysSeen(tokens: number, every: number, most: number): number {
  const keys = Math.min(most, Math.floor(tokens / every));
  return keys * (tokens + 1) - (every * keys * (keys + 1)) / 2;
}

function attentionOver(tokens: number, { perKey, every = 1, maxKeys = tokens, minKeys = 1 }: AttentionCost): number {
  const free = Math.min(tokens, minKeys * every - 1);
  return perKey * (keysSeen(tokens, every, maxKeys) - keysSeen(free, every, maxKeys));
}

/** The mean for each token of a prompt that starts a sequence. */
export function prefillMultiplyAdds(work: Work, tokens: number): MultiplyAdds {
  const { trunk, experts, head, tail } = work;
  return {
    trunk: trunk - tail.trunk + (tail.trunk + head) / tokens,
    experts: experts - tail.experts + tail.experts / tokens,
    attention: sum(work.attention.map((cost) => attentionOver(tokens, cost))) / tokens,
    recurrence: work.recurrence,
  };
}

export interface PrefillReads {
  batch: number;
  /** The share of a layer's experts that one token uses. */
  routed: number;
  /** Bytes of the experts that the cache has no room for, and of the trunk that is streamed. */
  uncached: number;
  streamed: number;
}

/** Each batch reads the streamed trunk, and those uncached experts that any of its tokens uses. */
export function prefillBytes(tokens: number, { batch, routed, uncached, streamed }: PrefillReads): number {
  const pass = (size: number): number => (size > 0 ? expertsUsed(routed, size) * uncached + streamed : 0);
  return Math.floor(tokens / batch) * pass(batch) + pass(tokens % batch);
}
