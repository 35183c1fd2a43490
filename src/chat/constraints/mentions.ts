// Lets a constrained reply mention a call's opening marker in prose. Its script alone would force a whole call after it.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { range } from "../../util/units.ts";
import type { ReplyParser } from "../parsers/parser.ts";
import type { ScriptWriter, Writing } from "./writer.ts";

const proseTokens = new WeakMap<Tokenizer, number[]>();

/** The tokens with which a sentence goes on after a word. */
function proseTokensOf(tokenizer: Tokenizer): number[] {
  const isProse = (id: number): boolean =>
    !tokenizer.isControl(id) && /^( [a-z]*|[`'".,;:)]+)$/.test(Buffer.from(tokenizer.bytesOf(id)).toString());
  return proseTokens.getOrInsertComputed(tokenizer, () => range(tokenizer.size).filter(isProse));
}

/** Follows `script`. After each mention it switches to a new one from `resume`, which starts in free text. */
export async function* withMentions(
  script: Writing,
  resume: () => Writing,
  parser: ReplyParser,
  writer: ScriptWriter,
  tokenizer: Tokenizer,
): Writing {
  let current = script;
  try {
    for (let step = await current.next(); !step.done; ) {
      const { quotedMarkers, mayBeMention } = parser;
      const token = mayBeMention ? yield* writer.stepUnless(step.value, proseTokensOf(tokenizer)) : yield step.value;
      if (token === undefined) parser.takeAsMention();
      if (token === undefined || parser.quotedMarkers > quotedMarkers) {
        await current.return();
        current = resume();
      }
      step = await current.next(token as number);
    }
  } finally {
    await current.return();
  }
}
