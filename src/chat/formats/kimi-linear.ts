// Kimi-Linear's turns, for a container without its template: an opener for the role, a label, <|im_middle|>, the text, <|im_end|>.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { withOwnIds } from "../calls/history.ts";
import { findCallSyntax, writeCalls } from "../calls/syntax.ts";
import { markerScript } from "../constraints/marker-script.ts";
import type { ChatFormat, RenderOptions } from "../format.ts";
import type { Message } from "../messages.ts";
import { preambleLength, refuseTools, textOf } from "../messages.ts";
import { MarkerParser } from "../parsers/marker-parser.ts";
import { COMPACT_SORTED, pythonJson } from "../python-json.ts";
import { BREAKPOINT, encodeSegments, joinTexts, type PromptSegment } from "../segments.ts";
import { withInstructions } from "./instructions.ts";

export const KIMI_TURN_MARKERS = ["end", "middle", "system", "user", "assistant"].map((name) => `<|im_${name}|>`);
const [END, MIDDLE] = KIMI_TURN_MARKERS;

/** The tokenizer of Kimi-Linear, K2 and K2.5. */
export const isKimiTokenizer = (tokenizer: Tokenizer): boolean => tokenizer.hasControls(KIMI_TURN_MARKERS);

const opening = (role: Message["role"], label: string): PromptSegment[] => [
  { markup: `<|im_${role === "tool" ? "system" : role}|>` },
  { text: label },
  { markup: MIDDLE },
];

/** Undefined if the tokenizer lacks the format's tokens. */
export function kimiLinearFormat(tokenizer: Tokenizer): ChatFormat | undefined {
  if (!isKimiTokenizer(tokenizer)) return undefined;
  const syntax = findCallSyntax(tokenizer);

  function* segments(given: readonly Message[], options: RenderOptions): Generator<PromptSegment> {
    if (!syntax) refuseTools(given, options, "this container's tokenizer");
    const messages = withInstructions(withOwnIds(given, syntax), options);
    if (options.tools?.length)
      yield* [
        ...opening("system", "tool_declare"),
        { text: pythonJson(options.tools, COMPACT_SORTED) },
        { markup: END },
      ];
    const preamble = preambleLength(given);
    let calls = 0;
    for (const [at, message] of messages.entries()) {
      const { role, name, generated, toolCalls = [], toolCallId = "" } = message;
      if (at === preamble || at >= given.length - 1) yield BREAKPOINT;
      yield* opening(role, name || role);
      if (role === "tool") yield { text: `## Return of ${toolCallId}\n` };
      if (generated) yield { ids: generated.ids };
      else yield* [{ text: textOf(message) }, ...(syntax ? writeCalls(syntax, toolCalls, calls) : [])];
      if (options.continues && at === messages.length - 1) return;
      yield { markup: END };
      calls += toolCalls.length;
    }
    if (options.open !== false) yield* opening("assistant", "assistant");
  }

  return {
    name: "kimi-linear",
    prompt: (messages, options = {}) => encodeSegments(joinTexts(segments(messages, options)), tokenizer),
    parser: (_prompt, _messages, options) =>
      new MarkerParser(tokenizer, { ...options, syntax, ignored: KIMI_TURN_MARKERS }),
    stopTokens: tokenizer.encodeMarkup(END),
    stop: [],
    canThink: false,
    endThinking: [],
    script: markerScript(syntax),
  };
}
