// What the trunk and the image tower share: giving a stored tensor its memory, and saying that it could not be read.

import type { Matrix } from "../../native/formats/matrix.ts";
import type { Block } from "../../native/memory.ts";
import { FAULTS, type Fault } from "../../tensors/faults.ts";
import { extentsOf, type StoredTensor } from "../../tensors/stored-model.ts";
import { extentStart, type TensorRead } from "../../tensors/tensor-reader.ts";
import { WasteError } from "../../util/errors.ts";

/** Binds a matrix to its rooms, if it has any, and describes the read that will fill them. */
export function place(matrix: Matrix, entry: StoredTensor, rooms: Block[], zeros: TensorRead["zeros"]): TensorRead {
  const extents = extentsOf(entry).map((extent, i) => ({ ...extent, room: rooms[i]?.bytes }));
  const [data, scales] = extents.map(({ position, length }, i) => rooms[i]?.slice(extentStart(position), length));
  if (data) matrix.bind(entry, data, scales);
  return { file: entry.file, format: entry.format, extents, crc: entry.crc, zeros };
}

export function tensorError({ file, name }: StoredTensor, fault: Fault): WasteError {
  const what = `${file}: ${name} ${FAULTS[fault]}: run waste verify`;
  return new WasteError(fault === "io" ? "io" : "malformed", what);
}
