// Multi-head latent attention, absorbed: the cache holds one latent and one shared key part for each position, and
// each head's key and value matrices are applied to its query and its result instead.

import type { Compute } from "../../../native/compute.ts";
import { type AttentionShape, absorbQueries, appendToCache, attend } from "../../../native/ops/attention.ts";
import { matmul, matmulHeads, queueMatmul } from "../../../native/ops/matmul.ts";
import { rmsnorm, rotate, rotatePairs, sigmoidGate } from "../../../native/ops/rowwise.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import type { Sublayer } from "../../network.ts";
import type { Indexer } from "./indexer.ts";
import type { Rope } from "./rope.ts";

export interface MlaConfig {
  hidden: number;
  heads: number;
  /** Without it, queries come straight from the input. */
  queryRank: number | undefined;
  rank: number;
  /** A key is `nopeDim` values of its own head, never rotated, then `ropeDim` values that all heads share. */
  nopeDim: number;
  ropeDim: number;
  valueDim: number;
  gated: boolean;
  /** The shared part of each query and key turns with its position. Its pairs are neighbours, or half of it apart. */
  rotation?: { rope: Rope; isInterleaved: boolean };
  /** Of the two latent norms. DeepSeek's and Moonshot's own code has 1e-6 there, whatever the config says. */
  eps?: number;
  /** Makes it sparse. It needs `queryRank`. */
  indexer?: Indexer;
}

export function mla(
  b: Builder,
  { hidden, heads, queryRank, rank, nopeDim, ropeDim, valueDim, gated, rotation, eps = 1e-6, indexer }: MlaConfig,
): Sublayer {
  const entry = rank + ropeDim;
  const queries = heads * (nopeDim + ropeDim);
  const values = heads * valueDim;
  const lowRank = queryRank && {
    down: b.matrix("q_a_proj", queryRank, hidden),
    norm: b.gain("q_a_layernorm", queryRank),
  };
  const w = {
    q: b.matrix(queryRank ? "q_b_proj" : "q_proj", queries, queryRank ?? hidden),
    entry: b.matrix("kv_a_proj_with_mqa", entry, hidden),
    latentNorm: b.gain("kv_a_layernorm", rank),
    kv: b.matrix("kv_b_proj", heads * (nopeDim + valueDim), rank),
    gate: gated ? b.matrix("g_proj", values, hidden) : undefined,
    out: b.matrix("o_proj", hidden, values),
  };
  b.sensitive(4, w.entry, w.kv);
  b.sensitive(2, w.out);
  const scale = (rotation?.rope.scoreFactor ?? 1) / Math.sqrt(nopeDim + ropeDim);
  const shape: AttentionShape = { heads, keyDim: entry, valueOffset: 0, valueDim: rank, scale };
  const slot = b.cache({ heads: 1, entry, every: 1 });
  const scratch = b.scratch({
    low: queryRank ?? 0,
    q: queries,
    added: entry,
    absorbed: heads * entry,
    latents: heads * rank,
    o: values,
    gate: gated ? values : 0,
    angles: rotation ? ropeDim : 0,
  });
  const turn = (cpu: Compute, x: Tensor, angles: Tensor, width: number): void => {
    if (rotation) (rotation.isInterleaved ? rotatePairs : rotate)(cpu, x, angles, width, width - ropeDim);
  };

  return (cpu, out, x, spans, crossLayerBuffer) => {
    const { low, q, added, absorbed, latents, o, gate, angles } = scratch(x.rows);
    queueMatmul(cpu, added, w.entry, x);
    if (w.gate) queueMatmul(cpu, gate, w.gate, x);
    if (lowRank) {
      matmul(cpu, low, lowRank.down, x);
      rmsnorm(cpu, low, low, lowRank.norm, eps);
    }
    matmul(cpu, q, w.q, lowRank ? low : x);
    const latent = added.columns(0, rank);
    rmsnorm(cpu, latent, latent, w.latentNorm, eps);
    rotation?.rope.fill(angles, spans);
    turn(cpu, added, angles, entry);
    turn(cpu, q, angles, nopeDim + ropeDim);
    const chosen = indexer?.(cpu, x, low, spans, crossLayerBuffer);
    absorbQueries(cpu, absorbed, q, w.kv, heads, nopeDim);
    for (const { state, row, tokens, position } of spans) {
      appendToCache(cpu, state.caches[slot], position, added.view(row, tokens));
      const lists = chosen && { every: 1, chosen: chosen.view(row, tokens) };
      attend(cpu, latents.view(row, tokens), absorbed.view(row, tokens), state.caches[slot], position, shape, lists);
    }
    matmulHeads(cpu, o, w.kv, latents, heads);
    if (w.gate) sigmoidGate(cpu, o, gate);
    matmul(cpu, out, w.out, o);
  };
}
