// One expert's record in a bank: its layout, its header, and the checks on one that has been read.

import type { Codebooks } from "../native/formats/codebooks.ts";
import { formatOf, KNOWN_CODES, matrixBytes } from "../native/formats/formats.ts";
import type { Block } from "../native/memory.ts";
import type { Fault } from "../tensors/faults.ts";
import { bindExpert, EXPERT_KINDS, type Expert, type ExpertMatrix } from "../tensors/stored-model.ts";
import { PAGE, roundUp } from "../util/units.ts";
import type { ExpertFormat } from "./manifest.ts";

export const HEADER_BYTES = 48;
const MAGIC = 0x50584557; // "WEXP"
const FORMAT_AT = 8;
const CRC_AT = 36;

export interface RecordLayout extends ExpertFormat {
  /** Gate and up are [inner, outer], and down is [outer, inner]. */
  inner: number;
  outer: number;
  /** Where the data and the scales of gate, up and down start. */
  dataOffsets: number[];
  scaleOffsets: number[];
  /** Where the scales end and the padding starts. */
  end: number;
  bytes: number;
}

export interface RecordIdentity {
  layer: number;
  expert: number;
  codebookBase: number;
}

export function recordLayout(format: ExpertFormat, inner: number, outer: number): RecordLayout {
  const wide = matrixBytes(format.encoding, inner, outer);
  const down = matrixBytes(format.encoding, outer, inner);
  const scales = HEADER_BYTES + 2 * wide.data + down.data;
  const end = scales + 2 * wide.scales + down.scales;
  return {
    ...format,
    inner,
    outer,
    dataOffsets: [0, 1, 2].map((kind) => HEADER_BYTES + kind * wide.data),
    scaleOffsets: [0, 1, 2].map((kind) => scales + kind * wide.scales),
    end,
    bytes: roundUp(Math.max(end, scales + formatOf(format.encoding).overread), PAGE),
  };
}

export function recordMatrices({ inner, outer, encoding, dataOffsets, scaleOffsets }: RecordLayout): ExpertMatrix[] {
  return EXPERT_KINDS.map((kind, index) => {
    const [rows, cols] = kind === "down" ? [outer, inner] : [inner, outer];
    return { rows, cols, encoding, slice: 0, offset: dataOffsets[index], scaleOffset: scaleOffsets[index] };
  });
}

/** The matrices inside a record. `books` has each kind's codebooks, for RVQ. */
export const expertIn = (record: Block, layout: RecordLayout, books: readonly Codebooks[]): Expert =>
  bindExpert(recordMatrices(layout), [record], books);

/** The header up to the CRC, as 32-bit words. */
function headerWords({ encoding, bytes, dataOffsets, scaleOffsets }: RecordLayout, id: RecordIdentity): number[] {
  const [code] = formatOf(encoding).storedCodes;
  const place = id.layer + id.expert * 65536;
  return [MAGIC, place, code + id.codebookBase * 65536, 0, bytes / PAGE, ...dataOffsets, scaleOffsets[0]];
}

const viewOf = (record: Uint8Array): DataView => new DataView(record.buffer, record.byteOffset, record.length);
export const crcOf = (record: Uint8Array, { end }: RecordLayout): number =>
  Bun.hash.crc32(record.subarray(HEADER_BYTES, end));

/** The checksum that a header gives, unless it is no header of that expert's. */
export function statedChecksum(header: Uint8Array, layer: number, expert: number): number | undefined {
  const view = viewOf(header);
  const isInPlace = view.getUint32(0, true) === MAGIC && view.getUint32(4, true) === layer + expert * 65536;
  return isInPlace ? view.getUint32(CRC_AT, true) : undefined;
}

/** Writes the header up to the CRC, which does not cover it. */
export function addressRecord(record: Uint8Array, layout: RecordLayout, id: RecordIdentity): void {
  const view = viewOf(record);
  for (const [index, word] of headerWords(layout, id).entries()) view.setUint32(4 * index, word, true);
}

/** Completes a record whose matrices are in place. */
export function sealRecord(record: Uint8Array, layout: RecordLayout, id: RecordIdentity): void {
  record.fill(0, 0, HEADER_BYTES).fill(0, layout.end, layout.bytes);
  addressRecord(record, layout, id);
  viewOf(record).setUint32(CRC_AT, crcOf(record, layout), true);
}

/** The bytes that a record's CRC covers. */
export const coveredBy = (record: Block, { end }: RecordLayout): Block =>
  record.slice(HEADER_BYTES, end - HEADER_BYTES);

/** `crc` is the record's, if it is known, or false to leave the checksum out. */
export function checkRecord(
  record: Uint8Array,
  layout: RecordLayout,
  id: RecordIdentity,
  crc: number | false = crcOf(record, layout),
): Fault | undefined {
  const view = viewOf(record);
  const { encoding, entries, dataOffsets, scaleOffsets } = layout;
  const { storedCodes, indexBits } = formatOf(encoding);
  const code = record[FORMAT_AT];
  const expected = headerWords(layout, id);
  const isUnknown = !KNOWN_CODES.has(code);
  if (isUnknown || storedCodes.includes(code)) expected[2] += code - storedCodes[0];
  if (expected.some((word, index) => view.getUint32(4 * index, true) !== word)) return "header";
  if (crc !== false && view.getUint32(CRC_AT, true) !== crc >>> 0) return "checksum";
  if (isUnknown) return "format";
  if (indexBits === 8 && entries < 256) {
    for (let at = dataOffsets[0]; at < scaleOffsets[0]; at++) if (record[at] >= entries) return "index";
  }
  return undefined;
}
