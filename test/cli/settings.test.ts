// The settings file, and the agents' settings.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { Settings } from "../../src/cli/settings/settings.ts";
import { chatModel } from "../support/chats.ts";
import { freshPath, ROOT } from "../support/helpers.ts";
import { homeWith } from "../support/store.ts";

function settingsOf(content) {
  const file = freshPath();
  fs.writeFileSync(file, content);
  return new Settings(file);
}

test.each([
  ['model = "a"\n\nport = 1', /line 3: there is no setting port/],
  ['[server]\n# a comment\ncors = [\n  "a",\n]\nprot = 1\nport = 2', /line 6: there is no setting prot in \[server\]/],
  ["[server]\ntemp = 1\n[models.a]\ntemp = 1\nport = 2", /line 5: there is no setting port in \[models.a\]/],
  ["[models.qwen3.5]\ntemp = 1", /line 1: .*in quotes if it has a dot/],
  ['[server]\n\nstop = [\n "a",\n true]', /line 3: stop must be a text/],
  ["[server]\nport = 70000", /line 2: port must be a whole number from 0/],
  ["[server]\nport = [1, 2]", /line 2: port takes one value/],
  ['[server]\nexact = "yes"', /line 2: exact must be true or false/],
  ["[server]\nverify = true\nno-verify = true", /line 3: verify and no-verify/],
  ["[aliases]\na = 1", /line 2: a must be a model's name/],
  ['server = "x"', /line 1: server must be a table/],
  ["[server]\nport = 1\nbudget = 8G\nqueue = 2", /line 3: /],
  ["[server]\nport = 1\nport = 2", /line 3: /],
])("%j is refused with its line", (content, wanted) => expect(() => settingsOf(content)).toThrow(wanted));

test("a flag beats a model's setting, which beats the server's, in a file as Notepad saves it", async () => {
  const model = await chatModel("jinja");
  const text = `\ufeff[server]\ntemp = 0.1\ntop-k = 5\nexact = true\nno-verify = true\nbudget = "8G"\napi-key-file = "keys"\n[models.${JSON.stringify(`${model}/.`)}]\ntemp = 0.2\ntop-p = 0.9\nexact = false\n`;
  for (const encoding of ["utf8", "utf16le"]) {
    const settings = settingsOf(Buffer.from(text.replaceAll("\n", "\r\n"), encoding));
    const served = {
      temp: 0.2,
      "top-k": 5,
      "top-p": 0.5,
      verify: true,
      "api-key-file": path.join(path.dirname(freshPath()), "keys"),
    };
    expect(settings.forStoredModel({ "top-p": 0.5, verify: true, budget: 1 }, model)).toEqual(served);
    expect([settings.forModel({}, model), settings.forModel({}, "other")]).toEqual([{ temp: 0.2, "top-p": 0.9 }, {}]);
  }
});

test("a model's max-tokens holds for the commands too", async () => {
  const model = await chatModel("jinja");
  const settings = settingsOf(`[models.${JSON.stringify(model)}]\nmax-tokens = 7\nno-thinking = true\nqueue = 2`);
  expect([settings.forModel({}, model), settings.forModel({ n: 3 }, model)]).toEqual([{ n: 7 }, { n: 3 }]);
});

test("the manual's example is valid", () => {
  const [, example] = /```toml\n(.*?)```/s.exec(fs.readFileSync(path.join(ROOT, "docs/settings.md"), "utf8"));
  expect(settingsOf(example).aliasOf("Claude-Opus-5")).toBe("k3");
});

test("run and chat take the default model and its settings, and doctor shows the file", async () => {
  const home = await homeWith(
    { m: await chatModel("jinja") },
    'model = "m"\n[models.m]\nn = 2\nlogit-bias = "97=100"\n[models.gone]',
  );
  expect([(await home.run(["run", "say a"])).out, (await home.run(["chat", "-n", "3"], { input: "hi" })).out]).toEqual([
    "aa\n",
    "aaa\n",
  ]);
  expect((await home.run(["doctor"])).out).toMatch(
    /warning +settings +\S+config.toml names models that are not here: gone/,
  );
  home.configure("modle = 1");
  expect(await home.run(["run", "m", "hi"])).toMatchObject({
    code: 2,
    err: expect.stringContaining("config.toml, line 1"),
  });
});

test("the agents' settings have the server's address and context, a long timeout, and no key", async () => {
  const home = await homeWith({ m: await chatModel("jinja") }, '[server]\napi-key = "sesame"\n[models.m]\nctx = 40000');
  const planned = (await home.run(["agent", "m", "--json"])).json;
  expect(planned).toMatchObject({ url: "http://127.0.0.1:8000", context: 40000 });
  using server = await home.serve(["--ctx", "50000"]);
  const print = async (agent) => (await home.run(["agent", agent])).out;
  const [claude, codex, opencode] = [
    await print("claude"),
    Bun.TOML.parse(await print("codex")),
    JSON.parse(await print("opencode")),
  ];
  expect(claude).toMatch(
    new RegExp(
      `BASE_URL=${server.url}\n.*MAX_CONTEXT_TOKENS=50000\n.*API_TIMEOUT_MS=3600000\n.*"\\$WASTE_API_KEY"`,
      "s",
    ),
  );
  expect(codex).toMatchObject({
    model: "m",
    model_context_window: 50000,
    model_providers: { waste: { base_url: `${server.url}/v1` } },
  });
  expect(opencode.provider.waste.models.m.limit.context).toBe(50000);
  expect((await home.run(["agent"])).out).not.toContain("sesame");
});
