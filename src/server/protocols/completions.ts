// OpenAI's /v1/completions, which continues texts, and with `echo` and `logprobs` scores them.

import { z } from "zod";
import type { Tokenizer } from "../../index.ts";
import { range, sum } from "../../util/units.ts";
import { invalid, parseBody } from "../errors.ts";
import { finishReasonOf, usageOf } from "./chat-completions.ts";
import {
  completionFields,
  completionOptions,
  type Logprob,
  logprobCount,
  logprobsOf,
  maybe,
  tokenLimitOrZero,
} from "./fields.ts";
import { newId, type Protocol, type ScoredToken, type SseFrame, unixTime } from "./protocol.ts";

const MAX_CHOICES = 2048;

const one = z.union([z.string(), z.array(z.int()).min(1)]);
const schema = completionFields.extend({
  prompt: z.union(
    [one.transform((prompt) => [prompt]), z.array(one).min(1)],
    "expected a string, token ids, or a list of either",
  ),
  max_tokens: tokenLimitOrZero,
  max_completion_tokens: tokenLimitOrZero,
  suffix: maybe(z.literal("", "this model cannot fill in a middle")),
  best_of: maybe(z.int()),
  echo: maybe(z.boolean()),
  logprobs: logprobCount,
});

/** A token's log-probabilities. The first token of a prompt has none. */
type Entry = Logprob | (Pick<Logprob, "token" | "bytes"> & { logprob: null });

/** A token's length in UTF-16 code units. A character that spans several tokens counts for the first of them. */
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
  const count = body.prompt.length * (body.n ?? 1);
  if (count > MAX_CHOICES) throw invalid(`a request may have ${MAX_CHOICES} choices in all`, "prompt");
  if ((body.best_of ?? 1) > (body.n ?? 1))
    throw invalid("choices are not ranked here: ask for n of them, with logprobs", "best_of");
  const head = { id: newId("cmpl-"), object: "text_completion", created: unixTime(), model: id };
  const isScored = body.logprobs !== undefined;
  /** What has been written of each choice. Its first entry starts at the offset `start`, and its next at `end`. */
  const written = range(count).map(() => ({ text: "", entries: [] as Entry[], start: 0, end: 0 }));
  /** For each choice, the entries of the tokens that have given no text yet. */
  const pending = range(count).map((): Entry[] => []);
  const entryOf = (token: ScoredToken): Logprob => logprobsOf(token, model.tokenizer as Tokenizer);
  const choice = (index: number, text: string, entries: Entry[], from: number, reason: string | null = null) => ({
    index,
    text,
    logprobs: isScored ? columns(entries, from) : null,
    finish_reason: reason,
  });
  const write = (index: number, text: string, reason?: string): SseFrame => {
    const own = written[index];
    const entries = pending[index].splice(0);
    const data = { ...head, choices: [choice(index, text, entries, own.end, reason)] };
    own.text += text;
    own.end += sum(entries.map(widthOf));
    for (const entry of entries) own.entries.push(entry);
    return { data };
  };

  return {
    request: {
      inputs: body.prompt.map((prompt) => ({ prompt, echo: body.echo })),
      choices: body.n,
      options: { ...completionOptions(body), logprobs: body.logprobs },
    },
    streams: body.stream === true,
    event(event, index) {
      if (event.type === "token" && isScored) pending[index].push(entryOf(event.token));
      if (event.type === "echo") {
        pending[index] = event.tokens.map((token, at) =>
          at === 0 ? { ...entryOf(token), logprob: null } : entryOf(token),
        );
        // What the tokenizer put before the text, such as a BOS token, is not part of the echo.
        written[index].start = written[index].end = Math.min(0, event.text.length - sum(pending[index].map(widthOf)));
      }
      return event.type === "text" || event.type === "echo" ? [write(index, event.text)] : [];
    },
    end: (outcomes) => [
      ...outcomes.map((outcome, index) => write(index, "", finishReasonOf(outcome))),
      ...(body.stream_options?.include_usage
        ? [{ data: { ...head, choices: [], usage: usageOf(outcomes, body.n) } }]
        : []),
      { data: "[DONE]" },
    ],
    whole: (outcomes) => ({
      ...head,
      choices: written.map(({ text, entries, start }, at) =>
        choice(at, text, entries, start, finishReasonOf(outcomes[at])),
      ),
      usage: usageOf(outcomes, body.n),
    }),
  };
};
