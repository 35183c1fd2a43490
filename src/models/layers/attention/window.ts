// A sliding window. Its KV cache is a ring buffer, which counts as a recurrent state, since it does not grow with the text.

import type { Backend } from "../../../native/backend.ts";
import { type AttentionShape, cacheOver } from "../../../native/ops/attention.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import { MOST_DRAFTS, type Span } from "../../network.ts";
import { stretches } from "./recurrence.ts";

/** The most positions that are appended at once. The ring has this much spare, so drafts overwrite nothing still needed. */
const AT_ONCE = MOST_DRAFTS + 1;
export const MAX_WINDOW = 2 ** 16;

export interface WindowInputs {
  q: Tensor;
  k: Tensor;
  /** Absent if the values are part of the keys. */
  v?: Tensor;
  /** A KV cache that the queries see besides the window: all its earlier entries, or those that an indexer selected. */
  distant?: { slot: number; every: number; chosen?: Tensor };
}

export type Window = (backend: Backend, out: Tensor, inputs: WindowInputs, spans: readonly Span[]) => void;

/** A query sees its own position and the `window - 1` before it. */
export function slidingWindow(b: Builder, window: number, heads: number, entry: number, shape: AttentionShape): Window {
  const slot = b.state(heads * (window + AT_ONCE) * entry);
  b.attends(shape, { maxKeys: window });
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
