// One turn of a chat: messages go in, and reasoning, text and tool calls come out as they are written.

import type { Model, Session } from "../api/model.ts";
import { checkPrompt, checkTextLength } from "../api/prompt-checks.ts";
import { ReplyReader } from "../api/reply-reader.ts";
import type { GenerateOptions, Token, TokenConstraint } from "../api/session.ts";
import type { Statistics } from "../engine/engine.ts";
import type { FinishReason } from "../engine/generation.ts";
import { checkSampling } from "../sampling/options.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import { checkInteger } from "../util/checks.ts";
import { WasteError } from "../util/errors.ts";
import { sum } from "../util/units.ts";
import { type ConstraintOptions, checkReply, constraintsOf } from "./constraints/constraints.ts";
import { Grammars } from "./constraints/grammars.ts";
import { withMentions } from "./constraints/mentions.ts";
import { type Constraints, ScriptWriter, type Thinking, type Writing } from "./constraints/writer.ts";
import { addChatBreakpoints } from "./documents.ts";
import type { ChatFormat } from "./format.ts";
import { chatFormat } from "./formats/detect.ts";
import { type Message, type ToolCall, textsOf } from "./messages.ts";
import type { ParserEvent, ReplyParser } from "./parsers/parser.ts";
import type { ChatPrompt } from "./segments.ts";

export interface ChatOptions
  extends ConstraintOptions,
    Omit<GenerateOptions, "cacheBreakpoints" | "images" | "steer" | "ignoreEnd" | "mayStopAt"> {
  /** Ends the thinking after this many tokens. */
  thinkTokens?: number;
  /** In the last message's text, where a question on a document starts. The default is its last part or paragraph. */
  documentEnd?: number;
  /** The default is the model's own. */
  format?: ChatFormat;
}

/** A token's event comes before those of what it completes. `isText` says whether it is part of the reply's text. */
export type ChatEvent = ParserEvent | { type: "token"; token: Token; isText: boolean };

export interface Usage {
  promptTokens: number;
  /** The prompt tokens that came from the prefix cache. */
  reusedTokens: number;
  /** The tokens generated, and how many of them were reasoning. */
  tokens: number;
  reasoningTokens: number;
}

const grammarsOf = new WeakMap<Model, Grammars>();

const grammarsFor = (model: Model): Grammars =>
  grammarsOf.getOrInsertComputed(model, () => model.own(new Grammars(model.tokenizer as Tokenizer, model.info.vocab)));

/** A reply in progress. Iterate over it once. Its fields describe the reply so far, also after it is cancelled. */
export class Reply implements AsyncIterable<ChatEvent> {
  readonly prompt: ChatPrompt;
  readonly usage: Usage;
  /** Undefined until the reply is whole. */
  finishReason: FinishReason | "tool_calls" | undefined;
  /** The stop string that ended it, if one did. */
  stopString: string | undefined;
  /** The model's running statistics at the last token. */
  statistics: Statistics | undefined;
  private readonly format: ChatFormat;
  private readonly ends: number[];
  private readonly constraints: Constraints | undefined;
  private readonly written = { text: "", reasoning: "", calls: [] as ToolCall[], ids: [] as number[] };
  private session: Session | undefined;
  private hasDroppedCall = false;

  /** Throws at once for messages or options that are wrong. */
  constructor(
    private readonly model: Model,
    private readonly messages: readonly Message[],
    private readonly options: ChatOptions,
  ) {
    const format = options.format ?? chatFormat(model.files);
    if (!format) throw new WasteError("unsupported", "this model has no chat format, and can only continue a text");
    if (messages.length === 0) throw new WasteError("argument", "there are no messages");
    const { role, toolCalls } = messages[messages.length - 1];
    if (options.continues && (role !== "assistant" || toolCalls?.length))
      throw new WasteError("argument", "only a last message of the assistant's, without tool calls, can be continued");
    if (options.thinkTokens !== undefined)
      checkInteger("the thinking limit", options.thinkTokens, 0, Number.MAX_SAFE_INTEGER);
    checkSampling(options, model.info.vocab);
    this.format = format;
    this.ends = [...new Set([...format.stopTokens, ...model.info.endTokens, ...(options.stopTokens ?? [])])];
    this.constraints = constraintsOf(messages, options, this.ends);
    checkTextLength(model, sum(messages.flatMap(textsOf).map((text) => text.length)));
    this.prompt = format.prompt(messages, { ...options, open: true });
    checkPrompt(model, this.prompt.ids, 1, this.prompt.images);
    if (role === "user" && model.tokenizer)
      addChatBreakpoints(this.prompt, model.tokenizer, messages, options.documentEnd);
    this.usage = { promptTokens: this.prompt.ids.length, reusedTokens: 0, tokens: 0, reasoningTokens: 0 };
  }

  /** The reply as a message. Append it to the conversation unchanged, and the next turn need not prefill it. */
  get message(): Message & { content: string } {
    const { text, reasoning, calls, ids } = this.written;
    // A reply that holds a stop string, or half a call, is not what the next prompt should have.
    const isFaithful =
      !this.options.continues &&
      this.stopString === undefined &&
      !this.hasDroppedCall &&
      (calls.length === 0 || this.finishReason === "tool_calls");
    return {
      role: "assistant",
      content: text,
      ...(reasoning && { reasoning }),
      ...(calls.length > 0 && { toolCalls: [...calls] }),
      ...(isFaithful && { generated: { ids: [...ids], thinking: this.prompt.thinking } }),
    };
  }

  /** Chooses the session that computes the reply. By default a temporary one is used. */
  on(session: Session): this {
    this.session = session;
    return this;
  }

  /** Runs the reply to its end, and gives its message. */
  async whole(): Promise<Message & { content: string }> {
    for await (const _ of this);
    return this.message;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<ChatEvent, void, void> {
    const { format, prompt, options, constraints, usage, written, model } = this;
    const session = this.session ?? model.session();
    const mayThink = options.think !== "off" || format.alwaysThinks === true || format.mayThinkUnasked === true;
    const limit = mayThink ? (options.thinkTokens ?? Number.POSITIVE_INFINITY) : 0;
    const parser = format.parser(prompt, this.messages, { ...options, tools: options.tools ?? [] });
    const reader = new ReplyReader(parser, [options.stop, format.stop]);
    const thinking = { isOpen: prompt.thinking, may: mayThink && !options.continues, limit };
    const script = constraints && this.scriptOf(constraints, thinking, parser);
    let mayCall = Boolean(options.tools?.length);
    const steer = async (): Promise<TokenConstraint | undefined> => {
      if (script) return (await script.next(written.ids.at(-1) as number)).value ?? undefined;
      if (format.startAnswer && limit === 0 && usage.tokens === 0 && !mayCall && !options.continues)
        return { insert: format.startAnswer };
      if (!parser.isThinking || usage.reasoningTokens < limit) return undefined;
      // A model that goes back to thinking has had its chance to call.
      const answer = mayCall ? [] : (format.startAnswer ?? []);
      mayCall = false;
      return { insert: [...format.endThinking, ...answer] };
    };
    let reason: FinishReason | undefined;
    let hasEnded = false;
    const end = (): ParserEvent[] => {
      if (reason !== "stop") parser.cut();
      const events = this.note(reader.end());
      this.hasDroppedCall = parser.hasDroppedCall;
      return events;
    };
    try {
      for await (const token of session.generate(prompt.ids, {
        ...options,
        cacheBreakpoints: prompt.cacheBreakpoints,
        images: prompt.images,
        steer: script || (format.canThink && Number.isFinite(limit)) ? steer : undefined,
        stop: [],
        mayStopAt: [options.stop ?? [], format.stop].flat(),
        stopTokens: this.ends,
      })) {
        const { isThinking, isInText } = parser;
        usage.reusedTokens = token.reused;
        usage.tokens++;
        usage.reasoningTokens += Number(isThinking);
        this.statistics = token.statistics;
        reason = token.finishReason;
        if (reason !== "stop") written.ids.push(token.id);
        const events = reason === "stop" ? [] : this.note(reader.push(token.id));
        this.stopString = reader.stopString;
        yield* [
          { type: "token", token, isText: isInText && reason !== "stop" && !parser.isMarker(token.id) },
          ...events,
        ];
        if (this.stopString !== undefined) break;
      }
      hasEnded = true;
      const last = end();
      this.stopString = reader.stopString;
      const isCut = this.stopString !== undefined;
      if (constraints && reason === "stop" && !isCut) checkReply(constraints, this.message);
      this.finishReason = isCut
        ? "stop"
        : reason === "stop" && written.calls.length > 0
          ? "tool_calls"
          : (reason ?? "length");
      yield* last;
    } finally {
      if (!hasEnded) end();
      await script?.return();
      if (session !== this.session) await session.close();
    }
  }

  private scriptOf(constraints: Constraints, thinking: Thinking, parser: ReplyParser): Writing {
    const { format, model, usage } = this;
    const writer = new ScriptWriter(grammarsFor(model));
    const script = format.script(writer, constraints, thinking);
    if (constraints.calls === "required" || constraints.answer) return script;
    const resume = (): Writing => {
      const limit = Math.max(0, thinking.limit - usage.reasoningTokens);
      const left = { isOpen: parser.isThinking, may: false, limit };
      return format.script(writer, { ...constraints, isContinued: true }, left);
    };
    return withMentions(script, resume, parser, writer, model.tokenizer as Tokenizer);
  }

  private note(events: ParserEvent[]): ParserEvent[] {
    for (const event of events) {
      if (event.type === "call") this.written.calls.push(event.call);
      else if (event.type !== "call_start") this.written[event.type] += event.text;
    }
    return events;
  }
}

/** The model's reply to a conversation. Only what is neither in the session nor in the prefix cache is prefilled. */
export const chat = (session: Session, messages: readonly Message[], options: ChatOptions = {}): Reply =>
  new Reply(session.model, messages, options).on(session);
