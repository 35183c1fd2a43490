// Keeps a message's content from becoming control tokens when a template's output is tokenized. The template sees the
// content with a BREAK inside every spelling of a control token, and these are removed after the real control tokens have
// been found.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { MARKS } from "../jinja/python/values.ts";

// ESCAPE and a digit stand for one of these three in content. SPLICE surrounds the index of a message whose ids are known.
export const [BREAK, ESCAPE, SPLICE] = MARKS;

/** `kept` lists spellings that may still become their tokens. */
export function escapeSpecialTokens(text: string, { controls }: Tokenizer, kept: string[] = []): string {
  let escaped = text.toWellFormed().replace(/[\ufdd0-\ufdd2]/g, (mark) => ESCAPE + (mark.charCodeAt(0) - 0xfdd0));
  // Spellings may overlap.
  for (let before = ""; controls.pattern && before !== escaped; ) {
    before = escaped;
    escaped = escaped.replace(controls.pattern, (spelling) =>
      kept.includes(spelling) ? spelling : [...spelling].join(BREAK),
    );
  }
  // The template may complete a spelling that the text ends with the start of, as `[e~` before `[e~[` does.
  const trimmed = escaped.trimEnd();
  const last = /.$/u.exec(trimmed.slice(-2))?.[0] ?? "";
  const at = trimmed.length - last.length;
  return controls.endsInPartialMatch(trimmed) ? escaped.slice(0, at) + BREAK + escaped.slice(at) : escaped;
}

export const unescapeSpecialTokens = (text: string): string =>
  text.replaceAll(BREAK, "").replace(/\ufdd1(\d)/g, (_, digit) => String.fromCharCode(0xfdd0 + Number(digit)));
