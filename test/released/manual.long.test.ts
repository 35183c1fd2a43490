// Programs that follow the manual of commit 069a7bd keep working: its names exist, and its library's examples run.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import * as library from "../../src/index.ts";
import { expectExamplesToRun } from "../support/examples.ts";
import { copyOf, freshPath, waste } from "../support/helpers.ts";
import { NAME } from "../support/hub.ts";
import { post, startServer } from "../support/server.ts";
import * as names from "./names.ts";

const CHECKPOINT = path.join(import.meta.dir, "files/checkpoint");
const MESSAGES = [{ role: "user", content: "Hello" }];
const at = (name) => path.join(import.meta.dir, "files/069a7bd", name);

/** The paths, such as `top.0.id`, that lead to nothing in the value. */
function missing(value, paths) {
  const has = (inner, [key, ...rest]) => key === undefined || (key in Object(inner) && has(inner[key], rest));
  return paths.filter((each) => !has(value, each.split(".")));
}

test("the library's examples run", () => expectExamplesToRun(at("library.md")));

test("the library has its exports and their members", async () => {
  expect(missing(library, names.EXPORTS)).toEqual([]);
  await using model = await library.Model.open(at("version-0"));
  const session = model.session();
  const reply = library.chat(session, MESSAGES, { maxTokens: 1 });
  await reply.whole();
  const instances = {
    Model: model,
    ModelFiles: new library.ModelFiles(at("version-0")),
    Session: session,
    Reply: reply,
    Tokenizer: model.tokenizer,
  };
  for (const [name, members] of Object.entries(names.MEMBERS))
    expect(missing(instances[name], members), name).toEqual([]);
});

test("the commands and their flags exist", async () => {
  const { out } = await waste(["completions", "fish"]);
  const listed = (pattern) => [...out.matchAll(pattern)].map(([, name]) => name);
  const commands = listed(/__fish_use_subcommand -f -a (\w+)/g);
  const flags = listed(/ -[ls] ([\w-]+)/g);
  // Completions leave out a command's second name.
  for (const command of names.COMMANDS.filter((name) => !commands.includes(name)))
    expect((await waste([command, "--help"])).code, command).toBe(0);
  expect(names.FLAGS.filter((name) => !flags.includes(name))).toEqual([]);
});

test("the commands print their JSON fields", async () => {
  const model = copyOf(at("version-0"));
  const trace = freshPath();
  const results = freshPath();
  const env = { WASTE_HOME: freshPath(), HF_HUB_OFFLINE: "1" };
  fs.cpSync(at("home"), env.WASTE_HOME, { recursive: true });
  const brief = ["-n", "2", "--prefill", "2", "--repeats", "1"];
  const argumentsOf = {
    run: [model, "Hello", "-n", "2", "--logprobs", "1", "--trace", trace, "--verify", "-q"],
    batch: [model, at("batch/items.jsonl"), "--out", results, "-n", "2"],
    eval: [model, "Hello"],
    tokenize: [model, "Hello"],
    detokenize: [model, "1 2"],
    info: [model],
    "plan CHECKPOINT": [CHECKPOINT],
    "bench MODEL": [model, ...brief],
    "bench --sweep": [model, ...brief, "--sweep", "threads", "--threads", "1"],
    "bench --replay": ["--replay", trace, "--acceptance", "0.8"],
    "convert --dry-run": [CHECKPOINT, freshPath(), "--dry-run"],
    pull: [NAME],
    list: [],
    verify: [model, "--source", CHECKPOINT],
    perplexity: [model, "--ids", "1 2 3 4", "--against", model],
    version: [],
  };
  const absent = [];
  for (const [name, fields] of Object.entries(names.JSON_FIELDS)) {
    const run = await waste([name.split(" ")[0], ...argumentsOf[name], "--json"], { env });
    expect(run.code, `${name}: ${run.err}`).toBe(0);
    absent.push(...missing(run.json, fields).map((field) => `${name}: ${field}`));
  }
  expect(absent).toEqual([]);
  const linesOf = (file) => Bun.JSONL.parse(fs.readFileSync(file));
  const result = linesOf(results).find(({ id }) => id === "done");
  expect(missing(result, names.RESULT_FIELDS)).toEqual([]);
  expect(missing(linesOf(trace)[0], names.TRACE_FIELDS)).toEqual([]);
});

test("the server answers on its routes", async () => {
  using server = await startServer(at("version-0"), ["--max-tokens", "2"]);
  const body = { messages: MESSAGES, input: "Hello", max_tokens: 2 };
  for (const route of names.GET_ROUTES) expect((await fetch(server.url + route)).status, route).toBe(200);
  for (const route of names.POST_ROUTES) {
    const response = await post(server.url, route, route === "/v1/completions" ? { prompt: "Hello" } : body);
    expect(response.status, route).toBe(200);
  }
});
