// Has a release write the files that stored.long.test.ts and test/page/page.browser.ts open:
//
//     bun test/released/record.ts CHECKOUT FOLDER COMMIT
//
// The files are written in FOLDER, which must be new, and are then moved to files/COMMIT. FOLDER's path ends up inside
// them, so choose a plain one such as /models. The last step needs Chromium.

import fs from "node:fs";
import path from "node:path";
import { chromium } from "playwright-core";
import { writeByteLevelTokenizer } from "../support/byte-level.ts";
import { LLAMA, writeCheckpoint } from "../support/checkpoints.ts";
import { NAME, startHub } from "../support/hub.ts";
import { noisePng } from "../support/vision.ts";

const [root, folder] = process.argv.slice(2, 4).map((given) => path.resolve(given));
const commit = process.argv[4];
const at = (name) => path.join(folder, name);
const checkpoint = path.join(import.meta.dir, "files/checkpoint");
const kernels = "portable"; // the one tier that every machine has

fs.mkdirSync(folder);
fs.mkdirSync(at("scratch"));
process.env.WASTE_TEST_FOLDER = at("scratch");
Object.assign(process.env, { WASTE_HOME: at("home"), HF_HOME: at("scratch/hf"), NO_PROXY: "127.0.0.1" });
const waste = await import(path.join(root, "src/index.ts"));

/** Runs a call of the library, and cancels it once that share of its work is done. */
async function stopAt(share, call) {
  const control = new AbortController();
  const onProgress = ({ done, total }) => done > share * total && control.abort();
  await call({ kernels, onProgress, signal: control.signal }).catch((error) => {
    if (error.code !== "cancelled") throw error;
  });
}

async function recordConversions() {
  using hub = await startHub(checkpoint);
  process.env.HF_ENDPOINT = hub.url;
  await waste.convert(NAME, at("version-0"), { kernels });
  await stopAt(0.85, (options) => waste.convert(NAME, at("half-converted"), options));
  const llama = writeCheckpoint(at("scratch/llama"), { ...LLAMA, hidden_size: 16, intermediate_size: 64 });
  await waste.convert(writeByteLevelTokenizer(llama), at("version-1"), { kernels });
}

/** The store gets a container that was shared on the hub, which is what leaves a pulled.json. */
async function recordStore() {
  using hub = await startHub(at("version-0"));
  process.env.HF_ENDPOINT = hub.url;
  await waste.pull(NAME, { kernels });
}

async function recordStates() {
  const expected = { folder, tokens: [5, 6, 7, 8, 9], logits: {} };
  for (const name of ["version-0", "version-1"]) {
    for (const exact of [true, false]) {
      await using model = await waste.Model.open(at(name), { kernels, exact });
      const session = model.session();
      expected.logits[`${name} ${exact}`] = [...(await session.eval(expected.tokens)).subarray(0, 16)];
      if (name !== "version-0" || exact) continue;
      await session.save(at("session.state"), { own: "attachment" });
      const messages = [{ role: "user", content: "Hello" }];
      messages.push(await waste.chat(session, messages, { maxTokens: 6 }).whole());
      await waste.saveConversation(at("saved.chat"), { messages, think: "off", date: new Date(0) }, session);
      expected.messages = messages;
    }
  }
  fs.writeFileSync(at("expected.json"), JSON.stringify(expected));
}

/** Two items are done, and the third is stopped in mid-reply. */
async function recordBatch() {
  const input = at("batch/items.jsonl");
  const results = at("batch/results.jsonl");
  const items = [
    { id: "done", prompt: "One", max_tokens: 2 },
    { custom_id: "also", url: "/v1/completions", body: { prompt: "Two", max_tokens: 2 } },
    { id: "begun", prompt: "Three", max_tokens: 400 },
  ];
  fs.mkdirSync(at("batch"));
  fs.writeFileSync(input, items.map((item) => `${JSON.stringify(item)}\n`).join(""));
  const flags = [
    "--out",
    results,
    "--parallel",
    "1",
    "--kernels",
    kernels,
    "--logit-bias",
    "97=100",
    "--no-state-cache",
  ];
  const batch = Bun.spawn([process.execPath, `${root}/src/cli/main.ts`, "batch", at("version-0"), input, ...flags], {
    env: process.env,
  });
  while (!fs.existsSync(results) || Bun.JSONL.parse(fs.readFileSync(results)).length < 2) await Bun.sleep(5);
  await Bun.sleep(100);
  batch.kill("SIGTERM");
  await batch.exited;
}

/** The page holds two conversations, one with an image and a document, and the browser's storage is saved. */
async function recordPage() {
  const { heldServer } = await import(path.join(root, "test/support/server.ts"));
  const { visionContainer } = await import(path.join(root, "test/support/vision.ts"));
  await using server = await heldServer((await visionContainer()).folder);
  await using browser = await chromium.launch({ executablePath: Bun.which("chromium") });
  const page = await browser.newPage();
  const ask = async (question, turn, thought, answer) => {
    server.script.markup = `${thought}<|close|>think<|sep|><|open|>response<|sep|>${answer}`;
    await page.fill("#input", question);
    await page.getByRole("button", { name: "Send", exact: true }).click();
    await page.locator('.answer[aria-busy="false"]').nth(turn).waitFor();
  };
  await page.goto(server.url);
  await page.locator("#model small").waitFor({ state: "attached" });
  await ask("Hello", 0, "A greeting.", "Good day.");
  await page.getByRole("button", { name: "New chat", exact: true }).click();
  await page.setInputFiles("#files", [
    { name: "photo.png", mimeType: "image/png", buffer: Buffer.from(noisePng(8, 8, 1)) },
    { name: "lease.txt", mimeType: "text/plain", buffer: Buffer.from("The rent is 900.") },
  ]);
  await page.locator("#attachments", { hasText: "lease.txt", has: page.locator("img") }).waitFor();
  await ask("How much?", 0, "The lease says.", "It is **900**.");
  await ask("When?", 1, "It does not say.", "Ask the owner.");
  await page.reload();
  await page.locator('.answer[aria-busy="false"]').nth(1).waitFor();
  const [{ localStorage, indexedDB }] = (await page.context().storageState({ indexedDB: true })).origins;
  fs.writeFileSync(at("browser.json"), JSON.stringify({ localStorage, indexedDB }));
}

await recordConversions();
await recordStore();
await recordStates();
await recordBatch();
process.env.WASTE_HOME = at("scratch/home");
await recordPage();
fs.rmSync(at("scratch"), { recursive: true });
fs.copyFileSync(path.join(root, "docs/library.md"), at("library.md"));
fs.cpSync(folder, path.join(import.meta.dir, "files", commit), { recursive: true });
fs.rmSync(folder, { recursive: true });
