// Records the activations that some matrices are multiplied with.

import type { Matrix } from "../../native/formats/matrix.ts";
import type { Arena } from "../../native/memory.ts";
import { Tensor } from "../../native/tensor.ts";

/** Matrices that have the same input, and the rows of that input so far. */
interface Input {
  matrices: Matrix[];
  x: Tensor;
  rows: number;
}

export class InputRecorder {
  /** In the order of first use. */
  readonly inputs: Input[] = [];
  private last: { x: Tensor; input: Input } | undefined;

  /** Each matrix will be given this many rows in all. */
  constructor(
    private readonly arena: Arena,
    private readonly rows: number,
  ) {}

  record(w: Matrix, x: Tensor): void {
    let input = this.inputs.find(({ matrices }) => matrices.includes(w));
    if (!input) {
      const { last, arena, rows } = this;
      input = last?.x === x ? last.input : { matrices: [], x: Tensor.allocate(arena, rows, w.cols), rows: 0 };
      if (input.matrices.push(w) === 1) this.inputs.push(input);
    }
    this.last = { x, input };
    if (input.matrices[0] !== w) return;
    // Where each head has an input of its own, the heads take turns.
    for (let row = 0; row < x.rows; row++)
      input.x.row(input.rows++).set(x.columns((row * w.cols) % x.cols, w.cols).row(row));
  }
}
