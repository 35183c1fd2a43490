// A tiktoken rank file: one token on each line, as base64, a space and its rank. The tokens lie in one buffer under an
// open hash table, which takes a tenth of the memory of a Map of strings and lets a merge look up a range in place.

import { WasteError } from "../util/errors.ts";
import { range } from "../util/units.ts";
import { mergePairs, type Pausable } from "./bpe.ts";

export class Ranks {
  readonly count: number;
  private readonly bytes: Buffer;
  private readonly starts: Uint32Array;
  private readonly ends: Uint32Array;
  /** Rank + 1, or 0 for an empty place. */
  private readonly table: Int32Array;

  /** `controls` are the ids of control tokens, which the file may skip. */
  constructor(text: string, name: string, controls: readonly number[] = []) {
    const damaged = (what: string): WasteError =>
      new WasteError("malformed", `${name} is not a whole tiktoken rank file: ${what}`);
    const lines = text.trim().split(/\s*\n\s*/);
    const highest = Number(/\d+$/.exec(lines[lines.length - 1])?.[0]);
    const skipped = new Set(controls.filter((id) => id < highest));
    this.count = lines.length + skipped.size;
    this.bytes = Buffer.allocUnsafe(Math.ceil(text.length * 0.75));
    this.starts = new Uint32Array(this.count);
    this.ends = new Uint32Array(this.count);
    this.table = new Int32Array(2 ** Math.ceil(Math.log2(2 * this.count)));
    let used = 0;
    lines.forEach((line, index) => {
      const [, base64, digits] = /^([A-Za-z0-9+/]{2,}={0,2})[ \t]+(\d+)$/.exec(line) ?? [];
      const rank = Number(digits);
      if (!(rank < this.count) || this.ends[rank] !== 0 || skipped.has(rank))
        throw damaged(`line ${index + 1} is not a token with a rank of its own`);
      this.starts[rank] = used;
      used += this.bytes.write(base64, used, "base64");
      this.ends[rank] = used;
      this.table[this.find(this.bytes, this.starts[rank], used)] = rank + 1;
    });
    for (let byte = 0; byte < 256; byte++) {
      if (this.rankOf(Uint8Array.of(byte), 0, 1) < 0) throw damaged(`the byte ${byte} has no token`);
    }
  }

  readonly rankOf = (bytes: Uint8Array, from: number, to: number): number => this.table[this.find(bytes, from, to)] - 1;

  /** Appends the ids of one piece of text. */
  *encode(piece: string, prefersWhole: boolean, out: number[]): Pausable {
    yield;
    const bytes = Buffer.from(piece);
    const whole = prefersWhole ? this.rankOf(bytes, 0, bytes.length) : -1;
    if (whole >= 0) out.push(whole);
    else {
      const singles = range(bytes.length).map((at) => this.rankOf(bytes, at, at + 1));
      yield* mergePairs(
        singles,
        { rankOf: (_left, _right, from, to) => this.rankOf(bytes, from, to), idOf: (rank) => rank },
        out,
      );
    }
  }

  bytesOf(rank: number): Uint8Array | undefined {
    return rank < this.count ? this.bytes.subarray(this.starts[rank], this.ends[rank]) : undefined;
  }

  /** The place of these bytes in the table, or the empty one where they would go. */
  private find(bytes: Uint8Array, from: number, to: number): number {
    const { table, starts, ends } = this;
    let hash = 0x811c9dc5;
    for (let i = from; i < to; i++) hash = Math.imul(hash ^ bytes[i], 0x01000193);
    for (let place = (hash ^ (hash >>> 15)) & (table.length - 1); ; place = (place + 1) & (table.length - 1)) {
      const rank = table[place] - 1;
      if (rank < 0) return place;
      let same = ends[rank] - starts[rank] === to - from;
      for (let i = from, at = starts[rank]; same && i < to; i++, at++) same = bytes[i] === this.bytes[at];
      if (same) return place;
    }
  }
}
