// Runs a tier's matmuls and attention on noise, against sums taken here. It catches a miscompiled or mislinked tier.

import { WasteError } from "../util/errors.ts";
import { Random } from "../util/random.ts";
import { range, sum } from "../util/units.ts";
import type { Kernels } from "./build/link.ts";
import { Compute } from "./compute.ts";
import { Codebooks } from "./formats/codebooks.ts";
import { type Encoding, matrixBytes } from "./formats/formats.ts";
import { Matrix } from "./formats/matrix.ts";
import { pairUp } from "./formats/paired-books.ts";
import { Arena } from "./memory.ts";
import { cacheOver } from "./ops/attention.ts";
import { dequantize } from "./ops/encode.ts";
import { Tensor } from "./tensor.ts";

const ROWS = 5;
const COLS = 136;
/** Batch sizes. The last is large enough for every format's tiled kernel. */
const TOKENS = [1, 2, 33];
const POSITIONS = 20;
const HEAD = 24;
/** Relative errors: of f32 sums in another order, and of 8-bit activations. */
const TOLERANCES = { exact: 1e-5, quantised: 0.03 };

const dot = (a: Float32Array, b: Float32Array): number => a.reduce((total, value, i) => total + value * b[i], 0);

/** Gives the largest relative error, and throws if it is too large. */
export function selfTest(kernels: Kernels, exact: boolean): number {
  const cpu = new Compute(kernels, { threads: 1, exact, workspaceBytes: 1 << 18 });
  const [arena, random] = [new Arena(1 << 18), new Random(1)];
  const values = (count: number): Float32Array => new Float32Array(count).map(() => 2 * random.next() - 1);
  const noise = (rows: number, cols: number): Tensor => {
    const tensor = Tensor.allocate(arena, rows, cols);
    tensor.values().set(values(rows * cols));
    return tensor;
  };
  let largest = 0;
  const check = (what: string, actual: Float32Array, expected: number[]): void => {
    largest = Math.max(largest, Math.hypot(...actual.map((value, i) => value - expected[i])) / Math.hypot(...expected));
    if (!(largest < TOLERANCES[exact ? "exact" : "quantised"]))
      throw new WasteError("unsupported", `the ${kernels.tier} kernels failed their ${what} self-test`);
  };

  const rvq = (stages: number, indexBits: 6 | 8, book: Float32Array): [Encoding, Codebooks] => [
    { format: "RVQ", stages, indexBits },
    new Codebooks(arena, Array(stages).fill(book)),
  ];
  const cases: [Encoding, Codebooks?][] = [[{ format: "Q4G" }], [{ format: "Q8G" }]];
  cases.push(rvq(3, 8, values(2048)), rvq(3, 8, pairUp(values(256))), rvq(4, 6, values(512)));
  const [x, out, weights] = [noise(TOKENS[2], COLS), noise(TOKENS[2], ROWS), noise(ROWS, COLS)];
  for (const [encoding, books] of cases) {
    const { data, scales } = matrixBytes(encoding, ROWS, COLS);
    const block = arena.allocate(data + scales + 16);
    block.bytes.set(block.bytes.map((_, at) => (at < data ? at * 73 + (at >> 3) : 0x3c)));
    const w = new Matrix(ROWS, COLS).bind(encoding, block, block.slice(data), books);
    dequantize(cpu, weights, w);
    for (const tokens of TOKENS) {
      cpu.matmul(out.view(0, tokens), w, x.view(0, tokens));
      check(
        encoding.format,
        out.row(tokens - 1),
        range(ROWS).map((r) => dot(weights.row(r), x.row(tokens - 1))),
      );
    }
  }

  const [query, cache, mixed] = [noise(1, HEAD), noise(POSITIONS, HEAD), noise(1, HEAD)];
  const shape = { heads: 1, keyDim: HEAD, valueOffset: 0, valueDim: HEAD, scale: 1 };
  cpu.attend(mixed, query, cacheOver(cache, 1), POSITIONS - 1, shape);
  const odds = range(POSITIONS).map((at) => Math.exp(dot(query.row(0), cache.row(at))));
  check(
    "attention",
    mixed.row(0),
    range(HEAD).map((j) => sum(odds.map((each, at) => each * cache.get(at, j))) / sum(odds)),
  );
  return largest;
}
