// Takes published rows to floats, and floats to a stored format, in memory that is reused.

import type { Compute } from "../../native/compute.ts";
import { type Encoding, matrixBytes } from "../../native/formats/formats.ts";
import { Matrix } from "../../native/formats/matrix.ts";
import { Staging } from "../../native/memory.ts";
import { dequantize, encodeRvq, quantize, type Search } from "../../native/ops/encode.ts";
import type { Feedback } from "../../native/ops/statistics.ts";
import { type Tensor, tensorIn } from "../../native/tensor.ts";
import { WasteError } from "../../util/errors.ts";
import type { RawRows } from "../source/checkpoint.ts";

export interface EncodedRows {
  data: Uint8Array;
  scales: Uint8Array;
}

/** Binds a matrix to a copy of published rows. */
export function bindRaw({ format, group, rows, cols, data, scales }: RawRows, buffer: Staging): Matrix {
  const block = buffer.take(data.length + scales.length);
  block.bytes.set(data);
  block.bytes.set(scales, data.length);
  return new Matrix(rows, cols).bind({ format, group }, block, block.slice(data.length));
}

export class Transcoder {
  private readonly input = new Staging();
  private readonly floats = new Staging();
  private readonly output = new Staging();

  constructor(readonly cpu: Compute) {}

  /** The result lasts until the next call. */
  decode(raw: RawRows): Tensor {
    const out = tensorIn(this.floats, raw.rows, raw.cols);
    if (!dequantize(this.cpu, out, bindRaw(raw, this.input))) {
      throw new WasteError("malformed", `${raw.name} holds NaN or infinite weights: the checkpoint is damaged`);
    }
    return out;
  }

  /** Rows in a trunk format. The result lasts until the next call. */
  encode(raw: RawRows, encoding: Encoding, feedback?: Feedback): EncodedRows {
    const bytes = matrixBytes(encoding, raw.rows, raw.cols);
    const block = this.output.take(bytes.data + bytes.scales);
    const [data, scales] = [block.slice(0, bytes.data), block.slice(bytes.data)];
    this.encodeInto(new Matrix(raw.rows, raw.cols).bind(encoding, data, scales), raw, feedback);
    return { data: data.bytes, scales: scales.bytes };
  }

  /** `search` is for RVQ, and has a factor for the weights. */
  encodeInto(out: Matrix, raw: RawRows, feedback?: Feedback, search?: Search & { gain: number }): void {
    const { format, data, scales, bytes } = out.storage;
    const floats = this.decode(raw);
    if (format.name === raw.format) {
      data.bytes.set(raw.data);
      scales?.bytes.set(raw.scales);
    } else if (format.name === "F32") {
      data.bytes.set(this.floats.take(bytes.data).bytes);
    } else {
      if (search && search.gain !== 1) this.cpu.copy(floats, floats, search.gain);
      if (search) encodeRvq(this.cpu, out, floats, search, feedback);
      else quantize(this.cpu, out, floats, feedback);
      for (let at = 1; scales && at < bytes.scales; at += 2) {
        if ((scales.bytes[at] & 0x7c) === 0x7c)
          throw new WasteError("unsupported", `${raw.name} holds weights too large for a 16-bit scale`);
      }
    }
  }
}
