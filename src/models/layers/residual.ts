// Residual schemes: how a sublayer's input is made from what the layers before it wrote.

import { z } from "zod";
import { MAX_STREAMS, restWidth } from "../../native/ops/hyper.ts";
import type { Tensor } from "../../native/tensor.ts";
import { range } from "../../util/units.ts";
import type { Builder } from "../builder.ts";
import { epsilon } from "../config.ts";
import type { PreNorm, Rename, Residual } from "../network.ts";
import { type NormStyle, norm } from "./norm.ts";

const NORMS = { attention: "input_layernorm", mlp: "post_attention_layernorm", output: "norm" };
const MIXES = { attention: "self_attention_res", mlp: "mlp_res", output: "output_attn_res" };
const HYPER = { attention: "hc_attn", mlp: "hc_ffn", output: "hc_head" };

export interface ResidualScheme extends Residual {
  /** Declares the weights before one sublayer. The output's layer is the one after the last. */
  preNorm(b: Builder, place: keyof typeof NORMS, layer: number): PreNorm;
}

/** x += factor * output */
export const plainResidual = (hidden: number, style: NormStyle, factor: number = 1): ResidualScheme => ({
  add: (backend, { x }, output) => backend.add(x, output, factor),
  preNorm(b, place) {
    const normalize = norm(b, NORMS[place], hidden, style);
    return (backend, out, { x }) => normalize(backend, out, x);
  },
});

/** K3's scheme: the stream restarts every `blockSize` layers, and a sublayer reads a softmax mix of it and earlier blocks. */
export function attentionResiduals(
  b: Builder,
  hidden: number,
  eps: number,
  layers: number,
  blockSize: number,
): ResidualScheme {
  const blocksOf = b.crossLayerBuffer(hidden * Math.ceil(layers / blockSize));
  return {
    ...plainResidual(hidden, { eps }),
    preNorm(b, place, layer) {
      const normalize = norm(b, NORMS[place], hidden, { eps });
      const query = b.floats(`${MIXES[place]}_proj.weight`, [1, hidden], {
        noise: { mean: 0, spread: 0.05 * hidden ** -0.5 },
      });
      const mix = { norm: b.gain(`${MIXES[place]}_norm`, hidden), query, eps };
      const finished = Math.ceil((layer + Number(place === "mlp")) / blockSize);
      return (backend, out, { x, crossLayerBuffer }) => {
        if (finished > 0) backend.mixResiduals(out, x, blocksOf(crossLayerBuffer), finished, mix);
        normalize(backend, out, finished > 0 ? out : x);
        if (place !== "attention" || layer % blockSize !== 0) return;
        backend.copy(blocksOf(crossLayerBuffer).columns(finished * hidden, hidden), x);
        backend.zero(x);
      };
    },
  };
}

export const hyperKeys = {
  hc_mult: z.int().min(1).max(MAX_STREAMS).default(4),
  hc_sinkhorn_iters: z.int().min(1).max(1000).default(20),
  hc_eps: epsilon.default(1e-6),
};

/** The names that transformers holds these weights under. */
export const HYPER_RENAMES: Rename[] = [
  [/\.(attn|ffn)_hc\./, ".hc_$1_"],
  [/hc_head\.hc_/, "hc_head_"],
];

/** Several residual streams, each starting as the embedding. The head reads their mean, or weighs them as a sublayer does. */
export function hyperConnections(
  b: Builder,
  c: z.output<z.ZodObject<typeof hyperKeys>> & { hidden_size: number; rms_norm_eps: number },
  output: "mean" | "weighted",
): ResidualScheme {
  const { hidden_size: hidden, hc_mult: streams } = c;
  const settings = { streams, rounds: c.hc_sinkhorn_iters, normEps: c.rms_norm_eps, eps: c.hc_eps };
  const restOf = b.crossLayerBuffer(restWidth(streams, hidden));
  const others = (crossLayerBuffer: Tensor): Tensor[] =>
    range(streams - 1).map((i) => restOf(crossLayerBuffer).columns(i * hidden, hidden));
  const mean: PreNorm = (backend, out, { x, crossLayerBuffer }) => {
    backend.copy(out, x, 1 / streams);
    for (const stream of others(crossLayerBuffer)) backend.add(out, stream, 1 / streams);
  };
  const weighted = (b: Builder, name: string, isLast: boolean): PreNorm => {
    const outputs = isLast ? streams : (2 + streams) * streams;
    const noise = { mean: 0, spread: (streams * hidden) ** -0.5 };
    const w = {
      projection: b.floats(`${name}_fn`, [outputs, streams * hidden], { noise }),
      base: b.floats(`${name}_base`, [outputs], { noise: { mean: 0, spread: 0.1 } }),
      scales: b.floats(`${name}_scale`, [isLast ? 1 : 3], { noise: { mean: 0.5, spread: 0.1 } }),
    };
    return (backend, out, { x, crossLayerBuffer }) => backend.mixStreams(out, x, restOf(crossLayerBuffer), w, settings);
  };
  return {
    add: (backend, { x, crossLayerBuffer }, result) =>
      backend.addToStreams(x, restOf(crossLayerBuffer), result, streams),
    preNorm(b, place, layer) {
      const normalize = norm(b, NORMS[place], hidden, { eps: c.rms_norm_eps });
      const isLast = place === "output";
      const collapse = isLast && output === "mean" ? mean : weighted(b, HYPER[place], isLast);
      return (backend, out, stream) => {
        if (layer === 0 && place === "attention")
          for (const other of others(stream.crossLayerBuffer)) backend.copy(other, stream.x);
        collapse(backend, out, stream);
        normalize(backend, out, out);
      };
    },
  };
}
