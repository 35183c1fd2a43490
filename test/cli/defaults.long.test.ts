// Replies are whole and sampled as their makers meant, and a flag works or is refused.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { ModelFiles } from "../../src/index.ts";
import { chatModel } from "../support/chats.ts";
import { K3_CONTROLS, KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import { converted, freshPath, waste } from "../support/helpers.ts";
import { post, startServer, until } from "../support/server.ts";

/** Every token is then an "a", so a reply has no end of its own. */
const ENDLESS = ["--logit-bias", "97=100"];
const ASK = { messages: [{ role: "user", content: "Hello" }] };

function folderOf(files) {
  const folder = freshPath("files");
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), text);
  }
  return folder;
}
const fileOf = (text) => path.join(folderOf({ file: text }), "file");
const resultsIn = (file) => Bun.JSONL.parse(fs.readFileSync(file));

function k3With(generationConfig) {
  const config = { ...KIMI, architectures: ["KimiK3ForCausalLM"] };
  const checkpoint = writeCheckpoint(freshPath(), config, { controls: K3_CONTROLS });
  fs.writeFileSync(path.join(checkpoint, "generation_config.json"), JSON.stringify(generationConfig));
  return converted(checkpoint);
}

describe("a reply is whole", () => {
  test("in run, where only raw text keeps a limit, and -n -1 lifts that", async () => {
    const model = await chatModel("kimi-linear");
    const run = async (...flags) => (await waste(["run", model, "Hi", "--ctx", "300", ...ENDLESS, ...flags])).out;
    const [chat, raw, unlimited] = await Promise.all([run("--json"), run("--raw"), run("--raw", "-n", "-1")]);
    const { prompt_tokens, tokens, finish_reason } = JSON.parse(chat);
    expect([prompt_tokens + tokens, finish_reason]).toEqual([300, "context"]);
    expect([raw, unlimited]).toEqual([`Hi${"a".repeat(128)}\n`, `Hi${"a".repeat(298)}\n`]);
  });

  test("in a request that names no limit, and in a batch", async () => {
    const flags = ["--ctx", "4300", ...ENDLESS];
    const [model, out] = [await chatModel("kimi-linear"), freshPath()];
    const batch = waste(["batch", model, fileOf(JSON.stringify(ASK)), "--out", out, ...flags]);
    using server = await startServer(model, flags);
    expect((await (await post(server.url, "/v1/chat/completions", ASK)).json()).usage.total_tokens).toBe(4300);
    expect((await batch).code).toBe(0);
    expect(resultsIn(out).map(({ prompt_tokens, tokens }) => prompt_tokens + tokens)).toEqual([4300]);
  });

  test("or, if it is JSON, the command fails", async () => {
    const model = await chatModel("kimi-linear");
    const schema = ["--schema", fileOf(JSON.stringify({ const: "x".repeat(60) }))];
    const whole = await waste(["run", model, "Hi", ...schema, "--json"]);
    expect([whole.code, JSON.parse(whole.json.text)]).toEqual([0, "x".repeat(60)]);
    const limits = [
      ["-n", "9"],
      ["--ctx", `${whole.json.prompt_tokens + 9}`],
      ["--stop", "xx"],
      ["-n", "9", "--json", "-q"],
    ];
    const runs = await Promise.all(limits.map((limit) => waste(["run", model, "Hi", ...schema, ...limit])));
    expect(runs.map(({ code, err }) => [code, err.includes("the JSON is not whole")])).toEqual(
      Array(4).fill([1, true]),
    );

    const out = freshPath();
    const batch = ["batch", model, fileOf(JSON.stringify(ASK)), "--out", out, ...schema, "--json"];
    expect(await waste([...batch, "-n", "9"])).toMatchObject({ code: 1, json: { errors: 1, cut_short: 1 } });
    expect(await waste(batch)).toMatchObject({ code: 0, json: { errors: 0, cut_short: 0 } });
    expect(resultsIn(out).map(({ text }) => JSON.parse(text))).toEqual(["x".repeat(60)]);
  });

  test("and a batch fails for as long as one of its items has", async () => {
    const items = fileOf('{"prompt": "Hi"}\n{"question": "Hi"}\n');
    const batch = ["batch", await chatModel("kimi-linear"), items, "--out", freshPath(), "-n", "1"];
    for (const _ of [1, 2])
      expect(await waste(batch)).toMatchObject({ code: 1, err: expect.stringContaining("1 of 2 items failed") });
  });
});

describe("sampling is the makers'", () => {
  test("in run, chat, batch and serve alike, and run keeps its seed", async () => {
    const [model, out] = [await k3With({ max_length: 1048576 }), freshPath()];
    const brief = ["-n", "12", "--exact"];
    const run = async (...flags) => (await waste(["run", model, "Hello", ...brief, "--json", ...flags])).json.text;
    const seeded = [...brief, "--seed", "0"];
    using server = await startServer(model, [...seeded, "--no-thinking"]);
    const [expected, greedy, ...texts] = await Promise.all([
      run("--temp", "1", "--top-p", "0.95", "--seed", "0"),
      run("--temp", "0"),
      run(),
      waste(["chat", model, ...seeded, "--json"], { input: "Hello\n" }).then(({ json }) => json.text),
      waste(["batch", model, fileOf(JSON.stringify(ASK)), "--out", out, ...seeded]).then(() => resultsIn(out)[0].text),
      post(server.url, "/v1/chat/completions", ASK).then(async (got) => (await got.json()).choices[0].message.content),
    ]);
    expect(expected).not.toBe(greedy);
    expect(texts).toEqual(Array(4).fill(expected));
  });

  test.each([
    [{}, { temperature: 1, topP: 0.95 }],
    [{ repetition_penalty: 1.1 }, { temperature: 1, topP: 0.95, repetitionPenalty: 1.1 }],
    [{ temperature: 0.5 }, { temperature: 0.5 }],
    [{ do_sample: false, temperature: 0.5 }, { temperature: 0 }],
  ])("but generation_config.json comes first: %j", async (file, sampling) => {
    expect(new ModelFiles(await k3With(file)).sampling).toEqual(sampling);
  });
});

describe("a flag works", () => {
  test("serve --system, for a conversation that has no system message", async () => {
    using server = await startServer(await chatModel("jinja"), ["--system", "Be brief."]);
    const count = async (more) =>
      (await (await post(server.url, "/v1/messages/count_tokens", { ...ASK, ...more })).json()).input_tokens;
    const named = await count({ system: "Be brief." });
    expect([await count({}), await count({ system: "Be" })]).toEqual([named, named - " brief.".length]);
  });

  test("batch --schema, for a line in OpenAI's format too", async () => {
    const lines = [
      { custom_id: "chat", url: "/v1/chat/completions", body: ASK },
      { custom_id: "text", url: "/v1/completions", body: { prompt: "Hi" } },
    ];
    const [items, out] = [fileOf(lines.map((line) => JSON.stringify(line)).join("\n")), freshPath()];
    const flags = ["--out", out, "--schema", fileOf('{"const": "yes"}'), "-n", "20"];
    const { code, err } = await waste(["batch", await chatModel("kimi-linear"), items, ...flags]);
    expect([code, err]).toEqual([1, expect.stringContaining("--schema is only for the url")]);
    const { response } = resultsIn(out).find(({ custom_id }) => custom_id === "chat");
    expect(response.body.choices[0].message.content).toBe('"yes"');
  });

  test("plan --budget and --threads, with no model", async () => {
    const list = async (...flags) => (await waste(["plan", "--json", ...flags])).json.models;
    const lists = await Promise.all([
      list("--budget", "2G", "--threads", "1"),
      list("--budget", "2G", "--threads", "8"),
      list("--budget", "20G", "--threads", "8"),
    ]);
    const rates = (name) => lists.map((models) => models.find((each) => each.name === name).forecast_tokens_per_second);
    expect(rates("granite-1b")[1]).toBeGreaterThan(rates("granite-1b")[0]);
    expect(rates("kimi-linear")[2]).toBeGreaterThan(rates("kimi-linear")[1]);
    expect(rates("k3")).toEqual([null, null, expect.any(Number)]);
  });

  test("or is refused, unless the C engine's command takes it", async () => {
    const model = await chatModel("kimi-linear");
    const refused = [
      ["list --temp 1", "--temp means nothing to list"],
      ["serve M --file x", "--file means nothing to serve"],
      ["batch M x --out y --image z", "--image means nothing to batch"],
      ["eval M Hi --think on", "--think means nothing to eval"],
      ["convert a b --budget 1G", "--budget means nothing to convert"],
      ["plan --exact", "--exact needs a model"],
      ["run M Hi --logprobs 2", "--logprobs needs --json"],
      ["run M Hi --draft M --no-speculate", "cannot be used together"],
      ["run M --ids 1 --think on", "--think needs a chat format"],
      ["serve M --think on", "cannot think"],
      ["bench M --parallel 2", "--parallel is for --sweep parallel"],
      ["verify M --calibrate x", "--calibrate is for --repair"],
      ["verify M --threads 2", "--threads is for --repair or --source"],
      ["bench --repeats 9", "--repeats needs a model"],
      ["serve M --plan --api-key k --allow-no-key", "cannot be used together"],
    ];
    const run = (line) =>
      waste(
        line.split(" ").map((word) => (word === "M" ? model : word)),
        { timeout: 30_000 },
      );
    const outcomes = await Promise.all(refused.map(([line]) => run(line)));
    expect(outcomes).toMatchObject(refused.map(([, why]) => ({ code: 2, err: expect.stringContaining(why) })));
    expect(await run("tokenize M Hi --temp 1 --ctx 9 --learn")).toMatchObject({ code: 0, out: "72 105\n" });
  });
});

describe("documents", () => {
  /** A raw run echoes its prompt. */
  async function promptOf(cwd, words) {
    const model = await chatModel("kimi-linear");
    const args = words.map((word) => (word === "M" ? model : word));
    const { out, err } = await waste(["run", "--raw", "-n", "1", ...ENDLESS, ...args], { cwd });
    return out.slice(0, -"a\n".length) || err;
  }

  test("all files that a wildcard puts after --file are documents, each under its name", async () => {
    const cwd = folderOf({ "a.txt": "one", "b.txt": "two", "c.txt": "three" });
    const both = "File: a.txt\n\none\n\nFile: b.txt\n\ntwo";
    const cases = [
      ["M --file a.txt b.txt", both],
      ["M --file a.txt b.txt Why", `${both}\n\nWhy`],
      ["M Why --file a.txt b.txt c.txt", `${both}\n\nFile: c.txt\n\nthree\n\nWhy`],
      ["--file a.txt b.txt M Why", `${both}\n\nWhy`],
      ["M --file a.txt Why", "one\n\nWhy"],
      ["M --file a.txt -- b.txt", "one\n\nb.txt"],
    ];
    const prompts = await Promise.all(cases.map(([line]) => promptOf(cwd, line.split(" "))));
    expect(prompts).toEqual(cases.map(([, prompt]) => prompt));
  });

  test.if(process.platform !== "win32")("a broken link among them is an error, and not the prompt", async () => {
    const cwd = folderOf({ "a.txt": "one" });
    fs.symlinkSync("gone", path.join(cwd, "b.txt"));
    expect(await promptOf(cwd, ["M", "--file", "a.txt", "b.txt"])).toMatch(/^waste: .*b\.txt/);
  });

  test("a folder leaves out what git ignores", async () => {
    const cwd = folderOf({
      ".git/info/exclude": "notes.md\n",
      ".gitignore": "\ufeff*.env\r\nnode_modules/\r\n/app/top.txt\r\nbuild/\r\ndata\r\n",
      "app/.gitignore": "*.log\n!keep.env\n!build/\n",
      ...Object.fromEntries(
        [
          "app/main.ts",
          "app/keep.env",
          "app/secrets.env",
          "app/notes.md",
          "app/top.txt",
          "app/lib/top.txt",
          "app/lib/run.log",
          "app/build/made.txt",
          "app/node_modules/x/index.js",
          "data/table.csv",
          "data/secrets.env",
        ].map((name) => [name, "text"]),
      ),
    });
    const namesIn = async (folder) =>
      (await promptOf(cwd, ["M", "--file", folder])).replaceAll("\\", "/").match(/(?<=File: ).*/g);
    expect(await Promise.all(["app", "data"].map(namesIn))).toEqual([
      ["build/made.txt", "keep.env", "lib/top.txt", "main.ts"],
      ["table.csv"],
    ]);
    const batch = ["batch", await chatModel("kimi-linear"), "data", "--prompt", "Why", "--out", "out", "-n", "1"];
    expect((await waste(batch, { cwd })).err).toContain("leaving out what git ignores: secrets.env");
    expect(resultsIn(path.join(cwd, "out")).map(({ id }) => id)).toEqual(["table.csv"]);
  });
});

test.if(process.platform === "linux")("a long prompt keeps the machine awake, and a short one does not", async () => {
  const bin = folderOf({ "systemd-inhibit": '#!/bin/sh\necho "$1" >> "$0.calls"\nexec cat\n' });
  fs.chmodSync(path.join(bin, "systemd-inhibit"), 0o755);
  const calls = path.join(bin, "systemd-inhibit.calls");
  const env = { PATH: `${bin}:${process.env.PATH}` };
  using server = await startServer(await chatModel("jinja"), [], { ...env, WASTE_HOME: freshPath() });
  await post(server.url, "/v1/completions", { prompt: "Hello", max_tokens: 1 });
  expect(fs.existsSync(calls)).toBe(false);
  await post(server.url, "/v1/completions", { prompt: "Hello ".repeat(400), max_tokens: 1 });
  await until(() => fs.existsSync(calls) && fs.readFileSync(calls, "utf8") === "--what=idle:sleep\n");
});
