// Chat formats from Jinja templates: which markers a model thinks between, calls with, and ends its turn at.

import type { ReadFile } from "../../tokenizer/load.ts";
import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { findCallSyntax } from "../calls/syntax.ts";
import { markerScript } from "../constraints/marker-script.ts";
import { type ChatFormat, withLeastThinking } from "../format.ts";
import { MarkerParser, THINK_CLOSE, THINK_OPEN } from "../parsers/marker-parser.ts";
import { harmonyFormat } from "./harmony.ts";
import { isKimiTokenizer, KIMI_TURN_MARKERS } from "./kimi-linear.ts";
import { Renderer } from "./renderer.ts";
import { type ChatTemplate, readTemplate } from "./template.ts";

const TURN_END = "<|im_end|>";
/** Where turns have no end of their own, a reply ends as the model opens the next. */
const NEXT_TURNS = ["<|user|>", "<|observation|>"];
/** A template with one of these puts the answer right after the thinking. The others leave a blank line. */
const NO_BLANK_LINE = /<think><\/think>|<\/arg_key><arg_value>|｜DSML｜/;

function stopTokensOf({ source, endToken = TURN_END }: ChatTemplate, tokenizer: Tokenizer): number[] {
  const named = [[TURN_END], NEXT_TURNS].filter((all) => all.every((marker) => source.includes(marker))).flat();
  return [...new Set([endToken, ...named])].flatMap((marker) => tokenizer.controlId(marker) ?? []);
}

/** Undefined if the model has no template. */
export function jinjaFormat(read: ReadFile, folder: string, tokenizer: Tokenizer): ChatFormat | undefined {
  const template = readTemplate(read, folder);
  return (
    template &&
    (harmonyFormat(template, tokenizer) ??
      markerFormat(template, readTemplate(read, folder, true) ?? template, tokenizer))
  );
}

function markerFormat(template: ChatTemplate, forTools: ChatTemplate, tokenizer: Tokenizer): ChatFormat {
  const syntax = findCallSyntax(tokenizer, forTools.source);
  const [renderer, toolRenderer] = [template, forTools].map((each) => new Renderer(each, tokenizer, syntax));
  const thinks = [THINK_OPEN, THINK_CLOSE].every((marker) => tokenizer.controlId(marker) !== undefined);
  const whenOff = thinks ? renderer.thinkingWhenOff() : "never";
  const alwaysThinks = whenOff === "always";
  const ignored = isKimiTokenizer(tokenizer) ? KIMI_TURN_MARKERS : [];
  const closing = NO_BLANK_LINE.test(template.source) ? THINK_CLOSE : `${THINK_CLOSE}\n\n`;
  return {
    name: "jinja",
    prompt: (messages, options = {}) =>
      (options.tools?.length ? toolRenderer : renderer).prompt(
        messages,
        alwaysThinks ? withLeastThinking(options) : options,
      ),
    parser: ({ thinking }, _, options) => new MarkerParser(tokenizer, { ...options, syntax, thinking, ignored }),
    stopTokens: stopTokensOf(template, tokenizer),
    stop: [],
    canThink: thinks,
    endThinking: thinks ? tokenizer.encodeMarkup(closing) : [],
    alwaysThinks,
    mayThinkUnasked: whenOff === "perhaps",
    startThinking: thinks ? tokenizer.controlId(THINK_OPEN) : undefined,
    script: markerScript(syntax),
  };
}
