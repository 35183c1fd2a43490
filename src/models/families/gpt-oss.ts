// gpt-oss: GQA with sinks, under a sliding window in every other layer, and experts with biases and a clamped activation.

import { z } from "zod";
import type { Builder, Family } from "../builder.ts";
import { checkLayerLists, count, epsilon, expertCount, headCount, headWidth, parseConfig } from "../config.ts";
import { gqaConfig, ropeScaling } from "../gguf/config.ts";
import type { GgufForm } from "../gguf/form.ts";
import { gqa } from "../layers/attention/gqa.ts";
import { MAX_WINDOW } from "../layers/attention/window.ts";
import { moe } from "../layers/moe.ts";
import { router } from "../layers/router.ts";
import type { ExpertSource, Moe } from "../network.ts";
import { gqaSchema, gqaStack } from "../stacks/gqa-stack.ts";

const schema = gqaSchema.extend({
  head_dim: headWidth.default(64),
  num_key_value_heads: headCount.default(8),
  rms_norm_eps: epsilon.default(1e-5),
  rope_theta: z.number().gt(0).default(150000),
  attention_bias: z.boolean().default(true),
  layer_types: z.array(z.enum(["sliding_attention", "full_attention"])).optional(),
  sliding_window: count(MAX_WINDOW).default(128),
  num_local_experts: expertCount,
  num_experts_per_tok: expertCount.default(4),
  swiglu_alpha: z.number().default(1.702),
  swiglu_limit: z.number().gt(0).default(7),
});

const USUAL_ROPE = { rope_type: "yarn", factor: 32, original_max_position_embeddings: 4096, truncate: false };

function experts(b: Builder, c: z.output<typeof schema>): Moe {
  const { num_local_experts: count, intermediate_size: inner, hidden_size: outer } = c;
  const shape = { count, perToken: c.num_experts_per_tok, inner, outer };
  const gate = b.matrix("router", count, outer, "router");
  const logitBias = b.bias("router", count);
  const route = router(b, gate, undefined, { ...shape, scoring: "softmax", normalize: true, scale: 1, logitBias });
  const biases = (name: string, width: number) =>
    b.floats(`experts.${name}_bias`, [count, width], { noise: { mean: 0, spread: 0.01 }, isTable: true });
  // A checkpoint's biases of gate and up alternate, and a GGUF file has them apart.
  const apart = b.gguf && { gate: biases("gate_proj", inner), up: biases("up_proj", inner) };
  const [gateUp, down] = [apart?.gate ?? biases("gate_up_proj", 2 * inner), biases("down_proj", outer)];
  // Rows of gate and up alternate. The floats that transformers saves have each matrix transposed.
  const stacks =
    (suffix: string, isTransposed: boolean): ExpertSource =>
    (expert, kind) => {
      const [name, rows, cols] = kind === "down" ? ["down_proj", outer, inner] : ["gate_up_proj", 2 * inner, outer];
      return {
        name: `${b.prefix}experts.${name}${suffix}`,
        shape: isTransposed ? [count, cols, rows] : [count, rows, cols],
        row: expert * rows + Number(kind === "up"),
        col: 0,
        step: kind === "down" ? 1 : 2,
        isTransposed,
      };
    };
  return moe(b, {
    shape,
    route,
    sources: [stacks(".weight", false), stacks("", true)],
    activation: { clamp: c.swiglu_limit, slope: c.swiglu_alpha, upOffset: 1 },
    addBias(backend, x, expert, kind) {
      if (kind === "down") backend.addBias(x, down, expert * outer);
      else if (apart) backend.addBias(x, apart[kind], expert * inner);
      else backend.addBias(x, gateUp, 2 * expert * inner + Number(kind === "up"), 2);
    },
  });
}

const gguf: GgufForm = {
  architecture: "gpt-oss",
  config(file) {
    const scaling = ropeScaling(file);
    return {
      ...gqaConfig(file, true),
      architectures: ["GptOssForCausalLM"],
      sliding_window: file.keys.number("attention.sliding_window"),
      // Older files do not say, and no release truncates.
      rope_scaling: { ...scaling, truncate: scaling?.truncate ?? false },
    };
  },
  placements: {
    post_attention_layernorm: "post_attention_norm",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_proj_bias": "ffn_gate_exps.bias",
    "mlp.experts.up_proj_bias": "ffn_up_exps.bias",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
  },
};

export const gptOss: Family = {
  title: "gpt-oss",
  architectures: /^GptOssForCausalLM$/,
  gguf: [gguf],
  renames: [
    [/_proj_blocks$/, "_proj.weight_packed"],
    [/_proj_scales$/, "_proj.weight_scale"],
  ],

  define(config, b) {
    const c = parseConfig(schema, { ...config, rope_parameters: config.rope_parameters ?? USUAL_ROPE }, b.source);
    checkLayerLists(b.source, c.num_hidden_layers, { layer_types: c.layer_types });
    const slides = (index: number): boolean =>
      c.layer_types ? c.layer_types[index] === "sliding_attention" : index % 2 === 0;
    const stack = gqaStack(b, c, {
      name: "gpt-oss",
      hasSinks: true,
      attention: (b, index, usual) => gqa(b, { ...usual, window: slides(index) ? c.sliding_window : undefined }),
      feedForward: (b) => ({ moe: experts(b.scope("mlp"), c) }),
    });
    return { ...stack, keepsExperts: Object(config.quantization_config).quant_method === "mxfp4" };
  },
};
