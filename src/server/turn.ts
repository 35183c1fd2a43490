// Runs the internal request on a model.

import {
  type ChatOptions,
  checkPrompt,
  checkTextLength,
  type Model,
  Reply,
  type Session,
  type Statistics,
  type Token,
  type Tokenizer,
} from "../index.ts";
import { checkSampling } from "../sampling/options.ts";
import { pause } from "../util/progress.ts";
import { type ImageSettings, withAttachments } from "./attachments.ts";
import { withLateResults, withoutBilling } from "./protocols/history.ts";
import type { Ask, Outcome, TurnEvent, WireMessage } from "./protocols/protocol.ts";

export interface TurnSettings extends ImageSettings {
  /** For what a request leaves out. */
  defaults: ChatOptions;
}

export interface Turn {
  /** Of the first choice. Marks may still be added. */
  prompt: { ids: number[]; marks: number[] };
  run(session: Session, onEvent: (event: TurnEvent, choice: number) => void): Promise<Outcome[]>;
}

/** One prompt, which may be answered several times. */
interface Prompted {
  prompt: Turn["prompt"];
  answer(
    session: Session,
    options: ChatOptions,
    onEvent: (event: TurnEvent) => void,
  ): Promise<Omit<Outcome, "milliseconds">>;
}

const NOTHING: Pick<Outcome, "text" | "reasoning" | "calls" | "finishReason" | "stopString"> = {
  text: "",
  reasoning: "",
  calls: [],
  finishReason: "length",
  stopString: undefined,
};

/** For a limit of no tokens: the prompt is computed, and kept. */
async function warm(
  session: Session,
  { ids, marks, ...rest }: Turn["prompt"],
  options: ChatOptions,
): ReturnType<Prompted["answer"]> {
  const [{ reused, statistics }] = await Array.fromAsync(
    session.generate(ids, {
      ...rest,
      cacheBreakpoints: marks,
      signal: options.signal,
      onProgress: options.onProgress,
      maxTokens: 1,
    }),
  );
  return {
    ...NOTHING,
    statistics,
    usage: { promptTokens: ids.length, reusedTokens: reused, tokens: 0, reasoningTokens: 0 },
  };
}

async function continuation(
  model: Model,
  given: string | number[],
  isEchoed: boolean,
  first: ChatOptions,
): Promise<Prompted> {
  const tokenizer = model.tokenizer as Tokenizer;
  const ids =
    typeof given === "string" ? await tokenizer.withPauses(() => tokenizer.encodeRaw(given), first.signal) : given;
  const isScored = isEchoed && first.logprobs !== undefined;
  checkPrompt(model, ids, isScored && first.maxTokens === 0 ? 0 : 1);
  checkSampling(first, model.info.vocab);
  const prompt = { ids, marks: [] };
  let scored: Pick<Token, "id" | "logprobs">[] | undefined;
  return {
    prompt,
    async answer(session, options, onEvent) {
      const usage = { promptTokens: ids.length, reusedTokens: 0, tokens: 0, reasoningTokens: 0 };
      if (isScored && !scored) {
        const { logprobs = [], top = [] } =
          ids.length > 1
            ? await session.score(ids, {
                signal: options.signal,
                onProgress: options.onProgress,
                top: options.logprobs,
              })
            : {};
        scored = ids.map((id, at) => ({
          id,
          logprobs: at > 0 ? { logprob: logprobs[at - 1], top: top[at - 1] ?? [] } : undefined,
        }));
      }
      if (isEchoed)
        onEvent({
          type: "echo",
          text: typeof given === "string" ? given : tokenizer.decode(ids.filter((id) => id < tokenizer.size)),
          tokens: scored ?? [],
        });
      if (options.maxTokens === 0)
        return isScored ? { ...NOTHING, usage, statistics: await model.statistics() } : warm(session, prompt, options);
      let [text, last] = ["", {} as Token];
      for await (last of session.generate(ids, {
        ...options,
        cacheBreakpoints: prompt.marks,
        skipFinalSnapshot: options.skipFinalSnapshot || isScored,
      })) {
        Object.assign(usage, { reusedTokens: isScored ? 0 : last.reused, tokens: usage.tokens + 1 });
        text += last.text;
        onEvent({ type: "token", token: last, isText: true });
        if (last.text) onEvent({ type: "text", text: last.text });
      }
      return { ...NOTHING, text, usage, finishReason: last.finishReason ?? "length", statistics: last.statistics };
    },
  };
}

async function conversation(
  model: Model,
  wire: WireMessage[],
  settings: TurnSettings,
  first: ChatOptions,
): Promise<Prompted> {
  const messages = withLateResults(await withAttachments(model, withoutBilling(wire), settings, first.signal));
  const begin = (options: ChatOptions): Promise<Reply> =>
    (model.tokenizer as Tokenizer).withPauses(() => new Reply(model, messages, options), options.signal);
  const begun = await begin(first);
  return {
    prompt: begun.prompt,
    async answer(session, options, onEvent) {
      if (options.maxTokens === 0) return warm(session, begun.prompt, options);
      const reply = options === first ? begun : await begin(options);
      for await (const event of reply.on(session)) onEvent(event);
      const { message, finishReason = "length", stopString, usage } = reply;
      const written = { text: message.content, reasoning: message.reasoning ?? "", calls: message.toolCalls ?? [] };
      return { ...written, finishReason, stopString, usage, statistics: reply.statistics as Statistics };
    },
  };
}

/** Throws for everything that is wrong with a request. */
export async function turnFor(model: Model, asks: Ask[], settings: TurnSettings, more: ChatOptions): Promise<Turn> {
  const prompts = new Map<Ask["input"], Prompted>();
  const choices: { prompted: Prompted; options: ChatOptions }[] = [];
  for (const { input, options: given } of asks) {
    const options = {
      ...settings.defaults,
      ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)),
      ...more,
    };
    if (!prompts.has(input)) {
      if (prompts.size > 0) await pause();
      checkTextLength(
        model,
        JSON.stringify([input, options.tools], (key, value) => (key === "url" ? "" : value)).length,
      );
      prompts.set(
        input,
        await ("prompt" in input
          ? continuation(model, input.prompt, input.isEchoed === true, options)
          : conversation(model, input.messages, settings, options)),
      );
    }
    choices.push({ prompted: prompts.get(input) as Prompted, options });
  }
  return {
    prompt: choices[0].prompted.prompt,
    async run(session, onEvent) {
      const outcomes: Outcome[] = [];
      for (const [index, { prompted, options }] of choices.entries()) {
        const started = performance.now();
        const outcome = await prompted.answer(session, options, (event) => onEvent(event, index));
        outcomes.push({ ...outcome, milliseconds: performance.now() - started });
      }
      return outcomes;
    },
  };
}
