// Llama-style dense models, such as SmolLM2.

import type { Family } from "../builder.ts";
import { expertCount, parseConfig, refuse } from "../config.ts";
import { gqaConfig } from "../gguf/config.ts";
import { denseAsExperts } from "../layers/moe.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";

const schema = gqaSchema.extend({ mlp_slices: expertCount.optional() });

export const llama: Family = {
  title: "Llama",
  architectures: /^LlamaForCausalLM$/,
  gguf: [
    {
      architecture: "llama",
      config(file) {
        refuse(file.keys.source, { "Llama with experts, such as Mixtral,": file.keys.number("expert_count") });
        return { ...gqaConfig(file), architectures: ["LlamaForCausalLM"] };
      },
    },
  ],

  define(config, b) {
    const c = parseConfig(schema, config, b.source);
    const { slices, feedForward } = denseAsExperts(b, c);
    const stack = gqaStack(b, c, { name: "llama", feedForward, isInterleaved: b.gguf !== undefined });
    return { ...stack, storedConfig: { ...config, mlp_slices: slices } };
  },
};
