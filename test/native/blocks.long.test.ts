// GGUF's quantised types on every tier: their weights against the gguf package's, and their products against float64 sums.

import { describe, expect, test } from "bun:test";
import { Compute } from "../../src/native/compute.ts";
import { BLOCK_TYPES } from "../../src/native/formats/block-types.ts";
import { Arena } from "../../src/native/memory.ts";
import { dequantize } from "../../src/native/ops/encode.ts";
import { Tensor } from "../../src/native/tensor.ts";
import { Random } from "../../src/util/random.ts";
import { isScaleByte, randomBlocks } from "../support/gguf-blocks.ts";
import { flat, TIERS } from "../support/helpers.ts";
import { productOf, randomTensor, rowsOf } from "../support/matrices.ts";

/** The sum of weight i times sin(i * i), as `test/crosscheck/gguf_types.py --pins` finds it with the gguf package. */
const PINS = {
  Q4_0: 0.34534698,
  Q4_1: -0.020617529,
  Q5_0: 0.62770858,
  Q5_1: -0.69457012,
  Q8_0: 1.7020214,
  Q2_K: 0.14011045,
  Q3_K: 0.1332607,
  Q4_K: 0.41216861,
  Q5_K: 0.1253723,
  Q6_K: -1.3889315,
  IQ2_XXS: -6.1821569,
  IQ2_XS: 1.466619,
  IQ3_XXS: -2.0843154,
  IQ4_NL: -0.66306866,
  IQ3_S: -0.65291875,
  IQ2_S: -5.5049791,
  IQ4_XS: -0.18139184,
  MXFP4_BLOCKS: -1.3260339,
};

describe.each(TIERS)("$tier", (kernels) => {
  const [exact, fast] = [true, false].map((exact) => new Compute(kernels, { threads: 1, exact }));
  const invariant = new Compute(kernels, { threads: 1, exact: false }).with({ batchInvariant: true });

  function valuesOf(arena, w) {
    const values = Tensor.allocate(arena, w.rows, w.cols);
    expect(dequantize(exact, values, w)).toBe(true);
    return flat(rowsOf(values));
  }

  function times(cpu, arena, w, x) {
    const out = Tensor.allocate(arena, x.rows, w.rows + 1);
    cpu.matmul(out.columns(0, w.rows), w, x);
    expect(rowsOf(out).every((row) => row[w.rows] === 0)).toBe(true);
    return flat(rowsOf(out.columns(0, w.rows)));
  }

  describe.each(Object.keys(BLOCK_TYPES))("%s", (format) => {
    const { id, columns } = BLOCK_TYPES[format];

    test("has the weights that the gguf package finds", () => {
      const arena = new Arena();
      const values = valuesOf(arena, randomBlocks(arena, format, 4, 512, new Random(id)));
      expect(values.reduce((sum, value, i) => sum + value * Math.sin(i * i), 0)).toBeCloseTo(PINS[format], 4);
    });

    test("multiplies ragged shapes", () => {
      const [arena, random] = [new Arena(), new Random(1)];
      for (const [rows, blocks, batches] of [
        [3, 1, [1, 2, 17, 259]],
        [67, columns === 32 ? 11 : 2, [1, 3, 4, 5, 9, 35]],
      ]) {
        const w = randomBlocks(arena, format, rows, blocks * columns, random);
        const values = valuesOf(arena, w);
        for (const tokens of batches) {
          const x = randomTensor(arena, tokens, w.cols, random);
          const expected = productOf(values, x);
          // A few sums may be small by chance, so errors are set against the size of a typical one.
          const size = Math.hypot(...values) * Math.sqrt(tokens);
          const errorOf = (cpu) => Math.hypot(...times(cpu, arena, w, x).map((value, i) => value - expected[i])) / size;
          expect(errorOf(exact)).toBeLessThan(2e-6);
          expect(errorOf(fast)).toBeLessThan(0.012);
        }
      }
    });

    test("gives a token the same bits alone and among drafts", () => {
      const [arena, random] = [new Arena(), new Random(2)];
      const w = randomBlocks(arena, format, 9, 512, random);
      for (const tokens of [2, 3, 4, 5, 7, 12]) {
        const x = randomTensor(arena, tokens, 512, random);
        const alone = rowsOf(x).flatMap((_, t) => times(fast, arena, w, x.view(t, 1)));
        expect(times(invariant, arena, w, x)).toEqual(alone);
      }
    });

    test("does not overflow where the largest levels meet the largest activations, and keeps a NaN", () => {
      const arena = new Arena();
      const w = randomBlocks(arena, format, 2, 256, new Random(3));
      // 0x7f, 0xff and 0x80 give each type's extreme levels. As both bytes of a scale they are not finite, so those stay.
      const usual = w.storage.data.bytes.slice();
      for (const byte of [0x7f, 0xff, 0x80]) {
        w.storage.data.bytes.set(usual.map((old, at) => (isScaleByte(format, at) ? old : byte)));
        const values = valuesOf(arena, w);
        const size = values.reduce((sum, value) => sum + Math.abs(value), 0);
        for (const tokens of [1, 3, 35]) {
          const x = randomTensor(arena, tokens, 256, { normal: () => -1 });
          const expected = productOf(values, x);
          for (const [i, value] of times(fast, arena, w, x).entries())
            expect(Math.abs(value - expected[i])).toBeLessThanOrEqual(size / 1000);
          x.row(tokens - 1)[100] = Number.NaN;
          expect(times(fast, arena, w, x).at(-1)).toBeNaN();
        }
      }
    });
  });
});
