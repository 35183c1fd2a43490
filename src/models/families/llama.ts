// Llama-style dense models, such as SmolLM2.

import type { Family } from "../builder.ts";
import { expertCount, parseConfig } from "../config.ts";
import { denseAsExperts } from "../layers/moe.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";

const schema = gqaSchema.extend({ mlp_slices: expertCount.optional() });

export const llama: Family = {
  title: "Llama",
  architectures: /^LlamaForCausalLM$/,

  define(config, b) {
    const c = parseConfig(schema, config, b.source);
    const { slices, feedForward } = denseAsExperts(b, c);
    return { ...gqaStack(b, c, { name: "llama", feedForward }), storedConfig: { ...config, mlp_slices: slices } };
  },
};
