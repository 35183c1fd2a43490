// What every operation in ops/ runs on.

import type { Kernels } from "./build/link.ts";
import type { Matrix } from "./formats/matrix.ts";
import { MatmulBatch } from "./ops/matmul-batch.ts";
import { type ComputeOptions, Dispatcher } from "./pool/dispatcher.ts";
import type { Tensor } from "./tensor.ts";

export class Compute extends Dispatcher {
  readonly matmuls: MatmulBatch = new MatmulBatch(this);
  /** While set, it sees the input of each product with a trunk matrix. A row of x may hold one for each head. */
  inputTap: ((w: Matrix, x: Tensor) => void) | undefined;

  static async start(kernels: Kernels, options: ComputeOptions): Promise<Compute> {
    const cpu = new Compute(kernels, options);
    await cpu.ready();
    return cpu;
  }
}
