// Takes an expert's matrix out of the rows of a tensor that holds more.

import { matrixBytes } from "../../native/formats/formats.ts";
import type { RawRows } from "./checkpoint.ts";

/** Copies `rows` rows, every `step`th from `row` on, and of each row `cols` columns from `col` on. */
export function sliceRows(raw: RawRows, row: number, step: number, rows: number, col: number, cols: number): RawRows {
  if (cols === raw.cols && rows === raw.rows) return raw;
  const [skip, keep, whole] = [col, cols, raw.cols].map((width) => matrixBytes(raw, 1, width));
  const slice = (part: "data" | "scales"): Uint8Array => {
    const out = new Uint8Array(rows * keep[part]);
    for (let i = 0, at = row * whole[part] + skip[part]; i < rows; i++, at += step * whole[part])
      out.set(raw[part].subarray(at, at + keep[part]), i * keep[part]);
    return out;
  };
  return { ...raw, rows, cols, data: slice("data"), scales: slice("scales") };
}

export function transposed(raw: RawRows): RawRows {
  const { rows, cols } = raw;
  const Values = raw.format === "F32" ? Uint32Array : Uint16Array;
  const [from, to] = [new Values(new Uint8Array(raw.data).buffer), new Values(rows * cols)];
  for (let row = 0; row < rows; row++)
    for (let col = 0; col < cols; col++) to[col * rows + row] = from[row * cols + col];
  return { ...raw, rows: cols, cols: rows, data: new Uint8Array(to.buffer) };
}
