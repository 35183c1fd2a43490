// How much of one caller's tokens another may reuse. The count of cached tokens, and the time that a prefill takes, tell a
// caller how much of its prompt another has sent. If reuse could end at any token, a secret could be guessed token by token.

import { commonLength } from "./units.ts";

/** The positions in one block of the prefix cache. */
export const KV_BLOCK_TOKENS = 256;

/**
 * The length of the common prefix of `held` and `target`, rounded down to a whole block, to all of `held`, or to one of `boundaries`:
 * the lengths at which a system prompt, a message or a document of `held` ends.
 */
export function alignedCommonLength(
  held: readonly number[],
  boundaries: Iterable<number>,
  target: readonly number[],
): number {
  const common = commonLength(held, target);
  const ends = [held.length, ...boundaries].filter((end) => end <= common);
  return Math.max(common - (common % KV_BLOCK_TOKENS), ...ends);
}
