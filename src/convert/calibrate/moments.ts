// The second moments of a matrix's input, which are GPTQ's Hessian, as a diagonal plus a few factors: diag(rest) + U U^T. A few thousand samples
// cannot fix a full matrix, but they do show the directions in which the input is large.

import type { Compute } from "../../native/compute.ts";
import { GROUP } from "../../native/formats/formats.ts";
import { Staging } from "../../native/memory.ts";
import {
  type Feedback,
  findGains,
  multiplyNarrow,
  RANK_STEP,
  scaleRows,
  sumSquares,
} from "../../native/ops/statistics.ts";
import { type Tensor, tensorIn } from "../../native/tensor.ts";
import { Random } from "../../util/random.ts";
import { median, range, roundUp, sum } from "../../util/units.ts";

/** A row of a tensor, and how much it counts. */
export interface Sample {
  row: number;
  weight: number;
  /** A further factor, for a row that must come out right for its own sake. It says nothing of unseen inputs. */
  emphasis: number;
}

/** A row counts as at most this many times as long as the median, or a few huge ones would be all that mattered. */
const LONGEST_ROW = 3;
/** What is added to `rest`: a share of a column's own moment, more if there are few samples, and one of the mean column's. */
const DAMPING = { own: 0.05, few: 0.5, mean: 0.3 };

/** Each fit replaces the one before. */
export class Moments {
  /** For each column, what an error in it costs once feedback has done what it can. */
  private rest: Float32Array = new Float32Array(0);
  /** The effective sample size. */
  private evidence = 0;
  private readonly buffers = new Map<string, Staging>();
  private factors!: Tensor;
  private transposed: Tensor | undefined;

  constructor(private readonly cpu: Compute) {}

  /** `prior` counts for as much as `priorEvidence` further samples. */
  fit(input: Tensor, samples: Sample[], mostRank: number, prior?: Moments, priorEvidence: number = 0): this {
    const { cpu } = this;
    const { x, priorShare } = this.gather(input, samples, prior, priorEvidence);
    const rank = Math.min(mostRank, roundUp(Math.max(1, Math.min(x.rows / 2, x.cols / 2)), RANK_STEP));
    const diagonal = (): Float32Array =>
      sumSquares(cpu, x, "column").map((value, j) => value + priorShare * (prior?.rest[j] ?? 0));
    const usual = diagonal();
    const own = x.view(0, samples.length);
    const emphases = samples.map(({ emphasis }) => Math.sqrt(emphasis));
    scaleRows(cpu, own, own, emphases);
    const total = diagonal();
    const mean = usual.reduce((a, b) => a + b) / x.cols || 1;
    const whitening = usual.map((value) => 1 / (value + DAMPING.mean * mean));

    // Nyström's approximation: the part of the samples that their products with some sums of them can explain.
    const [scores, product] = [this.tensor("scores", x.rows, rank), this.tensor("product", x.cols, rank)];
    const [gram, factors] = [this.tensor("gram", rank, rank), this.tensor("factors", x.cols, rank)];
    this.sketch(factors, x);
    scaleRows(cpu, factors, factors, whitening);
    multiplyNarrow(cpu, scores, x, factors);
    multiplyNarrow(cpu, gram, scores, scores, true);
    multiplyNarrow(cpu, product, x, scores, true);
    invertRoot(gram);
    multiplyNarrow(cpu, factors, product, gram);
    const explained = sumSquares(cpu, factors, "row");
    // Factors explain the samples that they came from better than they will others.
    const damping = DAMPING.own + (DAMPING.few * rank) / (this.evidence + rank);
    this.rest = total.map((value, j) => Math.max(0, value - explained[j]) + damping * usual[j] + DAMPING.mean * mean);
    this.factors = factors;
    this.transposed = undefined;
    return this;
  }

  /** What the encoders need for error feedback. The result lasts until the next call. */
  feedback(): Feedback {
    const { cpu, rest } = this;
    const padded = roundUp(rest.length, GROUP);
    const [factors, gains] = ["padded", "gains"].map((name) => this.tensor(name, padded, this.factors.cols));
    cpu.copy(factors.view(0, rest.length), this.factors);
    factors.view(rest.length, padded - rest.length).zero();
    const importance = this.tensor("importance", 1, padded);
    importance.row(0).fill(0).set(rest);
    const feedback = { factors, gains, importance };
    findGains(cpu, feedback, rest.length);
    return feedback;
  }

  /** The weighted samples and then the prior's factors, as rows whose squares have a mean of about 1 in all. */
  private gather(
    x: Tensor,
    samples: Sample[],
    prior: Moments | undefined,
    priorEvidence: number,
  ): { x: Tensor; priorShare: number } {
    const { cpu } = this;
    const [rows, weights] = [samples.map(({ row }) => row), samples.map(({ weight }) => weight)];
    const extra = prior?.factorRows();
    const all = this.tensor("samples", rows.length + (extra?.rows ?? 0), x.cols);
    const own = all.view(0, rows.length);
    scaleRows(cpu, own, x, new Float32Array(rows.length).fill(1), rows);
    const squares = sumSquares(cpu, own, "row");
    for (const [row, value] of squares.entries()) {
      if (Number.isFinite(value)) continue;
      own.row(row).fill(0);
      squares[row] = 0;
    }
    const most = LONGEST_ROW ** 2 * median(squares);
    const shares = weights.map((weight, row) => (squares[row] > most ? (weight * most) / squares[row] : weight));
    const count = sum(weights) ** 2 / sum(weights.map((weight) => weight ** 2)) || 0;
    this.evidence = count + priorEvidence;
    const priorShare = priorEvidence / this.evidence || 0;
    const size = sum(shares.map((share, row) => share * squares[row])) / x.cols;
    const factors = shares.map((share) => (size > 1e-30 ? Math.sqrt(((1 - priorShare) * share) / size) : 0));
    scaleRows(cpu, own, own, factors);
    if (extra) cpu.copy(all.view(rows.length, extra.rows), extra, Math.sqrt(priorShare));
    return { x: all, priorShare };
  }

  /** Each column of `out` is a sum of rows of x, with random signs. */
  private sketch(out: Tensor, x: Tensor): void {
    const random = new Random(1);
    const [targets, signs] = [this.buffer("targets").take(4 * x.rows), this.buffer("signs").take(4 * x.rows)];
    targets.ints().set(range(x.rows).map((row) => row % out.cols));
    signs.floats().set(range(x.rows).map(() => (random.next() < 0.5 ? -1 : 1)));
    const sums = this.tensor("sums", out.cols, x.cols);
    sums.zero();
    this.cpu.scatterAdd(sums, x, { block: targets, first: 0 }, signs);
    transpose(out, sums);
  }

  private factorRows(): Tensor {
    this.transposed ??= transpose(this.tensor("transposed", this.factors.cols, this.factors.rows), this.factors);
    return this.transposed;
  }

  private buffer(name: string): Staging {
    return this.buffers.getOrInsertComputed(name, () => new Staging());
  }

  private tensor(name: string, rows: number, cols: number): Tensor {
    return tensorIn(this.buffer(name), rows, cols);
  }
}

function transpose(out: Tensor, x: Tensor): Tensor {
  const [to, from, { rows, cols }] = [out.values(), x.values(), out];
  for (let start = 0; start < cols; start += 8)
    for (let r = 0; r < rows; r++)
      for (let c = start; c < Math.min(cols, start + 8); c++) to[r * cols + c] = from[c * rows + r];
  return out;
}

/** Replaces Z^T Z with the triangle that makes Z's columns orthonormal. One that the others span becomes zero. */
function invertRoot(gram: Tensor): void {
  const [values, n] = [gram.values(), gram.cols];
  // Row j holds row j of Cholesky's L, and of its inverse.
  const [lower, inverse] = [new Float64Array(n * n), new Float64Array(n * n)];
  for (let j = 0; j < n; j++) {
    let left = values[j * n + j];
    inverse[j * n + j] = 1;
    for (let i = 0; i < j; i++) {
      let value = values[j * n + i];
      for (let k = 0; k < i; k++) value -= lower[j * n + k] * lower[i * n + k];
      value *= inverse[i * n + i];
      lower[j * n + i] = value;
      left -= value * value;
      for (let k = 0; k <= i; k++) inverse[j * n + k] -= value * inverse[i * n + k];
    }
    const factor = left > 1e-4 * values[j * n + j] ? 1 / Math.sqrt(left) : 0;
    for (let k = 0; k <= j; k++) inverse[j * n + k] *= factor;
  }
  for (let j = 0; j < n; j++) for (let k = 0; k < n; k++) values[k * n + j] = inverse[j * n + k];
}
