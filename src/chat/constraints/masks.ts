// Token masks, with one bit for each id, and the masks for free text.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { range } from "../../util/units.ts";

export type Mask = Uint32Array;

export const hasToken = (mask: Mask, id: number): boolean => ((mask[id >>> 5] >>> (id & 31)) & 1) === 1;

export function withTokens(mask: Mask, ids: Iterable<number>): Mask {
  const more = mask.slice();
  for (const id of ids) more[id >>> 5] |= 1 << (id & 31);
  return more;
}

export function withoutTokens(mask: Mask, ids: Iterable<number>): Mask {
  const fewer = mask.slice();
  for (const id of ids) fewer[id >>> 5] &= ~(1 << (id & 31));
  return fewer;
}

/** A UTF-8 decoder's state: 0 between characters, or else the bytes that are left and the range of the next one. */
export type Utf8State = number;
const pending = (left: number, low: number = 0x80, high: number = 0xbf): Utf8State => (left << 16) | (low << 8) | high;
const BROKEN = -1;

export function afterBytes(start: Utf8State, bytes: Uint8Array): Utf8State {
  let state = start;
  for (const byte of bytes) {
    if (state > 0) {
      if (byte < ((state >> 8) & 255) || byte > (state & 255)) return BROKEN;
      state = state >> 16 > 1 ? pending((state >> 16) - 1) : 0;
    } else if (byte >= 0xc2 && byte <= 0xdf) state = pending(1);
    else if (byte >= 0xe0 && byte <= 0xef) state = pending(2, byte === 0xe0 ? 0xa0 : 0x80, byte === 0xed ? 0x9f : 0xbf);
    else if (byte >= 0xf0 && byte <= 0xf4) state = pending(3, byte === 0xf0 ? 0x90 : 0x80, byte === 0xf4 ? 0x8f : 0xbf);
    else if (byte >= 0x80) return BROKEN;
  }
  return state;
}

export class Masks {
  readonly none: Mask;
  private readonly made = new Map<Utf8State, Mask>();
  private readonly completions = new Map<string, Map<number, string>>();

  constructor(
    readonly tokenizer: Tokenizer,
    readonly vocab: number,
  ) {
    this.none = new Uint32Array(Math.ceil(vocab / 32));
  }

  /** The ordinary tokens that keep a text valid UTF-8. */
  of(state: Utf8State): Mask {
    return this.made.getOrInsertComputed(state, () =>
      withTokens(
        this.none,
        this.ordinary().filter((id) => afterBytes(state, this.tokenizer.bytesOf(id)) !== BROKEN),
      ),
    );
  }

  /** The tokens that complete the ASCII text `spelling` after its prefix `begun`, each with the text that it adds beyond. */
  completing(spelling: string, begun: string): Map<number, string> {
    return this.completions.getOrInsertComputed(`${begun} ${spelling}`, () => {
      const texts = this.ordinary().map(
        (id) => [id, begun + Buffer.from(this.tokenizer.bytesOf(id)).toString()] as const,
      );
      return new Map(
        texts
          .filter(([, text]) => text.includes(spelling))
          .map(([id, text]) => [id, text.slice(text.indexOf(spelling) + spelling.length)]),
      );
    });
  }

  private ordinary(): number[] {
    return range(this.vocab).filter((id) => !this.tokenizer.isControl(id) && this.tokenizer.bytesOf(id).length > 0);
  }
}
