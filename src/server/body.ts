// Parses a request's JSON, within limits.

import { parseExactly } from "../chat/json.ts";
import { decodeText } from "../util/files.ts";
import { KIB, MIB } from "../util/units.ts";
import { invalid } from "./errors.ts";

export const MAX_BODY = 64 * MIB;
const MAX_DEPTH = 128;
const MAX_VALUES = 2 ** 21;
/** A body up to this size is covered by the server's fixed overhead, and takes nothing from the input reserve. */
export const SMALL_BODY = 256 * KIB;
/** Parsing a body takes this many times its size: it is held as bytes, as text, as objects and as tokens. */
export const BODY_COPIES = 8;
/** The copies that stay in memory until the request ends. */
export const KEPT_COPIES = 2;

/** The measured worst case for one parsed value, key or container, with the source text that is kept for it. */
const VALUE_BYTES = 400;

/** The memory that a body's parsed values take, beyond the copies of its text. Throws for JSON past the limits. */
export function valueBytes(bytes: Uint8Array): number {
  let [depth, values, isInString] = [0, 0, false];
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === 0x22) isInString = !isInString;
    else if (isInString) at += Number(byte === 0x5c);
    else if ((byte | 0x20) === 0x7d) depth--;
    else if ((byte | 0x20) === 0x7b && ++depth > MAX_DEPTH) throw invalid(`the JSON is nested over ${MAX_DEPTH} deep`);
    if (isInString || (byte !== 0x2c && byte !== 0x3a && (byte | 0x20) !== 0x7b)) continue;
    if (++values > MAX_VALUES) throw invalid(`the JSON has over ${MAX_VALUES} values`);
  }
  return VALUE_BYTES * values;
}

export function parseJsonBody(bytes: Uint8Array): unknown {
  valueBytes(bytes);
  try {
    return parseExactly(decodeText(bytes, "it"));
  } catch (error) {
    throw invalid(`this is not valid JSON: ${(error as Error).message}`);
  }
}
