// OLMoE: GQA with a norm over all heads' queries and another over their keys, and softmax routing.

import { z } from "zod";
import type { Family } from "../builder.ts";
import { epsilon, parseConfig, refuse } from "../config.ts";
import { gqaConfig } from "../gguf/config.ts";
import { softmaxMoe, softmaxMoeKeys } from "../layers/moe.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";

const schema = gqaSchema.extend({
  rms_norm_eps: epsilon.default(1e-5),
  ...softmaxMoeKeys(64),
  clip_qkv: z.number().optional(),
});

export const olmoe: Family = {
  title: "OLMoE",
  architectures: /^OlmoeForCausalLM$/,
  gguf: [{ architecture: "olmoe", config: (file) => ({ ...gqaConfig(file), architectures: ["OlmoeForCausalLM"] }) }],

  define(config, b) {
    const c = parseConfig(schema, config, b.source);
    refuse(b.source, { clip_qkv: c.clip_qkv });
    return gqaStack(b, c, {
      name: "olmoe",
      norms: "all",
      feedForward: (b) => ({ moe: softmaxMoe(b.scope("mlp"), c, c.intermediate_size, c.hidden_size) }),
    });
  },
};
