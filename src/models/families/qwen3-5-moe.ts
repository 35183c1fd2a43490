// Qwen3.5 and 3.6, for text: gated DeltaNet with a gated GQA layer after every few, and a gated shared expert beside the
// routed ones. For text, the three axes of its rotary positions are the same, so they are plain RoPE.

import { z } from "zod";
import { MAX_KDA_DIM, MAX_KDA_TAPS } from "../../native/ops/kda.ts";
import { SILU } from "../../native/ops/rowwise.ts";
import type { Family } from "../builder.ts";
import { checkLayerLists, count, headCount, headWidth, parseConfig, refuse, textConfig, width } from "../config.ts";
import { deltaNet } from "../layers/attention/delta-net.ts";
import { gqa } from "../layers/attention/gqa.ts";
import { mlp } from "../layers/mlp.ts";
import { softmaxMoe, softmaxMoeKeys } from "../layers/moe.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";

const schema = gqaSchema.omit({ intermediate_size: true }).extend({
  ...softmaxMoeKeys(256),
  head_dim: headWidth.default(256),
  num_key_value_heads: headCount.default(2),
  moe_intermediate_size: width,
  shared_expert_intermediate_size: width,
  layer_types: z.array(z.enum(["linear_attention", "full_attention"])).optional(),
  full_attention_interval: z.int().min(1).default(4),
  linear_conv_kernel_dim: count(MAX_KDA_TAPS).default(4),
  linear_key_head_dim: count(MAX_KDA_DIM).default(128),
  linear_value_head_dim: count(MAX_KDA_DIM).default(128),
  linear_num_key_heads: headCount.default(16),
  linear_num_value_heads: headCount.default(32),
  attn_output_gate: z.literal(true).optional(),
  output_gate_type: z.enum(["silu", "swish"]).optional(),
  mlp_only_layers: z.array(z.int()).default([]),
});

export const qwen35Moe: Family = {
  title: "Qwen3.5-MoE",
  architectures: /^Qwen3_5MoeFor(CausalLM|ConditionalGeneration)$/,
  renames: [
    [/^model\.(language_model\.)+/, "model."],
    [/\.linear_attn\./, ".self_attn."],
  ],

  define(release, b) {
    const config = textConfig(release);
    const c = parseConfig(schema, config, b.source);
    checkLayerLists(b.source, c.num_hidden_layers, { layer_types: c.layer_types });
    refuse(b.source, {
      mlp_only_layers: c.mlp_only_layers.length,
      "a linear_num_key_heads that does not divide linear_num_value_heads":
        c.linear_num_value_heads % c.linear_num_key_heads,
    });
    const { hidden_size: hidden, rms_norm_eps: eps } = c;
    const linear = {
      hidden,
      eps,
      heads: c.linear_num_value_heads,
      keyHeads: c.linear_num_key_heads,
      dim: c.linear_key_head_dim,
      valueDim: c.linear_value_head_dim,
      taps: c.linear_conv_kernel_dim,
    };
    const isFull = (index: number): boolean =>
      c.layer_types ? c.layer_types[index] === "full_attention" : (index + 1) % c.full_attention_interval === 0;
    const stack = gqaStack(b, c, {
      name: "qwen3.5-moe",
      normStyle: { eps, isCentred: true },
      norms: "head",
      isGated: true,
      rotaryShare: 0.25,
      attention: (b, index, usual) => (isFull(index) ? gqa(b, usual) : deltaNet(b, linear)),
      feedForward(layer) {
        const b = layer.scope("mlp");
        const scaler = b.matrix("shared_expert_gate", 1, hidden, "router");
        return {
          moe: softmaxMoe(b, { ...c, norm_topk_prob: true }, c.moe_intermediate_size, hidden),
          mlp: mlp(b.scope("shared_expert"), hidden, c.shared_expert_intermediate_size, SILU, scaler),
        };
      },
    });
    return { ...stack, storedConfig: config, unused: ["model.visual.", "mtp."] };
  },
};
