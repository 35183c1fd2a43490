// Streams a checkpoint's weights into a container: a piece of a trunk tensor, or an expert, at a time.

import { matrixShape, type TrunkEntry } from "../container/manifest.ts";
import { EXPERT_KINDS, type ExpertKind, expertIn } from "../container/record.ts";
import type { ContainerWriter } from "../container/writer.ts";
import type { Notify } from "../errors.ts";
import type { Network } from "../models/network.ts";
import { Codebooks } from "../native/codebooks.ts";
import type { Compute } from "../native/compute.ts";
import { matrixBytes } from "../native/matrix.ts";
import { Arena } from "../native/memory.ts";
import { MIB, range } from "../units.ts";
import type { Blueprint } from "./blueprint.ts";
import { type Checkpoint, type RawRows, sliceColumns } from "./checkpoint.ts";
import { type Read, readAhead } from "./read-ahead.ts";
import { Trainer } from "./training.ts";
import { Transcoder } from "./transcoder.ts";

const PIECE_WEIGHTS = 4 * 2 ** 20;
const READ_AHEAD_BYTES = 128 * MIB;
/** A layer's codebooks are fitted to its first experts, which are held until they are encoded. */
const TRAINING_EXPERTS = 8;

export interface PipelineParts {
  cpu: Compute;
  checkpoint: Checkpoint;
  network: Network;
  blueprint: Blueprint;
  writer: ContainerWriter;
  notify: Notify;
  /** Told of each step, as weights converted. It may throw to stop the work. */
  advance(weights: number): void;
}

export class Pipeline {
  private readonly transcoder: Transcoder;
  private readonly trainer: Trainer;
  private sawZeros = false;
  /** The latest read, since every slice of a dense MLP's down matrix needs all of its rows. */
  private latest: { key: string; rows: Promise<RawRows> } | undefined;

  constructor(private readonly parts: PipelineParts) {
    this.transcoder = new Transcoder(parts.cpu);
    this.trainer = new Trainer(parts.cpu);
  }

  async run(): Promise<void> {
    const { manifest } = this.parts.blueprint;
    const stream = readAhead(this.reads(), READ_AHEAD_BYTES);
    const next = async (): Promise<RawRows> => this.watchForZeros((await stream.next()).value as RawRows);
    for (const entry of manifest.trunk) await this.convertTensor(entry, next);
    for (const index of range(manifest.banks.length)) await this.convertBank(index, next);
  }

  /** A download that reserved its file's space and then stopped looks whole, apart from this. */
  private watchForZeros(raw: RawRows): RawRows {
    if (!this.sawZeros && raw.rows > 1 && raw.data.every((byte) => byte === 0)) {
      this.sawZeros = true;
      this.parts.notify(`${raw.name} holds only zeros: the checkpoint may be an unfinished download`);
    }
    return raw;
  }

  /** Every read, in the order in which `run` uses them. */
  private *reads(): Generator<Read<RawRows>> {
    const { checkpoint, network, blueprint } = this.parts;
    for (const entry of blueprint.manifest.trunk) {
      const tensor = checkpoint.tensor(entry.name);
      const { cols } = matrixShape(entry.shape);
      for (const [from, rows] of pieces(entry)) {
        yield { cost: matrixBytes(tensor, rows, cols).data, read: () => checkpoint.readRows(tensor, cols, from, rows) };
      }
    }
    for (const bank of range(network.banks.length)) {
      for (const expert of range(network.experts.count))
        for (const kind of EXPERT_KINDS) yield this.expertRead(bank, expert, kind);
    }
  }

  private expertRead(bank: number, expert: number, kind: ExpertKind): Read<RawRows> {
    const { checkpoint, network, blueprint } = this.parts;
    const { inner, outer } = network.experts;
    const [rows, cols] = kind === "down" ? [outer, inner] : [inner, outer];
    const { name, shape, row, col } = network.banks[bank].source(expert, kind);
    const tensor = checkpoint.tensor(blueprint.manifest.prefix + name);
    const width = matrixShape(shape).cols;
    const read = async (): Promise<RawRows> => {
      if (width === cols) return checkpoint.readRows(tensor, width, row, rows);
      const key = `${name}@${row}`;
      if (this.latest?.key !== key) this.latest = { key, rows: checkpoint.readRows(tensor, width, row, rows) };
      return sliceColumns(await this.latest.rows, col, cols);
    };
    return { cost: matrixBytes(tensor, rows, cols).data, read };
  }

  private async convertTensor(entry: TrunkEntry, next: () => Promise<RawRows>): Promise<void> {
    const out = this.parts.writer.tensor(entry);
    for (const _ of pieces(entry)) {
      const raw = await next();
      const { data, scales } = this.transcoder.encode(raw, { format: entry.format });
      out.append(data, scales);
      this.parts.advance(raw.rows * raw.cols);
    }
    out.finish();
  }

  private async convertBank(index: number, next: () => Promise<RawRows>): Promise<void> {
    const { blueprint, writer, advance } = this.parts;
    const { record, manifest } = blueprint;
    const bank = manifest.banks[index];
    const nextExpert = async (): Promise<RawRows[]> => [await next(), await next(), await next()];
    const held: RawRows[][] = [];
    while (held.length < Math.min(TRAINING_EXPERTS, bank.experts)) held.push(await nextExpert());

    const centroids = this.train(held, index);
    writer.codebooks(bank, centroids.flat());
    const arena = new Arena(record.bytes + MIB);
    const block = arena.allocate(record.bytes);
    const matrices = expertIn(
      block,
      record,
      centroids.map((stages) => new Codebooks(arena, stages)),
    );
    for (let expert = 0; expert < bank.experts; expert++) {
      const raw = held.shift() ?? (await nextExpert());
      for (const [i, kind] of EXPERT_KINDS.entries()) this.transcoder.encodeInto(matrices[kind], raw[i]);
      writer.expert(bank, expert, block.bytes);
      advance(3 * record.inner * record.outer);
    }
    arena.release();
  }

  /** Each kind's stages. */
  private train(experts: RawRows[][], bank: number): Float32Array[][] {
    const { encoding, entries } = this.parts.blueprint.record;
    if (encoding.format !== "RVQ") return [];
    return EXPERT_KINDS.map((_, kind) => {
      this.trainer.reset(bank * EXPERT_KINDS.length + kind);
      for (const expert of experts) this.trainer.sample(this.transcoder.decode(expert[kind]), experts.length);
      return this.trainer.train(encoding.stages, entries);
    });
  }
}

/** A tensor's rows in runs that bound the memory used: the first row of each, and how many. */
export function* pieces({ shape }: TrunkEntry): Generator<[number, number]> {
  const { rows, cols } = matrixShape(shape);
  const step = Math.ceil(PIECE_WEIGHTS / cols);
  for (let from = 0; from < rows; from += step) yield [from, Math.min(step, rows - from)];
}
