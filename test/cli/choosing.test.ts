// Finding a model, and what to do when one is not there.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { suitedModels, verdictOn } from "../../src/cli/reports/choosing.ts";
import { outlineOf } from "../../src/convert/plan-preview.ts";
import { plan } from "../../src/index.ts";
import { defineNetwork } from "../../src/models/families/registry.ts";
import { hubNameOf } from "../../src/store/names.ts";
import { GIB } from "../../src/util/units.ts";
import { chatModel } from "../support/chats.ts";
import { LLAMA } from "../support/checkpoints.ts";
import { freshPath, waste } from "../support/helpers.ts";

const ramOf = (gibibytes) => ({ physical: gibibytes * GIB, usable: gibibytes * GIB, available: gibibytes * GIB });

test("the known models are sorted into those that fit and those that do not, and more RAM is faster", () => {
  const on = (ram, disk) =>
    Object.fromEntries(
      suitedModels({ ram: ramOf(ram), threads: 8, freeDisk: disk * GIB }).map((model) => [model.name, model]),
    );
  const [small, large] = [on(4, 50), on(64, 2000)];
  expect(["qwen3-30b-a3b", "gpt-oss-120b", "k3"].map((name) => small[name].lacks)).toEqual([undefined, "disk", "RAM"]);
  expect(Object.values(large).filter(({ lacks }) => lacks)).toEqual([]);
  expect(large["qwen3-30b-a3b"].rate).toBeGreaterThan(small["qwen3-30b-a3b"].rate);
  expect(hubNameOf("Qwen3-30B-A3B")).toBe("Qwen/Qwen3-30B-A3B-FP8");
});

test.each([
  [56, 64, 2000, true, /faster drive/],
  [16, 64, 2000, true, /--budget 32G would keep it/],
  [2, 64, 2000, false, /too small: pass --budget 5G/],
  [56, 32, 2000, false, /more than this machine has/],
  [2, 3, 2000, false, /waste plan for the models that fit/],
  [56, 64, 800, false, /--out on another drive, or with --experts vq2/],
])("K3 with a budget of %d GiB, %d of RAM and %d of disk", async (budget, ram, disk, fits, advice) => {
  const model = { ...outlineOf("k3", { budget: budget * GIB, threads: 8 }), choices: [] };
  if (disk < 1000) model.choices = (await plan("k3")).choices;
  const verdict = verdictOn({ ...model, plan: { ...model.plan, ram: ramOf(ram) } }, disk * GIB);
  expect([verdict.fits, verdict.advice.join()]).toEqual([fits, expect.stringMatching(advice)]);
});

test("plan lists the models or ends with a verdict, and ls and show are list and info", async () => {
  const [env, model] = [{ WASTE_HOME: freshPath() }, await chatModel("kimi-linear")];
  const commands = [["plan"], ["plan", model], ["ls", "--json"], ["show", model, "--json"]];
  const [known, planned, listed, shown] = await Promise.all(
    commands.map(async (words) => (await waste(words, { env })).out),
  );
  expect(known).toMatch(/^qwen3-30b-a3b +29 GiB +11 GiB +1.8 GiB +[\d.]+ +\d+ (s|min)/m);
  expect(planned).toMatch(/A prompt of 8,192 tokens takes about \d+ s\.$/m);
  expect(planned.trim().split("\n").at(-1)).toStartWith("Verdict: it fits this machine, at about");
  expect(JSON.parse(listed).models).toEqual([]);
  expect(JSON.parse(shown)).toMatchObject({
    tools: true,
    thinking: false,
    images: false,
    max_context: 8192,
    disk_bytes: expect.any(Number),
  });
});

test("a name that is no model here says what to do next", async () => {
  const cwd = freshPath();
  fs.mkdirSync(cwd);
  fs.writeFileSync(path.join(cwd, "x.gguf"), "GGUF");
  const cases = [
    [["run", "x.gguf", "hi"], /x.gguf is cut short/],
    [["run", "absent/y.gguf", "hi"], /no such file.*waste pull OWNER\/REPO:TAG/],
    [["run", ".", "hi"], /folder of GGUF files: name one/],
    [["info", "k3"], /get it with waste pull k3/],
    [["run", "qwen3:30b", "hi"], /did you mean qwen3-30b-a3b\?/],
    [["pull", "qwen3.5"], /did you mean qwen3.5-35b-a3b or/],
    [["run"], /needs MODEL: waste list/],
  ];
  const results = await Promise.all(cases.map(([words]) => waste(words, { cwd, env: { WASTE_HOME: freshPath() } })));
  expect(results.map(({ err }) => err)).toEqual(cases.map(([, pattern]) => expect.stringMatching(pattern)));
});

test.each([
  [{ hidden_size: null }, "hidden_size is missing"],
  [{ hidden_size: "48" }, 'hidden_size is "48", and must be a number'],
  [{ num_hidden_layers: 5000 }, "num_hidden_layers is 5000, and must be at most 1024"],
  [{ hidden_act: "gelu" }, 'hidden_act is "gelu", and waste supports only "silu"'],
])("a config with %j is explained", (keys, message) => {
  expect(() => defineNetwork({ ...LLAMA, ...keys }, "config.json")).toThrow(
    `config.json: ${message}: compare the file`,
  );
});
