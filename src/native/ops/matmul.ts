// Matrix products, as layers call them.

import type { Compute } from "../compute.ts";
import type { Matrix } from "../formats/matrix.ts";
import { FLOAT_TILES, Q8_STREAM, WORD_TILES } from "../formats/methods.ts";
import { expectShape, type Tensor } from "../tensor.ts";

/** out = x W^T */
export function matmul(cpu: Compute, out: Tensor, w: Matrix, x: Tensor): void {
  queueMatmul(cpu, out, w, x);
  cpu.matmuls.run();
}

/** The same, put off until the next `matmul`, whose x must be as wide. They then share one job. */
export function queueMatmul(cpu: Compute, out: Tensor, w: Matrix, x: Tensor): void {
  expectShape(x, out.rows, w.cols);
  expectShape(out, x.rows, w.rows);
  cpu.inputTap?.(w, x);
  cpu.matmuls.add(out, 0, w, x, 0, x.rows);
}

/** The same with activations of 16 bits at least, for small matrices whose results decide something. */
export function matmulPrecise(cpu: Compute, out: Tensor, w: Matrix, x: Tensor): void {
  const p = cpu.matmuls.add(out, 0, w, x, 0, x.rows);
  if (p.method !== Q8_STREAM && p.method !== WORD_TILES) p.method = FLOAT_TILES;
  cpu.matmuls.run();
}

/** For each head, its part of out = its part of x times the last rows of its part of W. */
export function matmulHeads(cpu: Compute, out: Tensor, w: Matrix, x: Tensor, heads: number): void {
  const rows = out.cols / heads;
  expectShape(x, out.rows, heads * w.cols);
  cpu.inputTap?.(w, x);
  for (let head = 0; head < heads; head++) {
    const p = cpu.matmuls.add(out, 0, w, x, 0, x.rows);
    p.from = (head + 1) * (w.rows / heads) - rows;
    p.rows = rows;
    p.outCol = head * rows;
    p.xCol = head * w.cols;
  }
  cpu.matmuls.run();
}
