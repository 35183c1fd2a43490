// Runs the held-out probes through the checkpoint's own weights, to measure the quantisation error after each layer.

import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import { type OutputError, outputErrorSchema } from "../../container/manifest.ts";
import type { Moe } from "../../models/network.ts";
import { Staging } from "../../native/memory.ts";
import type { Tensor } from "../../native/tensor.ts";
import { EXPERT_KINDS } from "../../tensors/stored-model.ts";
import { attempt } from "../../util/errors.ts";
import { writeAtomically } from "../../util/files.ts";
import { median, range, sum } from "../../util/units.ts";
import { bindRaw } from "../encode/transcoder.ts";
import type { RawRows } from "../source/checkpoint.ts";
import type { Corpus } from "./corpus.ts";
import { type FirstProbe, hasLostActivations } from "./first-positions.ts";
import type { Walk } from "./walk.ts";

export const REFERENCE_FILE = "reference.state";
/** A first position's activations count as massive at this many times the length of an ordinary position's. */
const LARGE = 8;

const headerSchema = z.object({ job: z.string(), experts: z.int().min(0), error: outputErrorSchema });

export class Reference {
  /** The error of the layers that are finished. */
  error: OutputError;
  /** How many of the current layer's experts have been added to the sums. */
  experts = 0;
  /** The residual stream at the start of the current layer, and the experts' sums that were loaded from the file. */
  private start: Uint8Array;
  private loadedSums: Uint8Array | undefined;
  private readonly passageRows: number;
  private isSaved = true;
  private readonly file: string;
  private readonly buffers = EXPERT_KINDS.map(() => new Staging());

  /** `job` tells this conversion's saved state from another's. */
  constructor(
    readonly walk: Walk,
    private readonly corpus: Corpus,
    private readonly layers: number,
    folder: string,
    private readonly job: string,
  ) {
    this.file = path.join(folder, REFERENCE_FILE);
    this.passageRows = corpus.probes[0].length;
    this.error = { layers: [], first_tokens: corpus.probes.length - 1, lost: [] };
    this.start = new Uint8Array(0);
    this.load();
  }

  /** The next layer to measure. */
  get layer(): number {
    return this.error.layers.length;
  }

  /** Starts from the probes' embeddings, unless a saved state was loaded. */
  begin(x: Tensor): void {
    if (this.start.length > 0) return;
    for (let row = 0; row < x.rows; row++) this.walk.x.row(row).set(x.row(row));
    this.start = this.walk.stream.bytes.slice();
  }

  /** Call it before a layer's first expert. A conversion that stopped in mid-layer goes on from the sums that it saved. */
  restoreSums(): void {
    if (this.loadedSums) this.walk.sums.bytes.set(this.loadedSums);
    this.loadedSums = undefined;
  }

  addExpert(moe: Moe, raw: RawRows[]): void {
    const { walk, buffers } = this;
    const index = this.experts++;
    this.isSaved = false;
    if (walk.routed[index].rows.length === 0) return;
    const [gate, up, down] = raw.map((each, i) => bindRaw(each, buffers[i]));
    walk.addExpert(moe, index, { gate, up, down });
  }

  /** The probes' first positions at the end of a layer. `x` is their stream after the container's. */
  firstProbes(x: Tensor): FirstProbe[] {
    const { walk, passageRows } = this;
    const ordinary = median(Float32Array.from(range(passageRows), (row) => lengthOf(walk.x.row(row))));
    return [0, ...range(x.rows).slice(passageRows)].map((row) => {
      const truth = new Float32Array(walk.x.cols + walk.crossLayerBuffer.cols);
      truth.set(walk.x.row(row));
      truth.set(walk.crossLayerBuffer.row(row), walk.x.cols);
      const token = walk.tokens[row];
      const isLarge = lengthOf(walk.x.row(row)) > LARGE * ordinary;
      return { token, startsPrompts: this.corpus.starts.includes(token), isLarge, ours: x.row(row), truth };
    });
  }

  /** Ends a layer. `x` is the probes' stream after the container's. */
  compare(x: Tensor): void {
    // The last layers remove the massive activations again, so the middle one is where to look for them.
    if (this.layer === this.layers >> 1) {
      const lost = this.firstProbes(x).filter(hasLostActivations);
      this.error.lost = lost.map(({ token }) => token);
    }
    const errors = range(this.passageRows).map((row) => relativeError(x.row(row), this.walk.x.row(row)));
    const error = sum(errors) / errors.length;
    this.error.layers.push(Number((Number.isFinite(error) ? error : 1).toPrecision(3)));
    this.start.set(this.walk.stream.bytes);
    this.experts = 0;
    this.isSaved = false;
  }

  /** The file holds a CRC, the length of a JSON header, the header, the residual stream and the experts' sums. */
  save(): void {
    if (this.isSaved) return;
    const { job, experts, error } = this;
    const header = Buffer.from(JSON.stringify({ job, experts, error }));
    const sums = experts > 0 ? [this.walk.sums.bytes] : [];
    const bytes = Buffer.concat([new Uint8Array(8), header, this.start, ...sums]);
    bytes.writeUInt32LE(header.length, 4);
    bytes.writeUInt32LE(Bun.hash.crc32(bytes.subarray(4)), 0);
    writeAtomically(this.file, bytes);
    this.isSaved = true;
  }

  /** Without a good file, it starts from the first layer. */
  private load(): void {
    if (!fs.existsSync(this.file)) return;
    const bytes = attempt(`read ${this.file}`, () => fs.readFileSync(this.file));
    if (bytes.length < 8 || bytes.readUInt32LE(0) !== Bun.hash.crc32(bytes.subarray(4))) return;
    const end = 8 + bytes.readUInt32LE(4);
    const { data: header } = headerSchema.safeParse(JSON.parse(bytes.toString("utf8", 8, end)));
    if (header?.job !== this.job) return;
    const { stream } = this.walk;
    this.error = header.error;
    this.experts = header.experts;
    this.start = bytes.subarray(end, end + stream.length);
    this.loadedSums = header.experts > 0 ? bytes.subarray(end + stream.length) : undefined;
    stream.bytes.set(this.start);
  }
}

const lengthOf = (row: Float32Array): number => Math.sqrt(row.reduce((total, value) => total + value ** 2, 0));

function relativeError(ours: Float32Array, truth: Float32Array): number {
  const squares = truth.reduce((total, value, i) => total + (ours[i] - value) ** 2, 0);
  return squares && Math.sqrt(squares) / lengthOf(truth);
}
