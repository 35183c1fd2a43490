import { beforeAll, expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { convert, estimateConversion, ModelFiles } from "../../src/index.ts";
import { Random } from "../../src/util/random.ts";
import { KIMI, WIDE_KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import { commandLine, converted, copyOf, digests, editFile, freshPath, spawnWaste } from "../support/helpers.ts";

/** Its embedding takes two pieces, and its banks outlast the experts that are held for training. */
const CONFIG = { ...WIDE_KIMI, vocab_size: 16000, num_experts: 24 };
const checkpoint = writeCheckpoint(freshPath(), CONFIG, { shards: 5 });
let expected = "";
beforeAll(async () => {
  expected = digests(await converted(checkpoint));
});

/** Converts until `stops(share, reports)`, and gives the share that it started from. */
async function attempt(from, to, stops, options = {}) {
  const control = new AbortController();
  const shares = [];
  const onProgress = ({ done, total }) => stops(done / total, shares.push(done / total)) && control.abort();
  await convert(from, to, { ...options, signal: control.signal, onProgress }).catch((error) => {
    if (error.code !== "cancelled") throw error;
  });
  return shares[0];
}

const isWhole = (folder) =>
  fs.existsSync(path.join(folder, "manifest.json")) && !fs.existsSync(path.join(folder, "unfinished.json"));

test("stopped after every few steps, with any threads, it ends with the same bytes", async () => {
  const out = freshPath();
  const starts = [];
  while (!isWhole(out))
    starts.push(
      await attempt(checkpoint, out, (_, reports) => reports > 1 + (starts.length % 7), {
        threads: 1 + (starts.length % 2),
      }),
    );
  expect(starts.length).toBeGreaterThan(20);
  expect(digests(out)).toEqual(expected);
});

test.each(["off", "on"])("killed at random points, with --reclaim %s, it ends with the same bytes", async (reclaim) => {
  const [source, out, random] = [copyOf(checkpoint), freshPath(), new Random(5)];
  const journal = path.join(out, "unfinished.json");
  const stamp = () => fs.statSync(journal, { throwIfNoEntry: false })?.mtimeMs;
  let kills = 0;
  while (!isWhole(out)) {
    const before = stamp();
    const child = spawnWaste(["convert", source, out, "--effort", "balanced", "--reclaim", reclaim]);
    while (stamp() === before && child.exitCode === null) await Bun.sleep(2);
    await Bun.sleep(random.next() * 60 * (1 + kills));
    child.kill("SIGKILL");
    const code = await child.exited;
    // On Windows a killed process has the exit code of one that failed.
    if (process.platform !== "win32") expect([0, 137]).toContain(code);
    if (!fs.existsSync(path.join(out, "manifest.json"))) expect(() => new ModelFiles(out)).toThrow("unfinished");
    kills++;
  }
  expect(kills).toBeGreaterThan(2);
  expect(digests(out).filter(([name]) => !/lock$|header$/.test(name))).toEqual(expected);
  expect(fs.readdirSync(source).filter((name) => name.endsWith(".safetensors")).length).toBe(reclaim === "on" ? 0 : 5);
});

test("a full disk stops it, and the space check then counts what is written", async () => {
  const out = freshPath();
  const { containerBytes } = await estimateConversion(checkpoint, out);
  const free = (bytes) => spyOn(fs, "statfsSync").mockReturnValue({ bavail: bytes, bsize: 1, blocks: 1 });
  const write = fs.writeSync;
  let room = 0.9 * containerBytes;
  using _full = spyOn(fs, "writeSync").mockImplementation((fd, bytes, offset, length, position) => {
    room -= length;
    if (room < 0) throw Object.assign(new Error("full"), { code: "ENOSPC" });
    return write(fd, bytes, offset, length, position);
  });
  using _free = free(containerBytes / 2);
  await expect(convert(checkpoint, out)).rejects.toThrow(/needs .* more, and its disk has/);
  expect(fs.existsSync(out)).toBe(false);
  free(2 * containerBytes);
  await expect(convert(checkpoint, out)).rejects.toThrow("the disk is full");
  free(containerBytes / 4);
  room = containerBytes / 4;
  await convert(checkpoint, out);
  expect(digests(out)).toEqual(expected);
});

test("half-written versions of any of our files are cleared away", async () => {
  const out = freshPath();
  fs.mkdirSync(out);
  for (const name of ["reclaimed-0f.header", "tokenizer.json", "manifest.json"])
    fs.writeFileSync(path.join(out, `${name}.123.tmp`), "half");
  await convert(checkpoint, out);
  expect(digests(out)).toEqual(expected);
});

test("two conversions cannot share an output", async () => {
  const out = freshPath();
  let other = "";
  const onProgress = () => {
    other ||= Bun.spawnSync(commandLine(["convert", checkpoint, out])).stderr.toString();
  };
  const first = convert(checkpoint, out, { onProgress });
  await expect(convert(checkpoint, out)).rejects.toThrow("another waste is writing");
  await first;
  expect(other).toContain("another waste is writing");
  expect(digests(out)).toEqual(expected);
});

test("unfinished work is not given up for another model or other settings", async () => {
  const out = freshPath();
  await attempt(checkpoint, out, (share) => share > 0.5);
  const before = digests(out);
  for (const [from, options] of [
    [checkpoint, { experts: "vq2" }],
    [writeCheckpoint(freshPath(), KIMI), {}],
    [writeCheckpoint(freshPath(), CONFIG, { shards: 5, seed: 2 }), {}],
  ])
    await expect(convert(from, out, options)).rejects.toThrow(/holds an unfinished conversion of .* --experts vq3/);
  expect(digests(out)).toEqual(before);
});

test("a file named like the journal does not make a folder ours", async () => {
  const out = freshPath();
  fs.mkdirSync(out);
  for (const name of ["unfinished.json", "trunk.bin"]) fs.writeFileSync(path.join(out, name), "{}");
  await expect(convert(checkpoint, out)).rejects.toThrow("is not empty");
  expect(fs.readdirSync(out).length).toBe(2);
});

test("after NaN weights are mended, only their shard is converted again", async () => {
  const [source, out] = [copyOf(checkpoint), freshPath()];
  const shard = "part-4.safetensors";
  editFile(source, shard, (bytes) => bytes.fill(0xff, bytes.length - 2));
  await expect(convert(source, out)).rejects.toThrow("holds NaN");
  fs.copyFileSync(path.join(checkpoint, shard), path.join(source, shard));
  expect(await attempt(source, out, () => false)).toBeGreaterThan(0.6);
  expect(digests(out)).toEqual(expected);
});

test.each(["trunk.bin", "codebooks.bin", "experts-L1.bin"])(
  "a %s that was cut short in between is written again",
  async (name) => {
    const out = freshPath();
    await attempt(checkpoint, out, (share) => share > 0.97);
    editFile(out, name, (bytes) => bytes.subarray(0, bytes.length / 3));
    await convert(checkpoint, out);
    expect(digests(out)).toEqual(expected);
  },
);

test("--reclaim deletes nothing when dry, no link, and nothing that did not read back", async () => {
  const notices = [];
  const source = copyOf(checkpoint);
  await convert(source, freshPath(), { reclaim: "dry", onNotice: (notice) => notices.push(notice) });
  expect(notices.filter((notice) => notice.includes("would now delete")).length).toBe(5);
  expect(digests(source)).toEqual(digests(checkpoint));

  const out = freshPath();
  fs.linkSync(path.join(source, "part-0.safetensors"), freshPath());
  await attempt(source, out, (share) => share > 0.97);
  editFile(out, "trunk.bin", (bytes) => bytes.fill(7));
  await expect(convert(source, out, { reclaim: "on" })).rejects.toThrow(/as written to .* is damaged/);
  expect(digests(source)).toEqual(digests(checkpoint));

  await convert(source, freshPath(), { reclaim: "on" });
  expect(fs.readdirSync(source).filter((name) => name.endsWith(".safetensors"))).toEqual(["part-0.safetensors"]);
  await expect(convert(source, freshPath())).rejects.toThrow("--reclaim has deleted");
});

test.each(["touched", "downloaded again"])("after --reclaim, it goes on though shards were %s", async (what) => {
  const [source, out] = [copyOf(checkpoint), freshPath()];
  const shards = () => fs.readdirSync(source).filter((name) => name.endsWith(".safetensors"));
  await attempt(source, out, () => shards().length < 5, { reclaim: "on" });
  expect(isWhole(out)).toBe(false);
  if (what === "touched") for (const name of shards()) fs.utimesSync(path.join(source, name), 1, 1);
  else fs.cpSync(checkpoint, source, { recursive: true });
  await convert(source, out, { reclaim: "on" });
  const comparable = ([name]) => what !== "touched" || name !== "manifest.json";
  expect(digests(out).filter(comparable)).toEqual(expected.filter(comparable));
});
