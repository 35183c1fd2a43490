// Compressed attention: all heads share one entry for each position, as both key and value. A query sees a window of
// them, and beyond it entries that each pool a group of positions: all of those, or the ones that an indexer chooses.

import type { AttentionShape } from "../../../native/ops/attention.ts";
import { matmul, matmulHeads, queueMatmul } from "../../../native/ops/matmul.ts";
import { rmsnorm, rotatePairs } from "../../../native/ops/rowwise.ts";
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
  /** The heads' results are narrowed in this many groups, each to `outputRank`. */
  groups: number;
  outputRank: number;
  window: number;
  /** It turns a head's last values. */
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
  const scratch = b.scratch({ low: queryRank, q: heads * dim, k: dim, angles: rope.dim, o: heads * dim, narrow });

  return (cpu, out, x, spans, crossLayerBuffer) => {
    const { low, q, k, angles, o, narrow } = scratch(x.rows);
    queueMatmul(cpu, k, w.k, x);
    matmul(cpu, low, w.low, x);
    lowNorm(cpu, low, low);
    keyNorm(cpu, k, k);
    matmul(cpu, q, w.q, low);
    rmsnorm(cpu, q.reshape(dim), q.reshape(dim), undefined, c.eps);
    rope.fill(angles, spans);
    rotatePairs(cpu, q, angles, dim);
    rotatePairs(cpu, k, angles, dim);
    pooled?.append(cpu, x, spans);
    mix(
      cpu,
      o,
      { q, k, distant: pooled && { ...pooled, chosen: c.indexer?.(cpu, x, low, spans, crossLayerBuffer) } },
      spans,
    );
    // The values turned with their positions, so turning the result back leaves only their distance from the query.
    rope.fill(angles, spans, -1);
    rotatePairs(cpu, o, angles, dim);
    matmulHeads(cpu, narrow, w.narrow, o, groups);
    matmul(cpu, out, w.out, narrow);
  };
}
