// K3's chat format.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { afterThinking } from "../constraints/constraints.ts";
import { xtmlScript } from "../constraints/xtml-script.ts";
import type { ChatFormat } from "../format.ts";
import { XtmlParser } from "../parsers/xtml-parser.ts";
import { encodeSegments } from "../segments.ts";
import { CLOSE, type Closer, close, END, OPEN, open, SEP, xtmlSegments } from "./xtml-segments.ts";

/** Undefined if the tokenizer lacks the format's tokens. */
export function xtmlFormat(tokenizer: Tokenizer): ChatFormat | undefined {
  if (!tokenizer.hasControls([END, SEP, OPEN, CLOSE])) return undefined;
  const [end, sep] = tokenizer.encodeMarkup(END + SEP);

  const closer: Closer = (generated) => {
    const parser = new XtmlParser(tokenizer, generated.thinking);
    for (const id of generated.ids) parser.push(id);
    const header = parser.isInHeader ? [{ markup: SEP }] : [];
    parser.push(sep);
    const closings = parser.openTags
      .reverse()
      .flatMap((tag) => (tag === "think" ? [...close(tag), ...open("response"), ...close("response")] : close(tag)));
    return [...header, ...closings];
  };
  const endThinking = encodeSegments([...close("think"), ...open("response")], tokenizer).ids;
  return {
    name: "xtml",
    prompt(messages, options = {}) {
      // Moonshot's code asks for the highest effort, unless the caller names another or passes None.
      const namesNone = options.templateVariables?.thinking_effort === null;
      const think = (options.think ?? "on") === "on" && !namesNone ? "max" : options.think;
      const segments = xtmlSegments(messages, { ...options, think }, closer);
      return encodeSegments(segments, tokenizer, think !== "off" && !options.continues);
    },
    parser: ({ thinking }) => new XtmlParser(tokenizer, thinking),
    stopTokens: [end],
    stop: [],
    canThink: true,
    endThinking,
    script: afterThinking(xtmlScript, endThinking),
  };
}
