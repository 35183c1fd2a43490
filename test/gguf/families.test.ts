// A checkpoint, written as GGUF in the way that llama.cpp's converter writes it, gives the logits of its lossless container.
// These are the families whose tensors the converter changes. test/crosscheck/gguf_families.py runs the converter itself.

import { expect, test } from "bun:test";
import { range } from "../../src/util/units.ts";
import { KIMI, LLAMA, writeCheckpoint } from "../support/checkpoints.ts";
import { FAMILIES, familyCheckpoint } from "../support/families.ts";
import { prefixed, writeGguf } from "../support/gguf.ts";
import {
  allLogits,
  converted,
  flat,
  freshPath,
  LOSSLESS,
  largestDifference,
  randomTokens,
  withEngine,
} from "../support/helpers.ts";

const rowsOf = ({ shape, data }) => {
  const width = data.length / shape[0];
  return range(shape[0]).map((row) => [...data.subarray(row * width, (row + 1) * width)]);
};
const tensorOf = (shape, nested) => ({ shape, data: Float32Array.from(nested.flat(3)) });
const mapped = ({ shape, data }, change) => ({ shape, data: data.map(change) });
const stacked = (parts) => tensorOf([parts.length, ...parts[0].shape], parts.map(rowsOf));
const joined = (parts) =>
  tensorOf([parts.reduce((rows, { shape }) => rows + shape[0], 0), ...parts[0].shape.slice(1)], parts.map(rowsOf));
const withRows = (tensor, sourceOf) => {
  const rows = rowsOf(tensor);
  return tensorOf(
    tensor.shape,
    rows.map((_, row) => rows[sourceOf(row)]),
  );
};
const decay = (logarithms) => mapped(logarithms, (value) => -Math.exp(value));

const commonKeys = (c) => ({
  block_count: c.num_hidden_layers,
  context_length: 512,
  embedding_length: c.hidden_size,
  feed_forward_length: c.intermediate_size,
  "attention.head_count": c.num_attention_heads,
  "attention.head_count_kv": c.num_key_value_heads,
  "attention.layer_norm_rms_epsilon": c.rms_norm_eps,
  "rope.freq_base": c.rope_theta,
});

/** `layerOf` gets a function from a tensor's name within the layer to the tensor, and gives the layer's GGUF tensors. */
function asGguf(architecture, c, tensors, keys, layerOf, gain = (tensor) => tensor) {
  const layers = range(c.num_hidden_layers).map((index) => {
    const get = (name) => tensors[`model.layers.${index}.${name}.weight`] ?? tensors[`model.layers.${index}.${name}`];
    const own = Object.entries(layerOf(get)).filter(([, tensor]) => tensor);
    const named = own.map(([name, tensor]) => [/\.bias$|^ssm_a$/.test(name) ? name : `${name}.weight`, tensor]);
    return prefixed(`blk.${index}`, Object.fromEntries(named));
  });
  const head = tensors["lm_head.weight"];
  return {
    metadata: { "general.architecture": architecture, ...prefixed(architecture, { ...commonKeys(c), ...keys }) },
    tensors: Object.assign(
      { "token_embd.weight": tensors["model.embed_tokens.weight"] },
      { "output_norm.weight": gain(tensors["model.norm.weight"]) },
      head && { "output.weight": head },
      ...layers,
    ),
  };
}

const mlpOf = (get, scope, suffix = "") =>
  Object.fromEntries(["gate", "up", "down"].map((kind) => [`ffn_${kind}${suffix}`, get(`${scope}.${kind}_proj`)]));

/** The rows of q and k alternate between a head's halves. Here q, k and v are also fused, as are their biases. */
function llama(c, tensors) {
  const dim = c.hidden_size / c.num_attention_heads;
  const alternate = (tensor) =>
    withRows(tensor, (row) => row - (row % dim) + (row % 2) * (dim / 2) + ((row % dim) >> 1));
  return asGguf("llama", c, tensors, {}, (get) => {
    const fused = (end) =>
      joined([
        alternate(get(`self_attn.q_proj${end}`)),
        alternate(get(`self_attn.k_proj${end}`)),
        get(`self_attn.v_proj${end}`),
      ]);
    return {
      attn_norm: get("input_layernorm"),
      attn_qkv: fused(""),
      "attn_qkv.bias": fused(".bias"),
      attn_output: get("self_attn.o_proj"),
      "attn_output.bias": get("self_attn.o_proj.bias"),
      ffn_norm: get("post_attention_layernorm"),
      ...mlpOf(get, "mlp"),
    };
  });
}

/** MLA's kv_b_proj is cut in two, with the keys' half transposed, and A_log becomes the decay itself. */
function kimiLinear(c, tensors) {
  const { num_attention_heads: heads, qk_nope_head_dim: nope, v_head_dim: value, kv_lora_rank: rank } = c;
  const keys = {
    "attention.head_count_kv": [0, 1, 0],
    "attention.kv_lora_rank": rank,
    "attention.key_length_mla": nope + c.qk_rope_head_dim,
    "attention.value_length_mla": value,
    "rope.dimension_count": c.qk_rope_head_dim,
    "kda.head_dim": c.linear_attn_config.head_dim,
    "ssm.conv_kernel": c.linear_attn_config.short_conv_kernel_size,
    leading_dense_block_count: c.first_k_dense_replace,
    expert_count: c.num_experts,
    expert_used_count: c.num_experts_per_token,
    expert_shared_count: c.num_shared_experts,
    expert_feed_forward_length: c.moe_intermediate_size,
    expert_weights_scale: c.routed_scaling_factor,
  };
  return asGguf("kimi-linear", c, tensors, keys, (get) => {
    const attention = (name) => get(`self_attn.${name}`);
    const latent = attention("kv_b_proj") && rowsOf(attention("kv_b_proj"));
    const ofHeads = (from, count) =>
      range(heads).map((head) => latent.slice(head * (nope + value) + from).slice(0, count));
    const transposed = (rows) => range(rank).map((column) => rows.map((row) => row[column]));
    const experts = (name) =>
      get("block_sparse_moe.gate") &&
      stacked(range(c.num_experts).map((e) => get(`block_sparse_moe.experts.${e}.${name}`)));
    const each = (names, entryOf) => Object.fromEntries(names.map(entryOf));
    return {
      attn_norm: get("input_layernorm"),
      ...each(["q", "k", "v"], (name) => [`attn_${name}`, attention(`${name}_proj`)]),
      ...each(["q", "k", "v"], (name) => [`ssm_conv1d_${name}`, attention(`${name}_conv1d`)]),
      ...each(["f_a", "f_b", "g_a", "g_b"], (name) => [`ssm_${name}`, attention(`${name}_proj`)]),
      ssm_beta: attention("b_proj"),
      ssm_a: attention("A_log") && decay(attention("A_log")),
      "ssm_dt.bias": attention("dt_bias"),
      ssm_norm: attention("o_norm"),
      attn_kv_a_mqa: attention("kv_a_proj_with_mqa"),
      attn_kv_a_norm: attention("kv_a_layernorm"),
      attn_k_b: latent && tensorOf([heads, rank, nope], ofHeads(0, nope).map(transposed)),
      attn_v_b: latent && tensorOf([heads, value, rank], ofHeads(nope, value)),
      attn_output: attention("o_proj"),
      ffn_norm: get("post_attention_layernorm"),
      ...mlpOf(get, "mlp"),
      ...mlpOf(get, "block_sparse_moe.shared_experts", "_shexp"),
      ffn_gate_inp: get("block_sparse_moe.gate"),
      "exp_probs_b.bias": get("block_sparse_moe.gate.e_score_correction_bias"),
      ffn_gate_exps: experts("w1"),
      ffn_up_exps: experts("w3"),
      ffn_down_exps: experts("w2"),
    };
  });
}

/** Norms gain 1, and the value heads, which a checkpoint groups by key head, cycle through the key heads. */
function qwen35(c, tensors) {
  const { linear_num_key_heads: keyHeads, linear_num_value_heads: heads, linear_value_head_dim: dim } = c;
  const keys = {
    "attention.key_length": c.head_dim,
    "rope.dimension_count": c.head_dim * c.partial_rotary_factor,
    expert_count: c.num_experts,
    expert_used_count: c.num_experts_per_tok,
    expert_feed_forward_length: c.moe_intermediate_size,
    expert_shared_feed_forward_length: c.shared_expert_intermediate_size,
    full_attention_interval: c.full_attention_interval,
    ...prefixed("ssm", { conv_kernel: 4, state_size: c.linear_key_head_dim, group_count: keyHeads }),
    ...prefixed("ssm", { time_step_rank: heads, inner_size: heads * dim }),
  };
  const plusOne = (tensor) => tensor && mapped(tensor, (value) => value + 1);
  const sourceOf = (at, width) => {
    const head = Math.floor(at / width);
    return ((head % keyHeads) * (heads / keyHeads) + Math.floor(head / keyHeads)) * width + (at % width);
  };
  const cycled = (tensor, width, first = 0) =>
    withRows(tensor, (row) => (row < first ? row : first + sourceOf(row - first, width)));
  const layerOf = (get) => {
    const attention = (name) => get(`self_attn.${name}`);
    const linear = () => ({
      attn_qkv: cycled(attention("in_proj_qkv"), dim, 2 * keyHeads * c.linear_key_head_dim),
      ssm_conv1d: cycled(attention("conv1d"), dim, 2 * keyHeads * c.linear_key_head_dim),
      attn_gate: cycled(attention("in_proj_z"), dim),
      ssm_beta: cycled(attention("in_proj_b"), 1),
      ssm_alpha: cycled(attention("in_proj_a"), 1),
      ssm_a: decay(cycled(attention("A_log"), 1)),
      "ssm_dt.bias": cycled(attention("dt_bias"), 1),
      ssm_norm: attention("norm"),
      ssm_out: tensorOf(
        attention("out_proj").shape,
        rowsOf(attention("out_proj")).map((row) => row.map((_, column) => row[sourceOf(column, dim)])),
      ),
    });
    const experts = (make) =>
      stacked(range(c.num_experts).map((e) => make((kind) => get(`mlp.experts.${e}.${kind}_proj`))));
    return {
      attn_norm: plusOne(get("input_layernorm")),
      ...(attention("A_log") && linear()),
      ...Object.fromEntries(["q", "k", "v"].map((name) => [`attn_${name}`, attention(`${name}_proj`)])),
      attn_q_norm: plusOne(attention("q_norm")),
      attn_k_norm: plusOne(attention("k_norm")),
      attn_output: attention("o_proj"),
      post_attention_norm: plusOne(get("post_attention_layernorm")),
      ffn_gate_inp: get("mlp.gate"),
      ffn_gate_inp_shexp: get("mlp.shared_expert_gate"),
      ...mlpOf(get, "mlp.shared_expert", "_shexp"),
      ffn_gate_up_exps: experts((matrix) => joined([matrix("gate"), matrix("up")])),
      ffn_down_exps: experts((matrix) => matrix("down")),
    };
  };
  return asGguf("qwen35moe", c, tensors, keys, layerOf, plusOne);
}

const published = (config, options) => writeCheckpoint(freshPath("checkpoint"), config, { dtype: "F32", ...options });
const CASES = [
  ["Llama", llama, familyCheckpoint, { ...LLAMA, rms_norm_eps: 1e-5, attention_bias: true }],
  ["Kimi-Linear", kimiLinear, published, { ...KIMI, routed_scaling_factor: 2.5 }],
  [
    "Qwen3.5",
    qwen35,
    familyCheckpoint,
    { ...FAMILIES["Qwen3.5"], rms_norm_eps: 1e-5, rope_theta: 5000, partial_rotary_factor: 0.5 },
  ],
];

test.each(CASES)("%s as GGUF gives the logits of its lossless container", async (_, toGguf, write, config) => {
  const tensors = {};
  const checkpoint = write(config, { edit: (written) => Object.assign(tensors, written) });
  const tokens = randomTokens(24, config.vocab_size);
  const logitsOf = (model, step) =>
    withEngine(model, { threads: 1 }, (engine) => flat(allLogits(engine, tokens, step)));
  const expected = await logitsOf(await converted(checkpoint, LOSSLESS));
  const file = writeGguf(toGguf(config, tensors));
  for (const step of [24, 1]) expect(largestDifference(await logitsOf(file, step), expected)).toBeLessThan(1e-4);
});
