// A passing fault passes, and poisons nothing.

import { expect, test } from "bun:test";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { Model, ModelFiles } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { chatModel } from "../support/chats.ts";
import { WIDE_KIMI } from "../support/checkpoints.ts";
import { copyOf, freshPath, ROOT, randomContainer, randomTokens } from "../support/helpers.ts";
import { post, startServer } from "../support/server.ts";

const onLinux = test.skipIf(process.platform !== "linux");

function spawnScript(text, ...args) {
  const file = `${freshPath()}.ts`;
  fs.writeFileSync(file, text.replaceAll("SRC", path.join(ROOT, "src").replaceAll(path.sep, "/")));
  return Bun.spawn([process.execPath, file, ...args], { stderr: "inherit" });
}

test.each([
  ["an embedding's row turns to zeros", "model.embed_tokens.weight", "offset"],
  ["its scales do", "model.embed_tokens.weight", "scaleOffset"],
  ["a streamed layer does", "model.layers.1.self_attn.o_proj.weight", "offset"],
  ["the trunk is cut short", undefined, undefined],
])("when %s, calls fail until it is whole again", async (_, name, field) => {
  const folder = await randomContainer({
    ...WIDE_KIMI,
    num_hidden_layers: 6,
    linear_attn_config: { ...WIDE_KIMI.linear_attn_config, kda_layers: [1, 2, 3, 5], full_attn_layers: [4, 6] },
  });
  const { container, plan } = new ModelFiles(folder);
  const [file, tokens] = [path.join(folder, "trunk.bin"), [0, 7, 0, 511]];
  const whole = fs.readFileSync(file);
  await using clean = await Model.open(copyOf(folder), { budget: plan.minimum });
  await using model = await Model.open(folder, { budget: plan.minimum, stateCache: { folder: freshPath() } });
  const at = container.trunk.find((entry) => entry.name === name)?.[field];
  fs.writeFileSync(file, name ? Buffer.from(whole).fill(0, at, at + 2) : whole.subarray(0, 100));
  for (const _ of range(2)) await expect(model.session().eval(tokens)).rejects.toThrow("trunk.bin");
  fs.writeFileSync(file, whole);
  expect(await model.session().eval(tokens)).toEqual(await clean.session().eval(tokens));
});

onLinux("a time limit stands still while the process is suspended", async () => {
  const child = spawnScript(`import { awakeTimer } from "SRC/util/concurrency/awake-timer.ts";
    let steps = 0;
    awakeTimer(400, () => { console.log(steps); process.exit(); });
    process.on("SIGCONT", () => setInterval(() => steps++, 10));
    console.log("ready");
    process.kill(process.pid, "SIGSTOP");`);
  const reader = child.stdout.getReader();
  await reader.read();
  await Bun.sleep(900);
  child.kill("SIGCONT");
  expect(Number(Buffer.from((await reader.read()).value))).toBeGreaterThan(20);
});

test("stalled uploads hold no place in the queue", async () => {
  using server = await startServer(await chatModel("kimi-linear"), ["--parallel", "1", "--queue", "1"]);
  const sockets = [100, 100, 100, 3e6, 3e6, 3e6].map((length) => {
    const socket = net.connect(Number(new URL(server.url).port), "127.0.0.1").on("error", () => {});
    socket.write(
      `POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${length}\r\n\r\n${" ".repeat(length / 2)}`,
    );
    return socket;
  });
  await Bun.sleep(300);
  const ask = (padding) =>
    post(server.url, "/v1/chat/completions", { messages: [{ role: "user", content: "hi" }], max_tokens: 1, padding });
  expect([(await ask("")).status, (await ask("x".repeat(1e6))).status]).toEqual([200, 200]);
  for (const socket of sockets) socket.destroy();
});

onLinux("a temporary folder that takes no more bytes is passed over, or named", async () => {
  const [full, home] = [freshPath(), freshPath()];
  for (const folder of [full, home]) fs.mkdirSync(folder);
  const run = async (isFull) => {
    const preload = `${freshPath()}.ts`;
    fs.writeFileSync(
      preload,
      `import fs from "node:fs";
      const { writeFileSync } = fs;
      fs.writeFileSync = (file, ...rest) => {
        if (String(file).includes(${JSON.stringify(isFull)})) throw Object.assign(new Error("ENOSPC"), { code: "ENOSPC" });
        writeFileSync(file, ...rest);
      };`,
    );
    const child = Bun.spawn([process.execPath, "--preload", preload, path.join(ROOT, "src/cli/main.ts"), "version"], {
      env: { ...process.env, TMPDIR: full },
      stderr: "pipe",
    });
    return [await child.exited, await child.stderr.text()];
  };
  expect(await run(full)).toEqual([0, ""]);
  expect(await run(".waste-kernels-")).toEqual([1, expect.stringContaining(`${full}: the disk is full`)]);
  expect(fs.readdirSync(full).filter((name) => name.includes("waste"))).toEqual([]);
});

onLinux.each(["SIGTERM", "SIGKILL"])("%s during a save leaves the old file, and no other for long", async (signal) => {
  const folder = freshPath();
  fs.mkdirSync(folder);
  const script = `import { saveFile } from "SRC/api/saved-file.ts";
    import { exitOnSignals } from "SRC/cli/signals.ts";
    exitOnSignals();
    const [file, signal] = process.argv.slice(2);
    await saveFile(file, { signal }, async () => signal && process.kill(process.pid, signal) && Bun.sleep(5000));`;
  const save = (...more) => spawnScript(script, path.join(folder, "a.chat"), ...more).exited;
  await save();
  await save(signal);
  expect(fs.readFileSync(path.join(folder, "a.chat"), "utf8")).not.toContain(signal);
  if (signal === "SIGKILL") await save();
  expect(fs.readdirSync(folder)).toEqual(["a.chat"]);
});

test("snapshots reach the disk when a program ends without closing its model", async () => {
  const [stateCache, tokens] = [{ folder: freshPath() }, randomTokens(20, 512)];
  const folder = await randomContainer({
    ...WIDE_KIMI,
    linear_attn_config: { ...WIDE_KIMI.linear_attn_config, num_heads: 10, head_dim: 128 },
  });
  await spawnScript(`import { Model } from "SRC/index.ts";
    const model = await Model.open(${JSON.stringify(folder)}, ${JSON.stringify({ stateCache })});
    await model.session().eval([${tokens}]);`).exited;
  expect(fs.readdirSync(stateCache.folder)).toEqual([expect.stringMatching(/\.state$/)]);
});
