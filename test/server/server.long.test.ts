import { expect, test } from "bun:test";
import fs from "node:fs";
import net from "node:net";
import { range } from "../../src/util/units.ts";
import { chatModel, WEATHER } from "../support/chats.ts";
import { freshPath, waste } from "../support/helpers.ts";
import { metric, post, scriptedServer, startServer, until } from "../support/server.ts";

const CHAT = "/v1/chat/completions";
const user = (content) => ({ role: "user", content });
const HI = { messages: [user("hi")], max_tokens: 2 };
const eventsOf = async (response) =>
  [...(await response.text()).matchAll(/^data: ({.*)$/gm)].map(([, data]) => JSON.parse(data));
const SLOW = ["--kernels", "portable", "--threads", "1"];

/** Windows has no SIGTERM to handle, so only elsewhere is the exit a clean one. */
async function terminate({ child }) {
  child.kill("SIGTERM");
  const code = await child.exited;
  if (process.platform !== "win32") expect(code).toBe(0);
}

test("a call opened inside the thinking is delivered, the same streamed and whole", async () => {
  const call = (index) =>
    `<|open|>call tool="weather" index="${index}"<|sep|><|open|>argument key="city" type="string"<|sep|>Rome<|close|>argument<|sep|><|close|>call<|sep|>`;
  await using server = await scriptedServer(await chatModel("xtml"), `hm<|open|>tools<|sep|>${call(1)}${call(2)}`);
  const messages = [
    user([{ type: "text", text: "a" }]),
    { role: "assistant", content: null },
    { role: "system", content: "b" },
    user("c"),
  ];
  const request = { messages, tools: [WEATHER], max_tokens: 1e9, unknown: 1, seed: null };
  const [whole] = (await (await post(server.url, `${CHAT}?beta=true`, request)).json()).choices;
  const deltas = (await eventsOf(await post(server.url, CHAT, { ...request, stream: true }))).flatMap(
    ({ choices }) => choices[0]?.delta.tool_calls ?? [],
  );
  expect(whole).toMatchObject({ finish_reason: "tool_calls", message: { content: null, reasoning_content: "hm" } });
  expect(deltas).toEqual(
    whole.message.tool_calls.flatMap(({ type }, index) => [
      { index, id: expect.stringMatching(/^call_/), type, function: { name: "weather", arguments: "" } },
      { index, function: { arguments: '{"city": "Rome"}' } },
    ]),
  );
  expect(deltas).toHaveLength(4);
});

test.each(["xtml", "kimi-linear", "jinja"])(
  "%s: five turns, with title requests between and a restart, compute only what is new",
  async (format) => {
    const [folder, env] = [await chatModel(format), { WASTE_HOME: freshPath() }];
    const messages = [];
    let [server, before] = [await startServer(folder, [], env), 0];
    for (const turn of range(5)) {
      messages.push(user(`question ${turn}`));
      const system = [
        { type: "text", text: `x-anthropic-billing-header: cch=${turn}` },
        { type: "text", text: "rules ".repeat(50) },
      ];
      const ask = (body) =>
        post(server.url, "/v1/messages", { max_tokens: 12, thinking: { type: "adaptive" }, ...body }).then((response) =>
          response.json(),
        );
      const { content, usage } = await ask({ system, messages });
      expect(usage.cache_read_input_tokens).toBeGreaterThanOrEqual(before);
      before = usage.cache_read_input_tokens + usage.input_tokens;
      messages.push({ role: "assistant", content: content.filter(({ type }) => type === "text") });
      for (const title of range(4)) await ask({ system: `${title} Title`.repeat(30), messages: [user(`${turn}`)] });
      // On Windows a signal ends a process at once, before it can save its snapshots.
      if (turn % 2 === 1 || (process.platform === "win32" && turn < 4)) continue;
      await terminate(server);
      expect(await server.log).not.toContain("question");
      if (turn < 4) server = await startServer(folder, [], env);
    }
  },
);

test("a full queue answers 429, health answers meanwhile, and a client that leaves keeps its prefill", async () => {
  using server = await startServer(await chatModel("kimi-linear"), [...SLOW, "--parallel", "1", "--queue", "1"]);
  const { url } = server;
  const [long, leave] = [{ messages: [user("long text ".repeat(120))], max_tokens: 1 }, new AbortController()];
  const abandoned = post(url, CHAT, long, { signal: leave.signal }).catch(() => "left");
  await until(async () => (await metric(url, "computed_positions_total")) > 0);
  const waiting = post(url, CHAT, HI);
  await until(async () => (await metric(url, "requests_waiting")) === 1);
  const refused = await post(url, CHAT, HI);
  expect([refused.status, Number(refused.headers.get("retry-after")) > 0]).toEqual([429, true]);
  expect(await (await fetch(`${url}/health`)).json()).toMatchObject({ status: "ok" });
  leave.abort();
  expect([await abandoned, (await waiting).status]).toEqual(["left", 200]);
  expect(await metric(url, "computed_positions_total")).toBeLessThan(1200);
  expect((await (await post(url, CHAT, long)).json()).usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(
    256,
  );
});

test("a long prefill sends keep-alives, also before a whole answer", async () => {
  await using server = await scriptedServer(await chatModel("kimi-linear"), "ok", { keepAliveMilliseconds: 1 });
  const ask = async (route, text, stream) =>
    (await post(server.url, route, { messages: [user(text.repeat(4000))], stream })).text();
  expect(await ask("/v1/messages", "a", true)).toMatch(
    /message_start.*event: ping.*"ok"|message_start.*event: ping.*"o"/s,
  );
  expect(await ask(CHAT, "b", false)).toMatch(/^\n+{.*"content":"ok"/);
});

test("it is safe by default, and refuses what is past its limits", async () => {
  const folder = await chatModel("xtml");
  expect(await waste(["serve", folder, "--host", "0.0.0.0"])).toMatchObject({
    code: 2,
    err: expect.stringContaining("--allow-no-key"),
  });
  await using server = await scriptedServer(folder, "ok", { cors: ["http://app.test"] });
  const status = async (body, headers) => (await post(server.url, CHAT, body, { headers })).status;
  expect([
    await status(HI, { Host: "evil.test" }),
    await status(HI, { Origin: "http://evil.test" }),
    await status(HI, { Host: "localhost:1" }),
  ]).toEqual([403, 403, 200]);
  const preflight = await fetch(server.url + CHAT, { method: "OPTIONS", headers: { Origin: "http://app.test" } });
  expect(preflight.headers.get("access-control-allow-origin")).toBe("http://app.test");
  const image = (url) => ({ messages: [user([{ type: "image_url", image_url: { url } }])] });
  for (const [body, expected] of [
    [image(`${server.url}/health`), /never fetches/],
    [image("/photo.png"), /--allow-local-images/],
    [image("data:image/png;base64,AAAA"), /no image tower.*vision_disabled/],
    ["[".repeat(1e6), /nested over/],
    ['{"messages": [', /not valid JSON/],
    [{ messages: [user([{ type: "input_audio" }])] }, /messages.0.content.0.type/],
    [{ ...HI, thinking: false, reasoning_effort: "high" }, /thinking is off/],
    [
      { ...HI, response_format: { type: "json_schema", json_schema: { schema: { unevaluatedItems: false } } } },
      /unevaluatedItems/,
    ],
    [" ".repeat(2 ** 26 + 1), /over the limit/],
  ]) {
    const response = await post(server.url, CHAT, body);
    expect([response.status < 500, await response.text()]).toEqual([true, expect.stringMatching(expected)]);
  }
});

/** WASTE_TEST_REQUESTS=2000 is the long form. */
test("mixed requests from 32 clients each get their own answer, within the budget", async () => {
  const [count, budget] = [Number(process.env.WASTE_TEST_REQUESTS ?? 320), 420 * 2 ** 20];
  using server = await startServer(await chatModel("kimi-linear"), [
    "--exact",
    "--budget",
    String(budget),
    "--parallel",
    "8",
  ]);
  const ask = (n, stream, signal) => {
    const response_format = n % 5 === 0 ? { type: "json_schema", json_schema: { schema: { const: n } } } : undefined;
    return post(
      server.url,
      CHAT,
      {
        messages: [user(`ask ${n}`.repeat(1 + (n % 7)))],
        max_tokens: 8,
        temperature: 1,
        seed: n,
        response_format,
        stream,
      },
      { signal },
    );
  };
  const textOf = async (response, stream) =>
    stream
      ? (await eventsOf(response)).map(({ choices }) => choices[0]?.delta.content ?? "").join("")
      : ((await response.json()).choices[0].message.content ?? "");
  const alone = [];
  for (const n of range(41)) alone.push(await textOf(await ask(n)));
  let next = 0;
  const client = async () => {
    for (let at = next++; at < count; at = next++) {
      const [n, stream] = [at % 41, at % 2 === 0];
      if (at % 9 === 0) expect((await post(server.url, CHAT, `{"messages": [${at}`)).status).toBe(400);
      else if (at % 11 === 0)
        await ask(n, stream, AbortSignal.timeout(at % 50))
          .then((response) => response.text())
          .catch(() => {});
      else expect(await textOf(await ask(n, stream), stream)).toBe(alone[n]);
    }
  };
  await Promise.all(range(32).map(client));
  await until(async () => (await metric(server.url, "requests_running")) === 0);
  // On Linux, maxRSS would also count what this process held when it started the server.
  const status = process.platform === "linux" && fs.readFileSync(`/proc/${server.child.pid}/status`, "utf8");
  await terminate(server);
  const peak = status ? 1024 * Number(/VmHWM:\s*(\d+)/.exec(status)[1]) : server.child.resourceUsage().maxRSS;
  console.log(`${count} requests: a peak of ${Math.round(peak / 2 ** 20)} MiB`);
  expect(peak).toBeWithin(50 * 2 ** 20, budget);
});

test("every chunk has a choice unless usage is asked for, and a call that was cut is left out", async () => {
  using server = await startServer(await chatModel("kimi-linear"));
  const chunks = await eventsOf(await post(server.url, CHAT, { ...HI, stream: true }));
  expect([chunks.every(({ choices }) => choices.length === 1), "waste" in chunks.at(-1)]).toEqual([true, true]);
  const parameters = { properties: { a: { type: "string", minLength: 300 } }, required: ["a"] };
  const tools = [{ type: "function", name: "f", parameters }];
  const request = { input: "hi", max_output_tokens: 50, tools, tool_choice: "required" };
  const { output } = await (await post(server.url, "/v1/responses", request)).json();
  expect(output).toEqual([]);
});

test.skipIf(process.platform === "win32")("SIGTERM does not wait for a body that is half sent", async () => {
  using server = await startServer(await chatModel("kimi-linear"));
  const socket = net.connect(Number(new URL(server.url).port), "127.0.0.1").on("error", () => {});
  socket.write(`POST ${CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{`);
  await Bun.sleep(300);
  server.child.kill("SIGTERM");
  expect(await Promise.race([server.child.exited, Bun.sleep(15_000)])).toBe(0);
  socket.destroy();
});

test("/metrics counts drafts, and the bytes read for each token", async () => {
  using server = await startServer(await chatModel("kimi-linear"));
  // A copy this sure is drafted before any pass has been timed.
  const request = { prompt: "a".repeat(40), max_tokens: 20, temperature: 0, logit_bias: { 97: 100 } };
  expect((await (await post(server.url, "/v1/completions", request)).json()).choices[0].text).toBe("a".repeat(20));
  const accepted = await metric(server.url, "accepted_tokens_total");
  expect(accepted).toBeWithin(1, 19);
  expect(await metric(server.url, "drafted_tokens_total")).toBe(accepted);
  expect(await metric(server.url, "computed_positions_total")).toBe(40 + 19);
  expect(await metric(server.url, "read_bytes_per_token")).toBeGreaterThan(0);
});
