// GLM-5.3-Flash, for text: KDA, and after every few layers MLA under an indexer that chooses groups of positions. It has
// hyper-connections, a clamped activation and no positional encoding.

import { z } from "zod";
import type { Config } from "../../container/manifest.ts";
import { MAX_KDA_DIM, MAX_KDA_TAPS } from "../../native/ops/kda.ts";
import type { Family } from "../builder.ts";
import { checkLayerLists, count, epsilon, headCount, parseConfig, refuse, textConfig, width } from "../config.ts";
import { hyperConfig, indexerConfig, kdaConfig, latentConfig } from "../gguf/config.ts";
import type { GgufForm } from "../gguf/form.ts";
import { indexerKeys, pooledKeys, sharedIndexers, sharingKeys } from "../layers/attention/indexer.ts";
import { kda } from "../layers/attention/kda.ts";
import { mla } from "../layers/attention/mla.ts";
import { HYPER_RENAMES, hyperConnections, hyperKeys } from "../layers/residual.ts";
import { feedForwardOf, latentSchema, mlaOf } from "../stacks/latent-stack.ts";
import { draftHeads } from "../stacks/plain-stack.ts";
import { stack } from "../stacks/stack.ts";

const schema = latentSchema.extend({
  ...indexerKeys(32, 2048),
  ...sharingKeys,
  ...hyperKeys,
  index_kpool: count(1024).default(16),
  q_lora_rank: width,
  n_shared_experts: z.int().min(0).default(1),
  rms_norm_eps: epsilon.default(1e-5),
  swiglu_limit: z.number().gt(0).default(10),
  layer_types: z
    .array(z.enum(["linear_attention", "indexed_attention", "deepseek_sparse_attention", "full_attention"]))
    .optional(),
  linear_num_heads: headCount.default(64),
  linear_head_dim: count(MAX_KDA_DIM).default(128),
  linear_conv_kernel_dim: count(MAX_KDA_TAPS).default(4),
  linear_lower_bound: z.number().lt(0).optional(),
  qk_rope_head_dim: z.literal(0).default(0),
  index_kpool_always_select_tail: z.literal(true).optional(),
  index_kpool_compress: z.literal(true).optional(),
  mhc: z.literal(true).optional(),
});

/** Releases put KDA's keys in `linear_attn_config`, which comes first. A bound is on unless it is null and not "safe". */
function linearKeys({ linear_attn_config: nested, linear_lower_bound: outer = -5 }: Config): Config {
  const {
    num_heads,
    head_dim,
    short_conv_kernel_size,
    gate_lower_bound = outer,
    safe_gate = !!nested,
  } = Object(nested);
  const keys = {
    linear_num_heads: num_heads,
    linear_head_dim: head_dim,
    linear_conv_kernel_dim: short_conv_kernel_size,
  };
  return {
    ...Object.fromEntries(Object.entries(keys).filter(([, value]) => value !== undefined)),
    linear_lower_bound: gate_lower_bound ?? (safe_gate ? -5 : null),
  };
}

const gguf: GgufForm = {
  architecture: "glm5-next",
  config(file) {
    const { isLinear, linear } = kdaConfig(file);
    return {
      ...latentConfig(file),
      ...indexerConfig(file),
      ...hyperConfig(file),
      architectures: ["Glm5NextForCausalLM"],
      layer_types: isLinear.map((is) => (is ? "linear_attention" : "indexed_attention")),
      linear_attn_config: { ...linear, safe_gate: false },
      index_kpool: file.keys.number("attention.indexer.kpool"),
      index_kpool_always_select_tail: file.keys.flag("attention.indexer.kpool_select_tail"),
    };
  },
};

export const glm5Next: Family = {
  title: "GLM-5.3-Flash",
  architectures: /^Glm5NextFor(CausalLM|ConditionalGeneration)$/,
  gguf: [gguf],
  renames: [
    [/^model\.language_model\./, "model."],
    [/compress_gate$/, "compress_gate.weight"],
    ...HYPER_RENAMES,
    [/\.forget_gate\./, "."],
    [/\.self_attn\.conv1d\./, ["q", "k", "v"].map((part) => `.self_attn.${part}_conv1d.`)],
  ],

  define(release, b) {
    const config = textConfig(release);
    const c = parseConfig(schema, { ...config, ...linearKeys(config) }, b.source);
    checkLayerLists(b.source, c.num_hidden_layers, { layer_types: c.layer_types });
    refuse(b.source, {
      attention_bias: c.attention_bias,
      "an index_kpool that does not divide index_topk": c.index_topk % c.index_kpool,
    });
    const { hidden_size: hidden, rms_norm_eps: eps } = c;
    const linear = {
      hidden,
      eps,
      heads: c.linear_num_heads,
      dim: c.linear_head_dim,
      taps: c.linear_conv_kernel_dim,
      bound: c.linear_lower_bound,
      fullRankGate: false,
    };
    const latent = { ...mlaOf(c, b.source), eps };
    const topK = { keep: c.index_topk / c.index_kpool, every: c.index_kpool, listsPositions: true };
    const indexerOf = sharedIndexers(b, c, { topK, keys: pooledKeys });
    const isLinear = (index: number): boolean =>
      c.layer_types ? c.layer_types[index] === "linear_attention" : index % 4 !== 3;
    return {
      name: "glm-5.3",
      maxPositions: c.max_position_embeddings,
      ...stack(b, c, hyperConnections(b, c, "mean"), {
        attention: (b, index) =>
          isLinear(index) ? kda(b, linear) : mla(b, { ...latent, indexer: indexerOf(b, index) }),
        feedForward: feedForwardOf(c, { clamp: c.swiglu_limit }, b.source),
      }),
      unused: ["model.visual.", ...draftHeads(c, c.num_nextn_predict_layers)],
      storedConfig: config,
    };
  },
};
