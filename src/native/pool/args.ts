// Writes a kernel's argument struct, whose fields are all 8 bytes wide.

import type { Matrix } from "../formats/matrix.ts";
import type { Block, Fence } from "../memory.ts";
import type { RowList, Tensor } from "../tensor.ts";
import { ARGS_BYTES } from "./job-queue.ts";

export class Args {
  private readonly halves: Int32Array;
  private readonly doubles: Float64Array;
  private next = 0;
  /** The number of fields up to the last one written, for this job and for the previous one. */
  private extent = 0;
  private lastExtent = 0;

  /** Each tensor that is written as an argument has its fence set to wait for `queue`. */
  constructor(
    { buffer, byteOffset }: Uint8Array,
    private readonly queue: Fence["queue"] & { launched: number },
  ) {
    this.halves = new Int32Array(buffer, byteOffset, ARGS_BYTES / 4);
    this.doubles = new Float64Array(buffer, byteOffset, ARGS_BYTES / 8);
  }

  /** Starts writing at a field. */
  at(field: number = 0): this {
    this.extent = Math.max(this.extent, this.next);
    this.next = field;
    return this;
  }

  /** Ends a job's arguments, and gives their bytes. A job may use the fields of the one before, and of no earlier one. */
  seal(): number {
    this.at();
    const fields = Math.max(this.extent, this.lastExtent);
    this.lastExtent = this.extent;
    this.extent = 0;
    return 8 * fields;
  }

  /** An `i64` that is not negative, or a pointer. */
  int(value: number): this {
    const high = Math.floor(value / 2 ** 32);
    this.halves[2 * this.next] = value - high * 2 ** 32;
    this.halves[2 * this.next++ + 1] = high;
    return this;
  }

  real(value: number): this {
    this.doubles[this.next++] = value;
    return this;
  }

  pointer(to: Block | Tensor | undefined): this {
    return this.int(to && "stride" in to ? this.addressOf(to) : (to?.address ?? 0));
  }

  addressOf(tensor: Tensor, row: number = 0): number {
    this.guard(tensor.block);
    return tensor.address + 4 * row * tensor.stride;
  }

  /** `Rows` in c/maths.h, from a row on. */
  rows(tensor: Tensor, row: number = 0): this {
    return this.int(this.addressOf(tensor, row)).int(tensor.stride);
  }

  /** The list's values from `offset` on, or null. */
  rowList(list: RowList | undefined, offset: number = 0): this {
    if (list) this.guard(list.block);
    return this.int(list ? list.block.address + 4 * (list.first + offset) : 0);
  }

  /** `Matrix` in c/matrix.c. A format that interleaves its rows cannot start at a later one. */
  matrix(w: Matrix, from: number = 0, rows: number = w.rows): this {
    const { format, bytes, data, scales, books } = w.storage;
    if (from + rows > w.rows || (format.rowBlock > 1 && from > 0))
      throw new RangeError(`rows ${from}+${rows} of ${w.rows}`);
    this.int(format.code).int(rows).int(w.cols).int(bytes.row);
    this.int(format.stages || format.group).int(format.indexBits);
    this.int(data.address + from * bytes.row).int(scales ? scales.address + from * (bytes.scales / w.rows) : 0);
    return this.pointer(books?.block);
  }

  /** These fields are for the next job, and perhaps for the one after it. */
  private guard({ fence }: Block): void {
    fence.queue = this.queue;
    fence.jobs = this.queue.launched + 2;
  }
}
