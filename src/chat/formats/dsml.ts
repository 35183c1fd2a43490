// The turns of DeepSeek-V3.2 and V4, which come with a Python encoder and no template. Calls are in DSML.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { inCallOrder } from "../calls/history.ts";
import { DSML, dsmlCalls, writeCalls } from "../calls/syntax.ts";
import { checkNames, type Tags } from "../calls/tagged.ts";
import { afterThinking } from "../constraints/constraints.ts";
import { markerScript } from "../constraints/marker-script.ts";
import type { ChatFormat, RenderOptions } from "../format.ts";
import { type Message, textOf } from "../messages.ts";
import { MarkerParser, THINK_CLOSE, THINK_OPEN } from "../parsers/marker-parser.ts";
import { pythonJson } from "../python-json.ts";
import { BREAKPOINT, encodeSegments, joinTexts, type PromptSegment, splitControls } from "../segments.ts";
import { type Dialect, RESPONSE_FORMAT, V4_DIALECT, V32_DIALECT } from "./dsml-dialects.ts";
import { withInstructions, withOneSystem } from "./instructions.ts";

const MARKERS = ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"];
const [BEGIN, END, USER, ASSISTANT] = MARKERS;
/** Only V4's vocabulary has this token. */
const REMINDER = "<｜latest_reminder｜>";

function* preamble(system: Message | undefined, options: RenderOptions, dialect: Dialect): Generator<PromptSegment> {
  const { tools = [], think, responseFormat } = options;
  yield { markup: BEGIN };
  if (think === "max" && dialect.maxEffortNote) yield { text: dialect.maxEffortNote };
  if (system) yield { text: textOf(system) };
  if (tools.length > 0) {
    const schemas = tools.map((tool) => pythonJson(tool.function)).join("\n");
    yield* [...splitControls(`\n\n${dialect.beforeTools}`), { text: schemas + dialect.afterTools }];
  }
  if (responseFormat?.type === "json_schema")
    yield { text: `\n\n${RESPONSE_FORMAT}${pythonJson(responseFormat.schema)}` };
}

/** A user's message or a tool's result. V4 joins it to one that comes right before it. */
function* input(messages: readonly Message[], at: number, { resultsAreUsers }: Dialect): Generator<PromptSegment> {
  const [before, role, after] = [-1, 0, 1].map((step) => messages[at + step]?.role);
  const text = textOf(messages[at]);
  if (role === "tool" && !resultsAreUsers) {
    const [start, end] = [
      before === "tool" ? "" : "\n\n<function_results>",
      after === "tool" ? "" : "\n</function_results>\n\n",
    ];
    yield { text: `${start}\n<result>${text}</result>${end}` };
    return;
  }
  yield resultsAreUsers && before && before !== "assistant" ? { text: "\n\n" } : { markup: USER };
  yield { text: role === "tool" ? `<tool_result>${text}</tool_result>` : text };
}

/** Undefined if the tokenizer lacks the format's tokens. */
export function dsmlFormat(tokenizer: Tokenizer): ChatFormat | undefined {
  if (!tokenizer.hasControls([...MARKERS, DSML, THINK_OPEN, THINK_CLOSE])) return undefined;
  const dialect = tokenizer.hasControls([REMINDER]) ? V4_DIALECT : V32_DIALECT;
  const syntax = dsmlCalls(dialect.block);
  const endThinking = tokenizer.encodeMarkup(THINK_CLOSE);
  const thinks = ({ think }: RenderOptions): boolean => (think ? think !== "off" : dialect.thinksUnasked);

  function* reply(message: Message, hasThinking: boolean, isBegun: boolean): Generator<PromptSegment> {
    const { generated, reasoning = "", toolCalls = [] } = message;
    const isWhole = generated?.thinking === hasThinking && (!hasThinking || generated.ids.includes(endThinking[0]));
    if (hasThinking) yield { markup: THINK_OPEN };
    if (hasThinking && !isWhole) yield { text: reasoning };
    if (!hasThinking || !isWhole) yield { markup: THINK_CLOSE };
    yield* isWhole ? [{ ids: generated.ids }] : [{ text: textOf(message) }, ...writeCalls(syntax, toolCalls, 0)];
    if (!isBegun) yield { markup: END };
  }

  function* segments(given: readonly Message[], options: RenderOptions): Generator<PromptSegment> {
    checkNames(options.tools ?? [], syntax.tags as Tags);
    const asked = options.responseFormat?.type === "json_object" ? withInstructions(given, options) : given;
    const all = inCallOrder(withOneSystem(asked));
    const system = all[0]?.role === "system" ? all[0] : undefined;
    const messages = all.slice(system ? 1 : 0);
    const { resultsAreUsers } = dialect;
    const lastUser = messages.findLastIndex(({ role }) => role === "user" || (resultsAreUsers && role === "tool"));
    const keepsAll = resultsAreUsers && Boolean(options.tools?.length);
    const opening = (at: number): PromptSegment[] =>
      messages[at - 1]?.role === "tool" && !resultsAreUsers ? [] : [{ markup: ASSISTANT }];

    yield* preamble(system, options, dialect);
    // A breakpoint cuts the text around it, so it stands only before a control token.
    if (messages[0]?.role !== "tool") yield BREAKPOINT;
    for (const [at, message] of messages.entries()) {
      const isBegun = options.continues === true && at === messages.length - 1;
      if (message.role === "assistant")
        yield* [
          ...(isBegun ? [BREAKPOINT] : []),
          ...opening(at),
          ...reply(message, thinks(options) && (keepsAll || at > lastUser), isBegun),
        ];
      else yield* input(messages, at, dialect);
      // V3.2 opens the model's turn even if another user message comes in its place.
      if (!resultsAreUsers && message.role !== "assistant" && messages[at + 1]?.role === "user")
        yield* [...opening(at + 1), { markup: THINK_CLOSE }];
    }
    if (options.continues) return;
    yield BREAKPOINT;
    if (options.open !== false)
      yield* [...opening(messages.length), { markup: thinks(options) ? THINK_OPEN : THINK_CLOSE }];
  }

  return {
    name: "dsml",
    prompt: (messages, options = {}) =>
      encodeSegments(
        joinTexts(segments(messages, options)),
        tokenizer,
        thinks(options) && !options.continues && options.open !== false,
      ),
    parser: ({ thinking }, _, options) => new MarkerParser(tokenizer, { ...options, syntax, thinking }),
    stopTokens: tokenizer.encodeMarkup(END),
    stop: [],
    canThink: true,
    endThinking,
    script: afterThinking(markerScript(syntax), endThinking),
  };
}
