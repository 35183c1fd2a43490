// MiniMax-M2: GQA with a norm over all heads' queries and another over their keys, partial RoPE, and sigmoid routing.

import { z } from "zod";
import { SILU } from "../../native/ops/rowwise.ts";
import type { Family } from "../builder.ts";
import { expertCount, headCount, headWidth, parseConfig } from "../config.ts";
import { gqaConfig, scoringOf } from "../gguf/config.ts";
import { biasedMoe, NUMBERED_MATRICES } from "../layers/moe.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";
import { draftHeads, draftLayerCount } from "../stacks/plain-stack.ts";

const schema = gqaSchema.extend({
  head_dim: headWidth.default(128),
  num_key_value_heads: headCount.default(8),
  rope_theta: z.number().gt(0).default(5e6),
  rotary_dim: headWidth.optional(),
  num_local_experts: expertCount,
  num_experts_per_tok: expertCount.default(8),
  num_mtp_modules: draftLayerCount,
  // The makers' code has these choices, and every release makes the same.
  attn_type_list: z.array(z.literal(1)).optional(),
  qk_norm_type: z.literal("per_layer").optional(),
  use_qk_norm: z.literal(true).optional(),
  use_routing_bias: z.literal(true).optional(),
  scoring_func: z.literal("sigmoid").optional(),
  shared_intermediate_size: z.literal(0).optional(),
});

export const miniMaxM2: Family = {
  title: "MiniMax-M2",
  architectures: /^MiniMaxM2ForCausalLM$/,
  gguf: [
    {
      architecture: "minimax-m2",
      config: (file) => ({
        ...gqaConfig(file),
        architectures: ["MiniMaxM2ForCausalLM"],
        scoring_func: scoringOf(file),
      }),
    },
  ],
  renames: [[/\.block_sparse_moe\./, ".mlp."], [/\.mlp\.e_score/, ".mlp.gate.e_score"], ...NUMBERED_MATRICES],

  define(config, b) {
    const c = parseConfig(schema, config, b.source);
    const shape = {
      count: c.num_local_experts,
      perToken: c.num_experts_per_tok,
      inner: c.intermediate_size,
      outer: c.hidden_size,
    };
    const stack = gqaStack(b, c, {
      name: "minimax-m2",
      norms: "all",
      rotaryShare: Math.min(1, (c.rotary_dim ?? c.head_dim) / c.head_dim),
      feedForward: (b) => ({
        moe: biasedMoe(b.scope("mlp"), shape, { scoring: "sigmoid", normalize: true, scale: 1 }, SILU),
      }),
    });
    return { ...stack, unused: draftHeads(c, c.num_mtp_modules) };
  },
};
