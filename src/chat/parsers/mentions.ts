// Lets a constrained reply mention a call. Its script takes every opening for the start of one, and would force the rest.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { range } from "../../util/units.ts";
import type { Writer, Writing } from "../constraints/writer.ts";
import type { ReplyParser } from "./parser.ts";

const proseTokens = new WeakMap<Tokenizer, number[]>();

/** The tokens with which a sentence goes on after a word. */
function proseTokensOf(tokenizer: Tokenizer): number[] {
  const isProse = (id: number): boolean =>
    !tokenizer.isControl(id) && /^( [a-z]*|[`'".,;:)]+)$/.test(Buffer.from(tokenizer.bytesOf(id)).toString());
  const ids = proseTokens.get(tokenizer) ?? range(tokenizer.size).filter(isProse);
  proseTokens.set(tokenizer, ids);
  return ids;
}

/** Follows `script`, and after each mention the one that `resume` gives, which starts in free text. */
export async function* withMentions(
  script: Writing,
  resume: () => Writing,
  parser: ReplyParser,
  writer: Writer,
  tokenizer: Tokenizer,
): Writing {
  let current = script;
  try {
    for (let step = await current.next(); !step.done; ) {
      const { insert = [], allowed } = step.value;
      const { quotedMarkers, mayBeMention } = parser;
      const ofCall = mayBeMention ? writer.also(allowed, insert.slice(0, 1)) : undefined;
      let token = yield ofCall ? { allowed: writer.also(ofCall, proseTokensOf(tokenizer)) } : step.value;
      const isMention = ofCall !== undefined && ((ofCall[token >>> 5] >>> (token & 31)) & 1) === 0;
      if (isMention) parser.takeAsMention();
      else if (ofCall && insert.length > 1) token = yield { insert: insert.slice(1) };
      if (isMention || parser.quotedMarkers > quotedMarkers) {
        await current.return();
        current = resume();
      }
      step = await current.next(token);
    }
  } finally {
    await current.return();
  }
}
