// What Llama and the families that follow it share: their config keys, and layers of GQA with plain residuals.

import { z } from "zod";
import type { Config } from "../container/manifest.ts";
import { range } from "../units.ts";
import type { Builder } from "./builder.ts";
import { epsilon, headCount, headWidth, layerCount, refuse, vocabSize, width } from "./config.ts";
import { embeddingAndHead } from "./layers/embedding.ts";
import { gqa } from "./layers/gqa.ts";
import { Rope } from "./layers/rope.ts";
import type { Definition, Layer } from "./network.ts";

const rope = z.object({
  rope_type: z.string().optional(),
  type: z.string().optional(),
  rope_theta: z.number().gt(0).optional(),
});

export const gqaSchema = z.object({
  vocab_size: vocabSize,
  hidden_size: width,
  intermediate_size: width,
  num_hidden_layers: layerCount,
  num_attention_heads: headCount,
  num_key_value_heads: headCount.optional(),
  head_dim: headWidth.optional(),
  hidden_act: z.literal("silu").default("silu"),
  rms_norm_eps: epsilon.default(1e-6),
  max_position_embeddings: z.int().min(1).default(2048),
  tie_word_embeddings: z.boolean().default(false),
  attention_bias: z.boolean().default(false),
  mlp_bias: z.boolean().default(false),
  rope_theta: z.number().gt(0).default(10000),
  rope_interleaved: z.boolean().default(false),
  // transformers 5 saves the first, and earlier versions the second.
  rope_parameters: rope.optional(),
  rope_scaling: rope.optional(),
});

export interface GqaStack {
  name: string;
  config: Config;
  source: string;
  /** On attention scores. The default is 1 / sqrt(head width). */
  attentionScale?: number;
  feedForward(b: Builder): Pick<Layer, "mlp" | "moe">;
}

export function gqaStack(b: Builder, c: z.output<typeof gqaSchema>, stack: GqaStack): Definition {
  const { hidden_size: hidden, num_attention_heads: heads, num_key_value_heads: cacheHeads = heads } = c;
  const dim = c.head_dim ?? Math.floor(hidden / heads);
  const rotation = c.rope_scaling ?? c.rope_parameters;
  const ropeType = rotation?.rope_type ?? rotation?.type ?? "default";
  refuse(stack.source, {
    attention_bias: c.attention_bias,
    mlp_bias: c.mlp_bias,
    rope_interleaved: c.rope_interleaved,
    [`RoPE scaling of type ${ropeType}`]: ropeType !== "default",
    [`a head width of ${dim}`]: dim % 2 !== 0 || !headWidth.safeParse(dim).success,
    "a num_key_value_heads that does not divide num_attention_heads": heads % cacheHeads !== 0,
  });
  const scale = stack.attentionScale ?? 1 / Math.sqrt(dim);
  const attention = {
    hidden,
    heads,
    cacheHeads,
    dim,
    scale,
    rope: new Rope(dim, rotation?.rope_theta ?? c.rope_theta),
  };
  const layer = (b: Builder): Layer => ({
    attentionInlet: { norm: b.gain("input_layernorm", hidden) },
    attention: gqa(b.scope("self_attn"), attention),
    feedForwardInlet: { norm: b.gain("post_attention_layernorm", hidden) },
    ...stack.feedForward(b),
  });
  return {
    name: stack.name,
    hidden,
    vocab: c.vocab_size,
    eps: c.rms_norm_eps,
    maxPositions: c.max_position_embeddings,
    ...embeddingAndHead(b, c.vocab_size, hidden, c.tie_word_embeddings),
    layers: range(c.num_hidden_layers).map((index) => layer(b.layer(index))),
    outlet: { norm: b.gain("model.norm", hidden) },
    storedConfig: stack.config,
    fitsVersion0: false,
  };
}
