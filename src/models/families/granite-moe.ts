// IBM's Granite MoE: Llama's attention, softmax routing, and fixed factors on the embedding, residuals and logits.

import { z } from "zod";
import { SILU } from "../../native/ops/rowwise.ts";
import type { Family } from "../builder.ts";
import { expertCount, parseConfig } from "../config.ts";
import { gqaConfig } from "../gguf/config.ts";
import { fusedExperts, moe, usualExperts } from "../layers/moe.ts";
import { router } from "../layers/router.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";

const factor = z.number().gt(0).default(1);

const schema = gqaSchema.extend({
  num_local_experts: expertCount.default(8),
  num_experts_per_tok: expertCount.default(2),
  embedding_multiplier: factor,
  attention_multiplier: factor,
  residual_multiplier: factor,
  logits_scaling: factor,
});

export const graniteMoe: Family = {
  title: "Granite MoE",
  architectures: /^GraniteMoeForCausalLM$/,
  gguf: [
    {
      architecture: "granitemoe",
      config: (file) => ({
        ...gqaConfig(file),
        architectures: ["GraniteMoeForCausalLM"],
        embedding_multiplier: file.keys.number("embedding_scale"),
        attention_multiplier: file.keys.number("attention.scale"),
        residual_multiplier: file.keys.number("residual_scale"),
        logits_scaling: file.keys.number("logit_scale"),
      }),
      placements: { "mlp.router.layer": "ffn_gate_inp" },
    },
  ],

  define(config, b) {
    const c = parseConfig(schema, config, b.source);
    const shape = {
      count: c.num_local_experts,
      perToken: c.num_experts_per_tok,
      inner: c.intermediate_size,
      outer: c.hidden_size,
    };
    const stack = gqaStack(b, c, {
      name: "granite-moe",
      isInterleaved: b.gguf !== undefined,
      residualFactor: c.residual_multiplier,
      attentionScale: c.attention_multiplier,
      feedForward(layer) {
        const b = layer.scope("block_sparse_moe");
        const gate = b.matrix("router.layer", shape.count, c.hidden_size, "router");
        b.alias("router");
        const route = router(b, gate, undefined, { ...shape, scoring: "softmax", normalize: true, scale: 1 });
        const sources = [
          fusedExperts(b, shape, "input_linear.weight", "output_linear.weight"),
          ...usualExperts(b, shape),
        ];
        return { moe: moe(b, { shape, sources, activation: SILU, route }) };
      },
    });
    return { ...stack, scales: { embedding: c.embedding_multiplier, logits: 1 / c.logits_scaling } };
  },
};
