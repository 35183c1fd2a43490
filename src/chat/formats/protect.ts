// Keeps content from becoming control tokens under a template. The template sees it with a mark inside every spelling of
// one, and the marks come out again before the text is encoded.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { MARKS } from "../jinja/python/values.ts";

// In content each is written as ESCAPE and a digit.
export const [BREAK, ESCAPE, SPLICE] = MARKS;

export function protect(text: string, tokenizer: Tokenizer, kept: string[] = []): string {
  let safe = text.toWellFormed().replace(/[\ufdd0-\ufdd2]/g, (mark) => ESCAPE + (mark.charCodeAt(0) - 0xfdd0));
  // Spellings may overlap.
  for (let before = ""; before !== safe; ) {
    before = safe;
    safe = tokenizer.replaceControls(safe, (spelling) =>
      kept.includes(spelling) ? spelling : [...spelling].join(BREAK),
    );
  }
  // The template may complete a spelling that the text ends with the start of, as `[e~` before `[e~[` does.
  const trimmed = safe.trimEnd();
  const last = /.$/u.exec(trimmed.slice(-2))?.[0] ?? "";
  const at = trimmed.length - last.length;
  return tokenizer.endsInControl(trimmed) ? safe.slice(0, at) + BREAK + safe.slice(at) : safe;
}

export const restore = (text: string): string =>
  text.replaceAll(BREAK, "").replace(/\ufdd1(\d)/g, (_, digit) => String.fromCharCode(0xfdd0 + Number(digit)));
