import { checkPrompt, type Statistics, type Token } from "../../index.ts";
import { offerToPull } from "../ask.ts";
import { command, MODEL_FLAGS } from "../command.ts";
import { inspectModel, openModel, prefillProgress, readPrompt } from "../open.ts";

const DEFAULT_TOKENS = 128;

/** A point in time, and the model's totals then. */
interface Mark {
  seconds: number;
  statistics: Statistics;
}

const mark = (statistics: Statistics): Mark => ({ seconds: performance.now() / 1000, statistics });

/** The work between two marks. Its rate counts passes through the model: the first token of a reply comes from the prefill. */
function between(from: Mark, to: Mark) {
  const change = (key: "tokens" | "expertsHit" | "expertsMissed" | "bytesRead"): number =>
    to.statistics[key] - from.statistics[key];
  const seconds = to.seconds - from.seconds;
  return {
    seconds,
    tok_per_s: seconds > 0 ? change("tokens") / seconds : 0,
    experts_hit: change("expertsHit"),
    experts_missed: change("expertsMissed"),
    bytes_read: change("bytesRead"),
  };
}

export default command({
  name: "run",
  description: "Answer a prompt, or continue a text",
  args: {
    model: "A model's name or folder",
    "prompt?": "The instruction; documents from --file or a pipe go before it",
  },
  uses: [
    "n",
    "temp",
    "top-p",
    "top-k",
    "seed",
    "stop",
    "system",
    "raw",
    "file",
    "ids",
    ...MODEL_FLAGS,
    "learn",
    "json",
    "quiet",
  ],

  async run([path, argument], values, out) {
    await offerToPull(path, values, out);
    const files = inspectModel(path, values);
    const prompt = await readPrompt(files, argument, values, out);
    checkPrompt(files, prompt.ids, 1);
    await using model = await openModel(files, values, out);
    using progress = prefillProgress(out);
    const prints = !values.json && !values.quiet;
    const maxTokens = values.n ?? DEFAULT_TOKENS;
    const start = mark(await model.statistics());
    const reply = model.session().generate(prompt.ids, {
      maxTokens,
      temperature: values.temp,
      topK: values["top-k"],
      topP: values["top-p"],
      seed: values.seed ?? 0,
      stop: [...(values.stop ?? []), ...(prompt.format?.stop ?? [])],
      stopTokens: prompt.format?.stopTokens,
      onProgress: progress.update,
    });

    const tokens: Pick<Token, "id" | "text">[] = [];
    let [first, last] = [start, start];
    let finishReason: Token["finishReason"] = "length";
    for await (const { id, text, statistics, finishReason: reason } of reply) {
      last = mark(statistics);
      finishReason = reason;
      if (tokens.push({ id, text }) === 1) {
        first = last;
        progress.clear();
        if (prints) out.text(prompt.raw ?? "");
      }
      if (prints) out.text(model.tokenizer ? text : `${id} `);
    }
    if (prints) out.text("\n");

    if (values.learn) out.notice(`saved the use counts in ${await model.saveUsage()}`);
    if (finishReason === "length") out.notice(`the reply was cut at ${maxTokens} tokens: raise -n for more`);
    if (finishReason === "context")
      out.notice(`the reply was cut because the context of ${model.plan.context} is full: raise --ctx`);
    const decode = between(first, last);
    const { experts_hit: hit, experts_missed: missed } = decode;
    const cache = `experts ${hit} hit / ${missed} miss = ${Math.round((100 * hit) / (hit + missed || 1))}%`;
    out.remark(
      `[${tokens.length} tokens, ${decode.seconds.toFixed(2)} s, ${decode.tok_per_s.toFixed(2)} tok/s | ${cache}]`,
    );
    if (!values.json) return;
    const { experts_hit, experts_missed, bytes_read } = between(start, last);
    out.json({
      text: tokens.map(({ text }) => text).join(""),
      ids: tokens.map(({ id }) => id),
      finish_reason: finishReason,
      prompt_tokens: prompt.ids.length,
      tokens: tokens.length,
      prefill_tok_per_s: between(start, first).tok_per_s,
      tok_per_s: decode.tok_per_s,
      experts_hit,
      experts_missed,
      bytes_read,
      bytes_read_by_drive: last.statistics.bytesByDrive,
      direct_io: model.directIo,
      kernels: model.kernels,
      decode,
    });
  },
});
