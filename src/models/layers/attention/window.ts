// A sliding window. The latest entries lie in a ring, which is a recurrent state: its size does not grow with the text.

import type { Backend } from "../../../native/backend.ts";
import { type AttentionShape, cacheOver } from "../../../native/ops/attention.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import { MOST_DRAFTS, type Span } from "../../network.ts";
import { stretches } from "./recurrence.ts";

/** The positions that enter the ring together, before any of them attends. Drafts so overwrite none that is still needed. */
const AT_ONCE = MOST_DRAFTS + 1;
export const MAX_WINDOW = 2 ** 16;

export interface WindowInputs {
  q: Tensor;
  k: Tensor;
  /** Absent if the values are part of the keys. */
  v?: Tensor;
  /** Entries of a cache that the queries see as well: all that they have reached, or those chosen for each. */
  distant?: { slot: number; every: number; chosen?: Tensor };
}

export type Window = (backend: Backend, out: Tensor, inputs: WindowInputs, spans: readonly Span[]) => void;

/** A query sees its own position and the `window - 1` before it. */
export function slidingWindow(b: Builder, window: number, heads: number, entry: number, shape: AttentionShape): Window {
  const slot = b.state(heads * (window + AT_ONCE) * entry);
  return (backend, out, { q, k, v, distant }, spans) => {
    for (const { state, row, tokens, position } of stretches(backend, spans, slot, AT_ONCE)) {
      const ring = { ...cacheOver(state.recurrent[slot].reshape(entry), heads), isRing: true };
      const lists = { recent: { ring, window }, every: distant?.every, chosen: distant?.chosen?.view(row, tokens) };
      const cache = distant ? state.caches[distant.slot] : ring;
      backend.appendToCache(ring, position, k.view(row, tokens), v?.view(row, tokens));
      backend.attend(out.view(row, tokens), q.view(row, tokens), cache, position, shape, lists);
    }
  };
}
