// Grouped-query attention with rotary positions.

import type { Backend } from "../../../native/backend.ts";
import type { Matrix } from "../../../native/formats/matrix.ts";
import type { AttentionShape } from "../../../native/ops/attention.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import type { Sublayer } from "../../network.ts";
import { type NormStyle, norm } from "../norm.ts";
import type { Rope } from "./rope.ts";
import { slidingWindow, type Window } from "./window.ts";

export interface GqaConfig {
  hidden: number;
  heads: number;
  kvHeads: number;
  dim: number;
  /** The factor on attention scores. */
  scale: number;
  /** RoPE rotates a head's first values. */
  rope: Rope;
  /** RoPE pairs neighbours, in place of a head's two halves. llama.cpp permutes some families' q and k for that. */
  isInterleaved?: boolean;
  normStyle: NormStyle;
  /** QK-norm, before RoPE: each head by itself, or all heads as one. */
  norms?: "head" | "all";
  /** Each head's query is followed by a gate on its result. */
  isGated?: boolean;
  hasBiases?: boolean;
  hasSinks?: boolean;
  window?: number;
}

export const declareSinks = (b: Builder, heads: number): Matrix =>
  b.floats("sinks", [heads], { noise: { mean: 0, spread: 1 } });

function fullAttention(b: Builder, heads: number, entry: number, shape: AttentionShape): Window {
  const slot = b.cache({ heads, entry, every: 1 });
  b.attends(shape);
  return (backend, out, { q, k, v }, spans) => {
    for (const { state, row, tokens, position } of spans) {
      backend.appendToCache(state.caches[slot], position, k.view(row, tokens), v?.view(row, tokens));
      backend.attend(out.view(row, tokens), q.view(row, tokens), state.caches[slot], position, shape);
    }
  };
}

export function gqa(b: Builder, c: GqaConfig): Sublayer {
  const { hidden, heads, kvHeads, dim, scale, rope, isGated } = c;
  const [queries, keys] = [heads * dim, kvHeads * dim];
  const projection = (name: string, rows: number, cols: number) => ({
    matrix: b.matrix(name, rows, cols),
    bias: c.hasBiases ? b.bias(name, rows) : undefined,
  });
  const w = {
    q: projection("q_proj", isGated ? 2 * queries : queries, hidden),
    k: projection("k_proj", keys, hidden),
    v: projection("v_proj", keys, hidden),
    out: projection("o_proj", hidden, queries),
  };
  b.sensitive(4, w.v.matrix);
  const normOver = (name: string, all: number): ((backend: Backend, x: Tensor) => void) | undefined => {
    const width = c.norms === "head" ? dim : all;
    const normalize = c.norms && norm(b, name, width, c.normStyle);
    return normalize && ((backend, x) => normalize(backend, x.reshape(width), x.reshape(width)));
  };
  const [queryNorm, keyNorm] = [normOver("q_norm", queries), normOver("k_norm", keys)];
  const sinks = c.hasSinks ? declareSinks(b, heads) : undefined;
  const shape: AttentionShape = { heads, keyDim: dim, valueOffset: dim, valueDim: dim, scale, sinks };
  const mix = c.window
    ? slidingWindow(b, c.window, kvHeads, 2 * dim, shape)
    : fullAttention(b, kvHeads, 2 * dim, shape);
  const layout = { width: dim, from: 0, isInterleaved: c.isInterleaved === true };
  const scratch = b.scratch({ both: isGated ? 2 * queries : 0, q: queries, k: keys, v: keys, o: queries });

  return (backend, out, x, spans) => {
    const t = scratch(x.rows);
    const { both, q, k, v, o } = t;
    backend.matmuls([
      [isGated ? both : q, w.q.matrix, x],
      [k, w.k.matrix, x],
      [v, w.v.matrix, x],
    ]);
    if (w.q.bias) backend.addBias(isGated ? both : q, w.q.bias);
    if (w.k.bias) backend.addBias(k, w.k.bias);
    if (w.v.bias) backend.addBias(v, w.v.bias);
    if (isGated) backend.copy(q.reshape(dim), both.reshape(2 * dim).columns(0, dim));
    queryNorm?.(backend, q);
    keyNorm?.(backend, k);
    rope.apply(backend, q, spans, layout);
    rope.apply(backend, k, spans, layout);
    mix(backend, o, t, spans);
    if (isGated) backend.sigmoidGate(o.reshape(dim), both.reshape(2 * dim).columns(dim, dim));
    backend.matmul(out, w.out.matrix, o);
    if (w.out.bias) backend.addBias(out, w.out.bias);
  };
}
