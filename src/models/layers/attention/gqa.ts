// Grouped-query attention with rotary positions.

import type { Compute } from "../../../native/compute.ts";
import type { Matrix } from "../../../native/formats/matrix.ts";
import { type AttentionShape, appendToCache, attend } from "../../../native/ops/attention.ts";
import { matmul, queueMatmul } from "../../../native/ops/matmul.ts";
import { addBias, copy, rotate, sigmoidGate } from "../../../native/ops/rowwise.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import type { Sublayer } from "../../network.ts";
import { type NormStyle, norm } from "../norm.ts";
import type { Rope } from "./rope.ts";
import { slidingWindow, type Window } from "./window.ts";

export interface GqaConfig {
  hidden: number;
  heads: number;
  cacheHeads: number;
  dim: number;
  /** On the scores. */
  scale: number;
  /** It turns a head's first values. */
  rope: Rope;
  normStyle: NormStyle;
  /** Queries and keys are normalised before they turn: each head by itself, or all heads as one. */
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
  return (cpu, out, { q, k, v }, spans) => {
    for (const { state, row, tokens, position } of spans) {
      appendToCache(cpu, state.caches[slot], position, k.view(row, tokens), v?.view(row, tokens));
      attend(cpu, out.view(row, tokens), q.view(row, tokens), state.caches[slot], position, shape);
    }
  };
}

export function gqa(b: Builder, c: GqaConfig): Sublayer {
  const { hidden, heads, cacheHeads, dim, scale, rope, isGated } = c;
  const [queries, keys] = [heads * dim, cacheHeads * dim];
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
  const normOver = (name: string, all: number): ((cpu: Compute, x: Tensor) => void) | undefined => {
    const width = c.norms === "head" ? dim : all;
    const normalize = c.norms && norm(b, name, width, c.normStyle);
    return normalize && ((cpu, x) => normalize(cpu, x.reshape(width), x.reshape(width)));
  };
  const [queryNorm, keyNorm] = [normOver("q_norm", queries), normOver("k_norm", keys)];
  const sinks = c.hasSinks ? declareSinks(b, heads) : undefined;
  const shape: AttentionShape = { heads, keyDim: dim, valueOffset: dim, valueDim: dim, scale, sinks };
  const mix = c.window
    ? slidingWindow(b, c.window, cacheHeads, 2 * dim, shape)
    : fullAttention(b, cacheHeads, 2 * dim, shape);
  const scratch = b.scratch({
    both: isGated ? 2 * queries : 0,
    q: queries,
    k: keys,
    v: keys,
    angles: rope.dim,
    o: queries,
  });

  return (cpu, out, x, spans) => {
    const t = scratch(x.rows);
    const { both, q, k, v, angles, o } = t;
    queueMatmul(cpu, isGated ? both : q, w.q.matrix, x);
    queueMatmul(cpu, k, w.k.matrix, x);
    matmul(cpu, v, w.v.matrix, x);
    if (w.q.bias) addBias(cpu, isGated ? both : q, w.q.bias);
    if (w.k.bias) addBias(cpu, k, w.k.bias);
    if (w.v.bias) addBias(cpu, v, w.v.bias);
    if (isGated) copy(cpu, q.reshape(dim), both.reshape(2 * dim).columns(0, dim));
    queryNorm?.(cpu, q);
    keyNorm?.(cpu, k);
    rope.fill(angles, spans);
    rotate(cpu, q, angles, dim);
    rotate(cpu, k, angles, dim);
    mix(cpu, o, t, spans);
    if (isGated) sigmoidGate(cpu, o.reshape(dim), both.reshape(2 * dim).columns(dim, dim));
    matmul(cpu, out, w.out.matrix, o);
    if (w.out.bias) addBias(cpu, out, w.out.bias);
  };
}
