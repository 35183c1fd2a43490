// Compressed attention: all heads share one entry for each position, as both key and value. A query sees a window of
// them, and beyond it entries that each pool a group of positions: all of those, or the ones that an indexer chooses.

import type { AttentionShape } from "../../../native/ops/attention.ts";
import type { Builder } from "../../builder.ts";
import type { Sublayer } from "../../network.ts";
import { norm } from "../norm.ts";
import { declareSinks } from "./gqa.ts";
import type { Indexer } from "./indexer.ts";
import type { KeyCache } from "./pooling.ts";
import type { Rope } from "./rope.ts";
import { slidingWindow } from "./window.ts";

export interface CompressedConfig {
  hidden: number;
  heads: number;
  dim: number;
  queryRank: number;
  /** The output projection is low-rank: each of this many groups of heads is first projected to `outputRank`. */
  groups: number;
  outputRank: number;
  window: number;
  /** RoPE rotates a head's last values. */
  rope: Rope;
  eps: number;
  pooled?: KeyCache;
  indexer?: Indexer;
}

export function compressedAttention(b: Builder, c: CompressedConfig): Sublayer {
  const { hidden, heads, dim, queryRank, groups, rope, pooled } = c;
  const narrow = groups * c.outputRank;
  const w = {
    low: b.matrix("q_a_proj", queryRank, hidden),
    q: b.matrix("q_b_proj", heads * dim, queryRank),
    k: b.matrix("kv_proj", dim, hidden),
    narrow: b.matrix("o_a_proj", narrow, (heads * dim) / groups),
    out: b.matrix("o_b_proj", hidden, narrow),
  };
  b.sensitive(4, w.k);
  b.sensitive(2, w.out);
  const [lowNorm, keyNorm] = [norm(b, "q_a_norm", queryRank, c), norm(b, "kv_norm", dim, c)];
  const sinks = declareSinks(b, heads);
  const shape: AttentionShape = { heads, keyDim: dim, valueOffset: 0, valueDim: dim, scale: dim ** -0.5, sinks };
  const mix = slidingWindow(b, c.window, 1, dim, shape);
  if (pooled) b.attends(shape, { every: pooled.every, maxKeys: c.indexer?.maxKeys });
  const layout = rope.trailing(dim, true);
  const scratch = b.scratch({ low: queryRank, q: heads * dim, k: dim, o: heads * dim, narrow });

  return (backend, out, x, spans, crossLayerBuffer) => {
    const { low, q, k, o, narrow } = scratch(x.rows);
    backend.matmuls([
      [k, w.k, x],
      [low, w.low, x],
    ]);
    lowNorm(backend, low, low);
    keyNorm(backend, k, k);
    backend.matmul(q, w.q, low);
    backend.rmsnorm(q.reshape(dim), q.reshape(dim), undefined, c.eps);
    rope.apply(backend, q, spans, layout);
    rope.apply(backend, k, spans, layout);
    pooled?.append(backend, x, spans);
    const chosen = c.indexer?.select(backend, x, low, spans, crossLayerBuffer);
    mix(backend, o, { q, k, distant: pooled && { ...pooled, chosen } }, spans);
    // The values were rotated by their positions, so rotating the result back leaves only their distance from the query.
    rope.apply(backend, o, spans, layout, -1);
    backend.matmulHeads(narrow, w.narrow, o, groups);
    backend.matmul(out, w.out, narrow);
  };
}
