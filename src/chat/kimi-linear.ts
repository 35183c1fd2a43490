// Kimi-Linear's turns: an opener for the role, the role's name, <|im_middle|>, the text, <|im_end|>.

import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import type { ChatFormat, Message } from "./format.ts";

/** Undefined if the tokenizer lacks the format's tokens. */
export function kimiLinearFormat(tokenizer: Tokenizer): ChatFormat | undefined {
  const ids = ["system", "user", "assistant", "middle", "end"].map((name) => tokenizer.controlId(`<|im_${name}|>`));
  if (ids.includes(undefined)) return undefined;
  const [system, user, assistant, middle, end] = ids as number[];
  const open = (role: Message["role"]): number[] => [
    { system, user, assistant }[role],
    ...tokenizer.encode(role),
    middle,
  ];
  return {
    stopTokens: [end],
    stop: [],
    prompt: (messages) =>
      [
        ...messages.flatMap(({ role, content }) => [open(role), tokenizer.encode(content), [end]]),
        open("assistant"),
      ].flat(),
  };
}
