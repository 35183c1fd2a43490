// Small seeded models in each stored format, against the float64 reference.

import { test } from "bun:test";
import { expectAgreement, expectLosslessAgreement } from "../support/agreement.ts";
import { KIMI, WIDE_KIMI } from "../support/checkpoints.ts";
import { PLAIN_FAMILIES } from "../support/families.ts";
import { randomContainer } from "../support/helpers.ts";
import { readContainer } from "../support/plain-formats.ts";

test("K3.1 is the reference, past its indexer's budget", async () => {
  const dsa_config = {
    dsa_layers: [2],
    index_num_heads: 21,
    index_head_dim: 12,
    index_topk: 11,
    index_k_norm_type: "layernorm",
  };
  const config = { ...PLAIN_FAMILIES["Kimi K3"], architectures: ["KimiK31ForConditionalGeneration"], dsa_config };
  for (const batch of [1, 50]) await expectLosslessAgreement(config, {}, 50, batch);
});

test("MXFP4 experts", () => expectLosslessAgreement(KIMI, { mxfp4: true }, 20, 20));

test.each([
  ["vq3", "q4"],
  ["vq2", "q3"],
  ["vq4p", "q8"],
  ["vq5", "q4"],
])("%s experts and a %s trunk compute what the container's bytes say", async (experts, trunk) => {
  const folder = await randomContainer(WIDE_KIMI, { experts, trunk });
  await expectAgreement(folder, readContainer(folder), 9, 8);
});
