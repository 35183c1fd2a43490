// A container's chat.json: markup to put before and after each role's text.

import { z } from "zod";
import type { Picture } from "../../image/picture.ts";
import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { WasteError } from "../../util/errors.ts";
import { parseJson, validate } from "../../util/files.ts";
import { afterThinking } from "../constraints/constraints.ts";
import { markerScript } from "../constraints/marker-script.ts";
import { type ChatFormat, nearestEffort, type RenderOptions, withLeastThinking } from "../format.ts";
import type { Message } from "../messages.ts";
import { partsOf, preambleLength, refuseTools } from "../messages.ts";
import { MarkerParser } from "../parsers/marker-parser.ts";
import { BREAKPOINT, encodeSegments, IMAGE_PLACE, type PromptSegment } from "../segments.ts";
import { withInstructions } from "./instructions.ts";

const pair = z.tuple([z.string(), z.string()]).optional();
/** The C engine takes null and an empty text as nothing. */
const optional = <Inner extends z.ZodType>(inner: Inner) =>
  z.preprocess((value) => (value === "" ? undefined : (value ?? undefined)), inner.optional());
const schema = z.object({
  system: pair,
  user: pair,
  assistant: pair,
  open: z.string().optional(),
  /** Markup before the whole conversation. */
  prelude: optional(z.string()),
  /** Markup after the prelude, if a reasoning effort is asked for. */
  effort: optional(z.string().includes("{}", "must have {} where the level goes")),
  /** The control tokens around the thinking. The first is put after `open`. */
  think: optional(z.tuple([z.string(), z.string()])),
  /** What ends a reply, in the place of the assistant's suffix. */
  stop: optional(z.string()),
  /** What an image becomes. */
  image: optional(z.string()),
});
export type RoleMarkup = z.output<typeof schema>;

const k3Message = (role: string): string => `<|open|>message role="${role}"<|sep|>`;
const K3_END = "<|close|>message<|sep|><|end_of_msg|>";
const K3_OPEN = `${k3Message("assistant")}<|open|>response<|sep|>`;

/** The part of K3's format that the C engine's command line needs. */
export const K3_MARKUP: RoleMarkup = {
  system: [k3Message("system"), K3_END],
  user: [k3Message("user"), K3_END],
  assistant: [K3_OPEN, `<|close|>response<|sep|>${K3_END}`],
  open: K3_OPEN,
};

const kimiTurn = (role: string): [string, string] => [`<|im_${role}|>${role}<|im_middle|>`, "<|im_end|>"];

/** Kimi-Linear's chat.json, as the C engine's converter writes it. */
export const KIMI_LINEAR_MARKUP: RoleMarkup = {
  system: kimiTurn("system"),
  user: kimiTurn("user"),
  assistant: kimiTurn("assistant"),
  open: kimiTurn("assistant")[0],
};

/** Undefined if the file sets nothing. */
export function readRoleMarkup(bytes: Uint8Array, source: string, tokenizer: Tokenizer): RoleMarkup | undefined {
  const markup = validate(schema, parseJson(bytes, source), source);
  const pieces = Object.values(markup).flatMap((value) => value ?? []);
  const text = markup.think?.find((marker) => tokenizer.controlId(marker) === undefined);
  if (text !== undefined)
    throw new WasteError(
      "malformed",
      `${source}: think has ${JSON.stringify(text)}, which is no control token of this model`,
    );
  const unknown = pieces
    .join("\n")
    .match(/<\|\w+\|>/g)
    ?.find((spelling) => tokenizer.controlId(spelling) === undefined);
  if (unknown) throw new WasteError("malformed", `${source} uses ${unknown}, which is no control token of this model`);
  return pieces.length > 0 ? markup : undefined;
}

/** The format that a chat.json describes. With empty markup, the prompt is just the messages, one after another. */
export function roleMarkupFormat(markup: RoleMarkup, source: string, tokenizer: Tokenizer): ChatFormat {
  const closing = markup.stop ?? markup.assistant?.[1] ?? "";
  const [first] = tokenizer.splitMarkup(closing);
  const endThinking = tokenizer.encodeMarkup(markup.think?.[1] ?? "");

  function imageSegment(image: Picture): PromptSegment {
    if (markup.image !== undefined && markup.image.split(IMAGE_PLACE).length !== 2)
      throw new WasteError(
        "unsupported",
        `${source}: image must have one ${IMAGE_PLACE}, the only place that waste can fill`,
      );
    return { image, block: markup.image };
  }

  function* segments(messages: readonly Message[], options: RenderOptions): Generator<PromptSegment> {
    refuseTools(messages, options, source);
    const preamble = preambleLength(messages);
    const effort = nearestEffort((markup.think ? withLeastThinking(options) : options).think, () => true);
    yield { markup: markup.prelude ?? "" };
    if (effort && markup.effort)
      yield { markup: markup.effort.replace("{}", effort[0].toUpperCase() + effort.slice(1)) };
    for (const [at, message] of withInstructions(messages, options).entries()) {
      const { role, generated } = message;
      if (role === "system" && !markup.system) throw new WasteError("argument", `${source} has no system turn`);
      const [before, after] = markup[role as "user"] ?? ["", ""];
      const parts = partsOf(message).map((part) =>
        part.type === "text" ? { text: part.text } : imageSegment(part.image),
      );
      if (at === preamble || at === messages.length - 1) yield BREAKPOINT;
      yield* [{ markup: before }, ...(generated && !generated.thinking ? [{ ids: generated.ids }] : parts)];
      if (options.continues && at === messages.length - 1) return;
      yield { markup: after };
    }
    if (options.open !== false) yield { markup: (markup.open ?? "") + (markup.think?.[0] ?? "") };
  }

  return {
    name: Object.keys(markup).length > 0 ? "chat.json" : "plain",
    prompt: (messages, options = {}) =>
      encodeSegments(
        segments(messages, options),
        tokenizer,
        markup.think !== undefined && options.open !== false && !options.continues,
      ),
    parser: ({ thinking }) =>
      new MarkerParser(tokenizer, { thinking: markup.think && thinking, thinkMarkers: markup.think }),
    // A suffix that starts with a control token is matched by id, so that a reply may spell it.
    stopTokens: typeof first === "number" ? [first] : [],
    stop: typeof first === "string" ? [closing] : [],
    canThink: markup.think !== undefined,
    endThinking,
    alwaysThinks: markup.think !== undefined,
    script: afterThinking(markerScript(), endThinking),
  };
}

export const plainFormat = (tokenizer: Tokenizer): ChatFormat =>
  roleMarkupFormat({}, "a model without a chat format", tokenizer);
