// Checkpoints that are rescaled so that, in exact arithmetic, they compute what the original does.

import { describe, expect, test } from "bun:test";
import { stateIdentity } from "../../src/engine/state/identity.ts";
import { Model, ModelFiles } from "../../src/index.ts";
import { loadKernels } from "../../src/native/kernels.ts";
import { KIMI, LLAMA, writeCheckpoint } from "../support/checkpoints.ts";
import { FAMILIES, familyCheckpoint } from "../support/families.ts";
import {
  allLogits,
  converted,
  flat,
  freshPath,
  LOSSLESS,
  largestDifference,
  randomTokens,
  relativeError,
  TIERS,
  waste,
  withEngine,
} from "../support/helpers.ts";

const TOKENS = randomTokens(30, 256);
const HUGE = 2 ** 20;
const OVERFLOW = "the limit of the f16 KV cache";

/** Multiplies each tensor whose name has one of the keys in it. */
const scaling = (factors) => (tensors) => {
  for (const [part, factor] of Object.entries(factors)) {
    const found = Object.entries(tensors).filter(([name]) => name.includes(part));
    expect(found.length).toBeGreaterThan(0);
    for (const [, tensor] of found) tensor.data = tensor.data.map((value) => value * factor);
  }
};

function scaled(config, factors = {}) {
  const options = { dtype: "F32", edit: scaling(factors) };
  const isWrittenOut = config === LLAMA || config === KIMI;
  return converted(
    isWrittenOut ? writeCheckpoint(freshPath(), config, options) : familyCheckpoint(config, options),
    LOSSLESS,
  );
}

const logitsOf = (folder, options = {}) => withEngine(folder, options, (engine) => flat(allLogits(engine, TOKENS)));

describe("keys and values that do not fit f16", () => {
  test.each([
    ["GQA's values", LLAMA, { v_proj: HUGE, o_proj: 1 / HUGE }],
    ["GQA's keys", LLAMA, { k_proj: HUGE, q_proj: 1 / HUGE }],
    ["MLA's latents", KIMI, { kv_a_layernorm: HUGE, kv_b_proj: 1 / HUGE }],
    ["an indexer's keys", FAMILIES["GLM-5.2"], { "indexer.k_norm": HUGE }],
    ["an indexer's pooled keys", FAMILIES["GLM-5.3"], { "indexer.k_norm": HUGE }],
    ["the compressed keys of an indexer", FAMILIES["DeepSeek-V4"], { "indexer.kv_norm": HUGE }],
  ])("%s fail with an error that names --exact, which is right", async (_, config, factors) => {
    const folder = await scaled(config, factors);
    const { code, out, err } = await waste(["eval", folder, "--ids", TOKENS.join(" ")]);
    expect([code, out, err]).toEqual([1, "", expect.stringMatching(`${OVERFLOW}.*--exact`)]);
    expect(largestDifference(await logitsOf(folder), await logitsOf(await scaled(config)))).toBeLessThan(1e-4);
  });

  test("spoil only the prompt that has them", async () => {
    const rare = 299;
    const edit = (tensors) => {
      const embedding = tensors["model.embed_tokens.weight"].data;
      for (let token = 0; token < LLAMA.vocab_size; token++) embedding[token * LLAMA.hidden_size] = +(token === rare);
      tensors["model.layers.0.self_attn.v_proj.weight"].data[0] = HUGE;
    };
    const folder = await converted(writeCheckpoint(freshPath(), LLAMA, { dtype: "F32", edit }), LOSSLESS);
    await using model = await Model.open(folder);
    const [session, other] = [model.session(), model.session()];
    const [failed, beside] = await Promise.allSettled([session.eval([...TOKENS, rare]), other.eval(TOKENS)]);
    expect(failed.reason.message).toContain(OVERFLOW);
    expect(largestDifference(await session.eval(TOKENS), beside.value)).toBeLessThan(0.05);
    await expect(session.eval([...TOKENS, rare, 1])).rejects.toThrow(OVERFLOW);
  });

  test("leave no snapshot for the next prompt to go on from", async () => {
    await using model = await Model.open(await scaled(FAMILIES["GLM-5.3"], { "indexer.k_norm": HUGE }));
    const tokens = randomTokens(600, 256);
    for (const last of [1, 2])
      await expect(model.session().eval([...tokens, last], { cacheBreakpoints: [599] })).rejects.toThrow(OVERFLOW);
    expect((await model.statistics()).tokens).toBe(2 * 601);
  });

  test("are right in a sliding window, whose ring is f32", async () => {
    const config = FAMILIES["gpt-oss"];
    const factors = { "layers.0.self_attn.v_proj": HUGE, "layers.0.self_attn.o_proj.weight": 1 / HUGE };
    const [ours, plain] = [await scaled(config, factors), await scaled(config)];
    expect(await logitsOf(ours, { exact: false })).toEqual(await logitsOf(plain, { exact: false }));
  });
});

test("quantised activations follow their input's scale, on every tier", async () => {
  const checkpointOf = (factors) => writeCheckpoint(freshPath(), LLAMA, { dtype: "F32", edit: scaling(factors) });
  const formats = { experts: "vq4", effort: "fast", calibrate: false };
  const plain = await converted(checkpointOf({}), formats);
  // The MLP's input grows 256 times, and that of its down matrix 1,024 times.
  const factors = { post_attention_layernorm: 256, gate_proj: 1 / 256, up_proj: 4, down_proj: 1 / 1024 };
  const loud = await converted(checkpointOf(factors), formats);
  for (const kernels of TIERS) {
    const options = { kernels, exact: false };
    expect(relativeError(await logitsOf(loud, options), await logitsOf(plain, options))).toBeLessThan(0.03);
  }
});

describe("MLA's latent norms", () => {
  // With every norm's input twice as large and its epsilon four times, nothing changes, if each takes the config's.
  const DOUBLED = Object.fromEntries(
    ["embed_tokens", "o_proj", "down_proj", "q_a_proj", "kv_a_proj_with_mqa"].map((name) => [name, 2]),
  );

  test("of GLM-5 take rms_norm_eps", async () => {
    const config = FAMILIES["GLM-5.2"];
    const topOf = async (eps, factors) => {
      // The shared part of the keys is not normalised, so it is left out.
      const edit = (tensors) => {
        scaling(factors)(tensors);
        for (const [name, { data }] of Object.entries(tensors))
          if (name.includes("kv_a_proj_with_mqa")) data.fill(0, config.kv_lora_rank * config.hidden_size);
        scaling({ q_a_proj: 1 / 512, kv_a_proj_with_mqa: 1 / 512 })(tensors);
      };
      const folder = await converted(familyCheckpoint({ ...config, rms_norm_eps: eps }, { edit }), LOSSLESS);
      const { top } = (await waste(["eval", folder, "--ids", TOKENS.slice(0, 8).join(" "), "--exact", "--json"])).json;
      return top.map(({ logit }) => logit);
    };
    expect(largestDifference(await topOf(4e-5, DOUBLED), await topOf(1e-5, {}))).toBeLessThan(1e-4);
  });

  test.each([
    ["GLM-5.2", false],
    ["GLM-5.3", true],
  ])("whether %s still takes the states that the first release saved: %p", async (family, takesThem) => {
    const folder = await scaled(FAMILIES[family]);
    const released = stateIdentity(new ModelFiles(folder).stored, { tier: "portable", exact: true, routed: 2 });
    const identity = await withEngine(folder, { kernels: loadKernels("portable") }, (engine) => engine.identity);
    expect(identity === released).toBe(takesThem);
  });
});
