// OpenAI's /v1/completions, which continues texts, and with `echo` and `logprobs` scores them.

import { z } from "zod";
import { MAX_LOGPROBS } from "../../sampling/options.ts";
import { sum } from "../../util/units.ts";
import { invalid, openAiError, parseBody } from "../errors.ts";
import { finishReasonOf, usageOf } from "./chat-completions.ts";
import { choicesOf, completionFields, type Logprob, maybe, samplingOf, TextLogprobs, tokenLimit } from "./fields.ts";
import { newId, type Protocol, unixTime } from "./protocol.ts";

const MAX_CHOICES = 2048;

const limit = z.union([z.literal(0), tokenLimit]).optional();
const one = z.union([z.string(), z.array(z.int()).min(1)]);
const schema = completionFields.extend({
  prompt: z.union(
    [one.transform((prompt) => [prompt]), z.array(one).min(1)],
    "expected a string, token ids, or a list of either",
  ),
  max_tokens: limit,
  max_completion_tokens: limit,
  suffix: maybe(z.literal("", "this model cannot fill in a middle")),
  best_of: maybe(z.int()),
  echo: maybe(z.boolean()),
  logprobs: maybe(z.int().min(0).max(MAX_LOGPROBS)),
});

/** A first token has no probability. */
type Entry = Logprob | (Pick<Logprob, "token" | "bytes"> & { logprob: null });

/** In the text, where a character that spans several tokens counts for the first. */
const widthOf = ({ bytes }: Entry): number =>
  sum(bytes.map((byte) => ((byte & 0xc0) === 0x80 ? 0 : byte >= 0xf0 ? 2 : 1)));

function columns(entries: Entry[], from: number) {
  let offset = from;
  return {
    tokens: entries.map(({ token }) => token),
    token_logprobs: entries.map(({ logprob }) => logprob),
    // Tokens that are parts of characters can have the same text, and then the best stands for all.
    top_logprobs: entries.map((entry) =>
      entry.logprob === null
        ? null
        : Object.fromEntries(
            [entry, ...entry.top_logprobs]
              .sort((a, b) => a.logprob - b.logprob)
              .map(({ token, logprob }) => [token, logprob])
              .reverse()
              .filter(([token], at, all) => all.findIndex(([other]) => other === token) === at),
          ),
    ),
    text_offset: entries.map((entry) => {
      offset += widthOf(entry);
      return Math.max(0, offset - widthOf(entry));
    }),
  };
}

export const completions: Protocol = (given, { model, id }) => {
  const body = parseBody(schema, given);
  if (body.prompt.length * (body.n ?? 1) > MAX_CHOICES)
    throw invalid(`a request may have ${MAX_CHOICES} choices in all`, "prompt");
  if ((body.best_of ?? 1) > (body.n ?? 1))
    throw invalid("choices are not ranked here: ask for n of them, with logprobs", "best_of");
  const head = { id: newId("cmpl-"), object: "text_completion", created: unixTime(), model: id };
  const isScored = body.logprobs !== undefined;
  const options = {
    ...samplingOf(body),
    maxTokens: body.max_completion_tokens ?? body.max_tokens,
    stop: body.stop,
    logprobs: body.logprobs,
  };
  const asks = body.prompt.flatMap((prompt) => choicesOf({ input: { prompt, isEchoed: body.echo }, options }, body.n));
  const choices = asks.map(() => ({
    echo: "",
    prompt: [] as Entry[],
    logprobs: new TextLogprobs(isScored ? model.tokenizer : undefined),
    sent: 0,
  }));
  const lengthOf = (entries: Entry[]): number => sum(entries.map(widthOf));
  const choice = (index: number, text: string, entries: Entry[], from: number, reason: string | null = null) => ({
    index,
    text,
    logprobs: isScored ? columns(entries, from) : null,
    finish_reason: reason,
  });
  const chunk = (index: number, text: string, reason?: string) => {
    const [own, entries] = [choices[index], choices[index].logprobs.take()];
    own.sent += lengthOf(entries);
    return {
      data: {
        ...head,
        choices: [choice(index, text, entries, own.echo.length + own.sent - lengthOf(entries), reason)],
      },
    };
  };
  /** What the tokenizer put before a text is not part of its echo. */
  const startOf = ({ echo, prompt }: (typeof choices)[number]): number =>
    prompt.length > 0 ? Math.min(0, echo.length - lengthOf(prompt)) : echo.length;

  return {
    asks,
    streams: body.stream === true,
    start: () => [],
    event(event, index) {
      const own = choices[index];
      if (event.type === "token") own.logprobs.add(event.token, event.isText);
      if (event.type !== "echo") return event.type === "text" ? [chunk(index, event.text)] : [];
      own.echo = event.text;
      own.prompt = event.tokens.map(
        (token, at) => ({ ...own.logprobs.entry(token), ...(at === 0 && { logprob: null }) }) as Entry,
      );
      return [{ data: { ...head, choices: [choice(index, own.echo, own.prompt, startOf(own))] } }];
    },
    end: (outcomes) => [
      ...outcomes.map((outcome, index) => chunk(index, "", finishReasonOf(outcome))),
      ...(body.stream_options?.include_usage
        ? [{ data: { ...head, choices: [], usage: usageOf(outcomes, body.n) } }]
        : []),
      { data: "[DONE]" },
    ],
    whole: (outcomes) => ({
      ...head,
      choices: choices.map((own, index) =>
        choice(
          index,
          own.echo + outcomes[index].text,
          [...own.prompt, ...own.logprobs.all],
          startOf(own),
          finishReasonOf(outcomes[index]),
        ),
      ),
      usage: usageOf(outcomes, body.n),
    }),
    keepAlive: () => ({}),
    failure: (error) => [{ data: openAiError(error) }],
  };
};
