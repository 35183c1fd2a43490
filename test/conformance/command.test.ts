// The fixtures through the command line, which is how a binary for another platform is checked.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { largestDifference, SHARED, waste } from "../support/helpers.ts";
import { readJson } from "../support/plain-formats.ts";

const tier = process.env.WASTE_BINARY_TIER ? ["--kernels", process.env.WASTE_BINARY_TIER] : [];

test.skipIf(!SHARED).each(["kimi-linear-tiny", "kimi-k3-tiny"])("eval and run on %s", async (name) => {
  const folder = path.join(SHARED, "fixtures", name);
  const { text, ids, logits, greedy_ids } = readJson(folder, "container-expected.json").prompts.short;
  const common = [path.join(folder, "container"), "--exact", "--json", ...tier];
  const { top } = (await waste(["eval", ...common, text, "--top-k", "640"])).json;
  const stored = new Float32Array(new Uint8Array(fs.readFileSync(path.join(folder, logits.file))).buffer).slice(-640);
  expect(
    largestDifference(
      top.sort((a, b) => a.id - b.id).map(({ logit }) => logit),
      stored,
    ),
  ).toBeLessThan(2e-4);
  expect((await waste(["run", ...common, "--ids", ids.join(" "), "-n", "16", "--temp", "0"])).json.ids).toEqual(
    greedy_ids,
  );
});
