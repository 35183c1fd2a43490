// Finds the tokens that an automaton allows. Tokens are sorted by their bytes, so that those with a common prefix share a
// walk.

import { range } from "../../util/units.ts";
import type { Automaton, DfaState } from "./automaton.ts";
import type { Mask } from "./masks.ts";

/** Token `id` is `bytes` from `starts[id]` to the next. One with no bytes is never allowed. */
export interface PackedTokens {
  bytes: Uint8Array;
  starts: Int32Array;
}

export function packTokens(tokens: Uint8Array[]): PackedTokens {
  const starts = new Int32Array(tokens.length + 1);
  for (const [id, { length }] of tokens.entries()) starts[id + 1] = starts[id] + length;
  return { bytes: Buffer.concat(tokens), starts };
}

export class SortedVocabulary {
  private readonly order: Int32Array;
  /** For each token in `order`, the length of the prefix that it shares with the one before. */
  private readonly shared: Int32Array;
  /** The tokens again, in order, so that a walk reads memory from start to end. */
  private readonly sorted: PackedTokens;

  constructor(private readonly tokens: PackedTokens) {
    const texts = range(tokens.starts.length - 1).map((id) => Buffer.from(this.bytesOf(id)).toString("latin1"));
    const ids = range(texts.length).filter((id) => texts[id] !== "");
    this.order = Int32Array.from(ids.sort((a, b) => Number(texts[a] > texts[b]) - Number(texts[a] < texts[b])));
    this.shared = this.order.map((id, at) => {
      const [text, before = ""] = [texts[id], texts[this.order[at - 1]]];
      let length = 0;
      while (length < before.length && text[length] === before[length]) length++;
      return length;
    });
    this.sorted = packTokens(ids.map((id) => this.bytesOf(id)));
  }

  bytesOf(id: number): Uint8Array {
    return this.tokens.bytes.subarray(this.tokens.starts[id], this.tokens.starts[id + 1]);
  }

  /** The tokens that can come in this state, after this text, and whether another text could make them differ. */
  allowed(automaton: Automaton, state: DfaState, text: Buffer): { mask: Mask; dependsOnText: boolean } {
    const { order, shared } = this;
    const { bytes, starts } = this.sorted;
    const mask = new Uint32Array(Math.ceil((this.tokens.starts.length - 1) / 32));
    const path: DfaState[] = [state];
    // How many bytes of the previous token the automaton accepted.
    let reached = 0;
    let dependsOnText = false;
    for (let at = 0; at < order.length; at++) {
      if (shared[at] > reached) continue;
      const id = order[at];
      const start = starts[at];
      const length = starts[at + 1] - start;
      for (reached = shared[at]; reached < length; reached++) {
        if (path[reached].recalls.length > 0) {
          dependsOnText = true;
          path[reached] = automaton.recalled(
            path[reached],
            Buffer.concat([text, bytes.subarray(start, start + reached)]),
          );
        }
        const byte = bytes[start + reached];
        const next = path[reached].after[byte] ?? automaton.step(path[reached], byte);
        if (!next) break;
        path[reached + 1] = next;
      }
      if (reached === length) mask[id >>> 5] |= 1 << (id & 31);
    }
    return { mask, dependsOnText };
  }
}
