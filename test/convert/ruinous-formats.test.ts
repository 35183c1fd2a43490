import { expect, test } from "bun:test";
import fs from "node:fs";
import { convert, estimateConversion, plan, verify } from "../../src/index.ts";
import { KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import { converted, editJson, freshPath, waste } from "../support/helpers.ts";
import { startHub } from "../support/hub.ts";

const REFUSAL = "--trunk q3 ruins the output of Kimi K3";
const TEXT_MODEL = { ...KIMI, attn_res_block_size: 2 };
const k3 = writeCheckpoint(freshPath(), { ...TEXT_MODEL, architectures: ["KimiK3ForConditionalGeneration"] });

test("convert, pull and their dry runs refuse a 3-bit trunk for K3, and write nothing", async () => {
  using hub = await startHub(k3);
  const [out, home] = [freshPath(), freshPath()];
  const env = { WASTE_HOME: home, HF_HOME: freshPath(), HF_ENDPOINT: hub.url, NO_PROXY: "127.0.0.1" };
  for (const command of [
    ["convert", k3, out],
    ["pull", "acme/tiny", "--out", out],
  ])
    for (const flags of [[], ["--dry-run"]]) {
      const { code, err } = await waste([...command, "--trunk", "q3", ...flags], { env });
      expect([code, err, fs.existsSync(out)]).toEqual([2, expect.stringContaining(REFUSAL), false]);
    }
  expect((await waste(["list", "--json"], { env })).json.models).toEqual([]);
});

test("the library refuses it for K3's text model too, plan does not offer it, and Kimi-Linear may have it", async () => {
  const text = writeCheckpoint(freshPath(), TEXT_MODEL);
  await expect(convert(text, freshPath(), { trunk: "q3" })).rejects.toThrow(REFUSAL);
  await expect(estimateConversion(text, freshPath(), { trunk: "q3" })).rejects.toThrow(REFUSAL);
  expect(new Set((await plan("k3")).choices.map(({ trunk }) => trunk))).toEqual(new Set(["q4", "q8"]));
  await converted(writeCheckpoint(freshPath(), KIMI), { trunk: "q3" });
});

test("a conversion of K3 that was begun with it finishes", async () => {
  const [out, control] = [freshPath(), new AbortController()];
  const onProgress = ({ done, total }) => done > total / 2 && control.abort();
  await expect(convert(k3, out, { signal: control.signal, onProgress })).rejects.toThrow("cancelled");
  // This model's tensors are too small to be quantised, so the journal differs only in the setting.
  editJson(out, "unfinished.json", ({ settings }) => Object.assign(settings, { trunk: "q3" }));
  await convert(k3, out, { trunk: "q3" });
  expect((await verify(out)).damage).toEqual([]);
});
