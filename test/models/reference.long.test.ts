// Seeded models of many layer mixes, head counts, ragged shapes and long contexts, against the float64 reference.

import { expect, spyOn, test } from "bun:test";
import * as fc from "fast-check";
import { Dispatcher } from "../../src/native/pool/dispatcher.ts";
import { expectLosslessAgreement } from "../support/agreement.ts";
import { KIMI, LLAMA, writeCheckpoint } from "../support/checkpoints.ts";
import {
  computeTo,
  converted,
  flat,
  freshPath,
  LOSSLESS,
  largestDifference,
  randomTokens,
  TIERS,
  withEngine,
} from "../support/helpers.ts";
import { readCheckpoint } from "../support/plain-formats.ts";
import { Reference } from "../support/reference.ts";

const between = (min, max) => fc.integer({ min, max });
const maybe = (arbitrary) => fc.option(arbitrary, { freq: 2 });
const RUNS = { seed: 20261225, endOnFailure: true, unbiased: true };

test.each([
  [
    "MLA",
    {
      ...KIMI,
      num_attention_heads: 1,
      kv_lora_rank: 8,
      qk_nope_head_dim: 4,
      qk_rope_head_dim: 2,
      v_head_dim: 4,
      linear_attn_config: { ...KIMI.linear_attn_config, kda_layers: [], full_attn_layers: [1] },
    },
  ],
  ["GQA", { ...LLAMA, num_attention_heads: 1, num_key_value_heads: 1 }],
])("%s decodes as the reference does at 64,000 positions, with work for every thread", async (_, family) => {
  const config = {
    ...family,
    hidden_size: 8,
    intermediate_size: 8,
    num_hidden_layers: 1,
    vocab_size: 24,
    eos_token_id: 1,
  };
  const checkpoint = writeCheckpoint(freshPath("checkpoint"), config);
  const [tokens, threads] = [randomTokens(64_003, 24), 8];
  const reference = new Reference(config, readCheckpoint(checkpoint).weights);
  const expected = tokens.map((token, at) => Object.assign(reference, { isSkimming: at < 64_000 }).step(token));
  const kernels = TIERS.find(({ tier }) => !tier.startsWith("emulated"));
  await withEngine(await converted(checkpoint, LOSSLESS), { kernels, threads, context: tokens.length }, (engine) => {
    const sequence = engine.newSequence();
    computeTo(engine, sequence, tokens.slice(0, 64_000));
    using jobs = spyOn(Dispatcher.prototype, "run");
    for (const end of [64_001, 64_002, 64_003])
      expect(largestDifference(computeTo(engine, sequence, tokens.slice(0, end)), expected[end - 1])).toBeLessThan(
        2e-4,
      );
    expect(jobs.mock.calls.filter(([kernel, tasks]) => kernel === "attend" && tasks >= 4 * threads)).toHaveLength(3);
  });
});

const kimiConfigs = fc
  .record({
    hidden_size: between(5, 70),
    num_hidden_layers: between(1, 5),
    intermediate_size: between(1, 70),
    first_k_dense_replace: between(0, 2),
    moe_layer_freq: between(1, 2),
    num_experts: fc.constantFrom(6, 12),
    num_experts_per_token: between(1, 4),
    num_expert_group: fc.constantFrom(1, 3),
    topk_group: fc.constant(2),
    moe_intermediate_size: between(1, 70),
    num_shared_experts: between(0, 2),
    routed_expert_hidden_size: maybe(between(4, 40)),
    latent_moe_use_norm: fc.boolean(),
    moe_router_activation_func: fc.constantFrom("sigmoid", "softmax"),
    moe_renormalize: fc.boolean(),
    routed_scaling_factor: fc.constantFrom(1, 2.446),
    hidden_act: fc.constantFrom("silu", "situ"),
    activation_situ_beta: fc.constantFrom(null, 0, 4),
    activation_situ_linear_beta: fc.constantFrom(null, 2),
    attn_res_block_size: maybe(between(1, 6)),
    tie_word_embeddings: fc.boolean(),
    num_attention_heads: fc.oneof(between(1, 5), between(17, 35)),
    q_lora_rank: maybe(between(4, 30)),
    kv_lora_rank: fc.oneof(between(4, 40), between(120, 140)),
    qk_nope_head_dim: between(1, 20),
    qk_rope_head_dim: between(0, 9),
    v_head_dim: between(1, 20),
    mla_use_output_gate: fc.boolean(),
    linear_attn_config: maybe(
      fc.record({
        num_heads: between(1, 4),
        head_dim: between(6, 70),
        short_conv_kernel_size: between(1, 5),
        use_full_rank_gate: fc.boolean(),
        gate_lower_bound: fc.constantFrom(null, -5),
        kda_layers: fc.subarray([1, 2, 3, 4, 5], { minLength: 1 }),
      }),
    ),
  })
  .map((varied) => ({ ...KIMI, ...varied }));

const gqaConfigs = fc
  .record({
    granite: fc.boolean(),
    group: between(1, 5),
    num_key_value_heads: between(1, 3),
    head_dim: between(1, 20).map((half) => 2 * half),
    hidden_size: between(5, 70),
    intermediate_size: fc.constantFrom(37, 128, 192),
    tie_word_embeddings: fc.boolean(),
  })
  .map(({ granite, group, ...varied }) => ({
    ...LLAMA,
    ...varied,
    num_attention_heads: group * varied.num_key_value_heads,
    ...(granite && {
      architectures: ["GraniteMoeForCausalLM"],
      num_local_experts: 5,
      num_experts_per_tok: group,
      embedding_multiplier: 3,
      attention_multiplier: 0.2,
      residual_multiplier: 0.6,
      logits_scaling: 2,
    }),
  }));

const options = fc.record({ seed: fc.nat(), dtype: fc.constantFrom("F32", "F16", "BF16") });

test.each([
  ["Kimi", kimiConfigs, 24],
  ["Llama and Granite", gqaConfigs, 10],
])("%s models of any shape", async (_, configs, numRuns) => {
  await fc.assert(fc.asyncProperty(configs, options, between(1, 40), between(1, 40), expectLosslessAgreement), {
    ...RUNS,
    numRuns,
  });
});

test.each([
  ["MLA", { ...KIMI, num_hidden_layers: 2, num_experts: 2, num_attention_heads: 3 }],
  ["GQA", { ...LLAMA, num_hidden_layers: 1 }],
])("%s over several segments of the cache, with more positions on an expert than a wave holds", (_, config) =>
  expectLosslessAgreement(config, {}, 790, 780),
);

test("2,100 positions, on 16 threads, in batches and then token by token", async () => {
  const config = {
    ...KIMI,
    num_hidden_layers: 2,
    num_experts: 2,
    hidden_size: 16,
    vocab_size: 300,
    max_position_embeddings: 4096,
  };
  const checkpoint = writeCheckpoint(freshPath("checkpoint"), config);
  const [tokens, reference] = [randomTokens(2100, 300), new Reference(config, readCheckpoint(checkpoint).weights)];
  const expected = tokens.map((token) => reference.step(token)).slice(-5);
  const logits = await withEngine(await converted(checkpoint, LOSSLESS), { threads: 16, batch: 1000 }, (engine) => {
    const sequence = engine.newSequence();
    return [4, 3, 2, 1, 0].map((left) => computeTo(engine, sequence, tokens.slice(0, tokens.length - left)));
  });
  expect(largestDifference(flat(logits), flat(expected))).toBeLessThan(2e-4);
});
