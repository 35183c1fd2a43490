// --dry-run: the sizes of a conversion or a download, and its time from a few seconds of reading and encoding. It writes nothing.

import { freeBytes } from "../container/folder.ts";
import { recordLayout } from "../container/record.ts";
import { formatOf } from "../native/formats/formats.ts";
import { Arena } from "../native/memory.ts";
import { RANK_STEP } from "../native/ops/statistics.ts";
import { Tensor } from "../native/tensor.ts";
import { describe } from "../plan/info.ts";
import { findPulled, storePath } from "../store/models.ts";
import { splitTag } from "../store/names.ts";
import { hasGgufReceipt } from "../store/pulled-gguf.ts";
import { Random } from "../util/random.ts";
import { MIB, range, sum } from "../util/units.ts";
import { gainsFromCalibration } from "./calibrate/calibrator.ts";
import { countTokens } from "./calibrate/corpus.ts";
import { Moments } from "./calibrate/moments.ts";
import { EARLY_SHARE } from "./calibrate/walk.ts";
import { TRUNK_FORMATS } from "./container-layout.ts";
import { ExpertEncoder } from "./encode/expert-encoder.ts";
import { gaussianBooks } from "./encode/gaussian-books.ts";
import { type DownloadPlan, planDownload, refuseConversionOptions } from "./job/download-plan.ts";
import { pinnedRevision, planGguf } from "./job/gguf-plan.ts";
import { startCompute } from "./job/job.ts";
import { inspectOutput } from "./job/journal.ts";
import type { WeightPart } from "./job/parts.ts";
import { type Conversion, type ConvertOptions, prepare, type Settings } from "./job/prepare.ts";
import type { RawRows } from "./source/checkpoint.ts";
import { HoldsGguf, openRemoteGguf } from "./source/remote-gguf.ts";
import { ConvertedAlready } from "./source/shared-container.ts";
import type { Source } from "./source/source.ts";

export interface Estimate {
  arch: string;
  /** Empty for a shared container or a GGUF model, which is downloaded as it is. */
  settings: Partial<Settings>;
  /** Only for those two: its formats, in the words of `info`. */
  quantization?: string;
  /** Only for a GGUF model: the tag that was chosen, and the folder that it goes to. */
  gguf?: { tag: string; folder: string };
  /** Such as VQ3R. */
  expertFormat: string;
  revision: string | undefined;
  /** The size of the checkpoint's weights, and how much of that is left to read. */
  sourceBytes: number;
  bytesToRead: number;
  /** The container's size, the free space that is needed to finish it, and the free space on its disk. */
  containerBytes: number;
  neededBytes: number;
  freeBytes: number;
  threads: number;
  /** Reading and encoding run at the same time, so the whole takes as long as the slower. */
  readSeconds: number;
  encodeSeconds: number;
  /** The time to run the calibration text through the model, which adds to the encoding time. */
  calibrateSeconds: number;
}

const PROBE_BYTES = 32 * MIB;
const PROBE_MILLISECONDS = 400;
const PROBE_TOKENS = 128;
/** A rough allowance for attention and the statistics, on top of the matmuls. */
const STATISTICS_FACTOR = 1.4;

/** With `hub` it is an estimate of `pull`, and so takes a shared container or GGUF files too. */
export async function estimateConversion(from: string, to: string, options: ConvertOptions = {}): Promise<Estimate> {
  if (options.hub && (splitTag(from).tag || hasGgufReceipt(to))) return estimateGguf(from, to, options);
  const earlier = inspectOutput(to);
  if (!options.hub || !earlier?.downloaded) {
    try {
      return await estimateEncoding(await prepare(from, to, earlier, options), to, options);
    } catch (error) {
      if (options.hub && error instanceof HoldsGguf) return estimateGguf(from, to, options);
      if (!(options.hub && error instanceof ConvertedAlready)) throw error;
    }
  }
  return estimateDownload(await planDownload(from, to, earlier, options), to);
}

async function estimateGguf(name: string, to: string, options: ConvertOptions): Promise<Estimate> {
  refuseConversionOptions(name, options);
  const remote = await openRemoteGguf(name, { ...options, revision: options.revision ?? pinnedRevision(name, to) });
  const { source, tag, files, resolved } = remote;
  // The model's place in the store depends on its tag, which is known only now.
  const tagged = `${source.name}:${tag}`;
  const folder = to === storePath(name) ? (findPulled(tagged)?.folder ?? storePath(tagged)) : to;
  const { bytes, bytesLeft } = planGguf(remote, folder);
  const encoding = resolved.banks[0]?.matrices[0].encoding;
  return {
    arch: resolved.network.name,
    settings: {},
    quantization: describe(resolved).quantization,
    gguf: { tag, folder },
    expertFormat: encoding ? formatOf(encoding).name : "none",
    revision: source.revision,
    sourceBytes: bytes,
    bytesToRead: bytesLeft,
    containerBytes: bytes,
    neededBytes: bytesLeft,
    freeBytes: freeBytes(folder),
    threads: 1,
    readSeconds: bytesLeft / (await readingRate(source, files)),
    encodeSeconds: 0,
    calibrateSeconds: 0,
  };
}

async function estimateDownload(plan: DownloadPlan, to: string): Promise<Estimate> {
  const { source, resolved, files, journal, bytesLeft } = plan;
  const largest = [...files].sort(([, a], [, b]) => b - a).map(([file]) => file);
  return {
    arch: resolved.network.name,
    settings: {},
    quantization: describe(resolved).quantization,
    expertFormat: formatOf(resolved.record.encoding).name,
    revision: source.revision,
    sourceBytes: journal.bytes,
    bytesToRead: bytesLeft,
    containerBytes: journal.bytes,
    neededBytes: bytesLeft,
    freeBytes: freeBytes(to),
    threads: 1,
    readSeconds: bytesLeft / (await readingRate(source, largest)),
    encodeSeconds: 0,
    calibrateSeconds: 0,
  };
}

async function estimateEncoding(conversion: Conversion, to: string, options: ConvertOptions): Promise<Estimate> {
  const { source, network, settings, containerLayout, parts, journal, neededBytes } = conversion;
  const left = (size: (part: WeightPart) => number): number =>
    sum(parts.map((part, index) => size(part) * (1 - journal.done[index] / part.steps)));
  const bytesToRead = Math.round(left(({ sourceBytes }) => sourceBytes));
  const sourceBytes = sum(parts.map(({ sourceBytes }) => sourceBytes));
  const shards = Object.keys(journal.stamps).filter((shard) => !(shard in journal.reclaimed));
  const rates = await encodingRates(conversion, options);
  return {
    arch: network.name,
    settings,
    expertFormat: formatOf(containerLayout.record.encoding).name,
    revision: source.revision,
    sourceBytes,
    bytesToRead,
    containerBytes: containerLayout.bytes,
    neededBytes,
    freeBytes: freeBytes(to),
    threads: rates.threads,
    readSeconds: bytesToRead / (await readingRate(source, shards)),
    encodeSeconds: left((part) => part.weights / ("bank" in part ? rates.experts : rates.trunk)),
    calibrateSeconds: (calibrationMultiplyAdds(conversion) * bytesToRead) / sourceBytes / rates.multiplyAdds,
  };
}

/** The multiply-adds of calibration. A calibrated trunk matrix sees the text twice, and every matrix sees the probes twice. */
function calibrationMultiplyAdds({ network, parts, journal, containerLayout }: Conversion): number {
  const { samples = [], firsts = [], probes = [] } = journal.corpus ?? {};
  const rows = countTokens(samples) + EARLY_SHARE * firsts.length + countTokens(probes);
  const { count, perToken } = network.experts;
  const multiplyAdds = (part: WeightPart): number => {
    const isFitted = samples.length > 0 && gainsFromCalibration(part, containerLayout.manifest);
    const all = rows + countTokens(probes);
    return part.weights * ("bank" in part ? (all * perToken) / count : all + (isFitted ? rows : 0));
  };
  return STATISTICS_FACTOR * sum(parts.filter(({ layer }) => layer !== undefined).map(multiplyAdds));
}

/** Measures bytes per second on the start of a few shards, which costs little even where ranges are ignored. */
async function readingRate(source: Source, shards: string[]): Promise<number> {
  const lengths = shards
    .slice(0, 4)
    .map((shard, _, all) => Math.min(source.sizes.get(shard) ?? 0, Math.floor(PROBE_BYTES / all.length)));
  const started = performance.now();
  await Promise.all(lengths.map((length, index) => source.read(shards[index], 0, length)));
  return (1000 * Math.max(1, sum(lengths))) / (performance.now() - started);
}

/** Measures on random weights how many are encoded per second, and a matmul's multiply-adds per second. */
async function encodingRates({ containerLayout: { record }, settings, journal }: Conversion, options: ConvertOptions) {
  await using cpu = await startCompute(options);
  const [rows, cols] = [256 * Math.min(cpu.threads, 16), 1024];
  const random = new Random(1);
  const values = new Float32Array(rows * cols).map(() => random.next() + random.next() - 1);
  const noise = (rows: number, cols: number): RawRows => {
    return { name: "noise", format: "F32", rows, cols, data: new Uint8Array(values.buffer), scales: new Uint8Array(0) };
  };
  const rate = (weights: number, work: () => unknown): number => {
    work();
    const started = performance.now();
    let rounds = 0;
    for (; performance.now() - started < PROBE_MILLISECONDS; rounds++) work();
    return (1000 * rounds * weights) / (performance.now() - started);
  };
  const isRvq = record.encoding.format === "RVQ";
  const layout = recordLayout(isRvq ? record : { encoding: { format: "F32" }, entries: 256 }, rows, cols);
  using encoder = new ExpertEncoder(cpu, layout, settings.effort, journal.books);
  encoder.use(isRvq ? range(3).map(() => gaussianBooks(record, journal.books)) : []);
  const format = TRUNK_FORMATS[settings.trunk];
  const arena = new Arena();
  const [x, out] = [cols, rows].map((width) => Tensor.allocate(arena, PROBE_TOKENS, width));
  x.values().set(values.subarray(0, PROBE_TOKENS * cols));
  const samples = range(PROBE_TOKENS).map((row) => ({ row, weight: 1, emphasis: 1 }));
  const feedback = journal.calibration?.tokens ? new Moments(cpu).fit(x, samples, RANK_STEP).feedback() : undefined;
  return {
    threads: cpu.threads,
    experts: rate(values.length, () => encoder.encodeMatrix("gate", noise(rows, cols), feedback)),
    trunk: rate(values.length, () => encoder.transcoder.encode(noise(rows, cols), { format }, feedback)),
    multiplyAdds: rate(PROBE_TOKENS * values.length, () => cpu.matmul(out, encoder.matrices.gate, x)),
  };
}
