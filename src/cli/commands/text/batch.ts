import fs from "node:fs";
import { Batch } from "../../../batch/batch.ts";
import { fileItems } from "../../../batch/file-items.ts";
import { ITEM_BYTES } from "../../../batch/items.ts";
import { lineItems } from "../../../batch/line-items.ts";
import { LineFile } from "../../../batch/lines.ts";
import { Results } from "../../../batch/results.ts";
import { chatFormat, type Progress, WasteError } from "../../../index.ts";
import { stayAwake } from "../../../native/os/awake.ts";
import { budgetError } from "../../../plan/memory-plan.ts";
import { attempt } from "../../../util/errors.ts";
import { realPath } from "../../../util/files.ts";
import { sum } from "../../../util/units.ts";
import { command, GENERATING_FLAGS } from "../../command.ts";
import { text, UsageError } from "../../flags.ts";
import { openModel, stateCacheOf } from "../../open.ts";
import { ProgressLine } from "../../progress.ts";
import { replyDefaults, SAMPLING_FLAGS, samplingFlags, thinkOf } from "../../sampling.ts";
import { readSchema, SCHEMA_FLAG } from "../../schema-flag.ts";
import { inspectForMany, modelIdOf, PARALLEL_FLAG } from "../../serving.ts";
import { nextSignal } from "../../signals.ts";

/** Nobody watches a batch, so a reply that never ends must not hold the others up for days. It leaves room to think. */
const DEFAULT_TOKENS = 32768;
/** Stands for a missing -n in the keys of unfinished replies. Stored keys depend on it. */
const TOKENS_IN_KEYS = 4096;

function detail({ done, total }: Progress, perSecond: number): string {
  const finish = new Date(Date.now() + (1000 * (total - done)) / perSecond);
  const at =
    perSecond > 0
      ? `, done about ${finish.toLocaleString(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" })}`
      : "";
  return `${Math.floor(done)} of ${total}${at}`;
}

export default command({
  name: "batch",
  description: "Answer many prompts, several at a time; run it again to go on after a stop",
  args: { model: "A model's name or folder", input: "A file of JSON Lines, or a folder of text, PDF and DOCX files" },
  flags: {
    out: text("FILE", "The results, as JSON Lines"),
    prompt: text("TEXT", "For a folder: the instruction that goes after each file"),
    ...SCHEMA_FLAG,
    ...PARALLEL_FLAG,
  },
  uses: [...SAMPLING_FLAGS, "think", "system", "raw", "image-tokens", ...GENERATING_FLAGS],
  examples: [
    "batch k3 questions.jsonl --out answers.jsonl",
    'batch k3 reports/ --prompt "Summarise this" --out summaries.jsonl',
  ],

  async run([path, input], values, out) {
    if (values.out === undefined) throw new UsageError("batch needs --out FILE");
    if (values.trace !== undefined && realPath(values.trace) === realPath(values.out))
      throw new UsageError("--trace and --out name the same file");
    const stats = attempt(`open ${input}`, () => fs.statSync(input));
    const isFolder = stats.isDirectory();
    if (isFolder && values.prompt === undefined)
      throw new UsageError(`${input} is a folder, so say what to do with each file: pass --prompt`);
    if (!isFolder && values.prompt !== undefined)
      throw new UsageError(
        "--prompt is for a folder of files: give the folder, or ask about one document with waste run --file",
      );
    if (!isFolder && !stats.isFile()) throw new WasteError("malformed", `${input} is not a file`);
    const { files } = inspectForMany(path, values);
    const { plan } = files;
    if (plan.cache < 0) throw budgetError(plan);
    const format = values.raw ? undefined : chatFormat(files);
    const raw = format ? undefined : true;
    // With --raw, the items that have messages still use the chat format.
    const think = thinkOf(chatFormat(files), values);
    if (raw && values.system !== undefined)
      throw new UsageError("--system needs a chat format, and these prompts are raw text");
    const schema = readSchema(values.schema, !raw);
    const options = { prompt: values.prompt, system: values.system, raw, schema };
    using lines = isFolder ? undefined : new LineFile(input);
    const { items, skipped } = lines
      ? { items: lineItems(lines, options, plan), skipped: 0 }
      : fileItems(input, values.out, options, plan, out.notice);
    if (items.length === 0) throw new WasteError("argument", `${input} has no items`);
    // The model is planned again, now that the memory of the items is known.
    const { files: planned, parallel } = inspectForMany(
      path,
      values,
      sum(items.map(({ id }) => ITEM_BYTES + 2 * id.length)),
    );
    using results = new Results(values.out, items, files.digest, schema);
    const before = results.done.size;
    if (before > 0) out.notice(`${before} of ${items.length} items are done already`);
    const started = performance.now();
    let totals = { tokens: 0, bytes_read: 0 };
    if (before < items.length) {
      await using model = await openModel(planned, values, out, { stateCache: stateCacheOf(values) });
      using _awake = stayAwake();
      using progress = new ProgressLine(out, "answering", detail);
      const control = new AbortController();
      void nextSignal().then(() => control.abort());
      const settings = {
        defaults: replyDefaults(files, { n: DEFAULT_TOKENS, ...values }, format, think),
        flags: { ...samplingFlags({ n: TOKENS_IN_KEYS, ...values }), think },
        system: values.system,
        imageTokens: values["image-tokens"],
        allowLocalImages: true,
        modelId: modelIdOf(path),
        parallel,
      };
      out.notice(`${parallel} items at a time`);
      await new Batch(model, items, results, {
        ...settings,
        signal: control.signal,
        onProgress: progress.update,
        onFailure: out.notice,
      })
        .run()
        .catch((error) =>
          Promise.reject(
            control.signal.aborted ? new WasteError("cancelled", "stopped: the same command goes on from here") : error,
          ),
        );
      const { generated, bytesRead } = await model.statistics();
      totals = { tokens: generated, bytes_read: bytesRead };
      if (values.learn) out.notice(`saved the use counts in ${await model.saveUsage()}`);
    }
    results.finish();
    const seconds = (performance.now() - started) / 1000;
    const counts = { ...results.counts, skipped };
    const flaws = `${counts.errors} of them errors, ${counts.cut_short} cut short and ${counts.empty} empty; ${counts.skipped} files skipped`;
    out.notice(
      `${items.length} results are in ${values.out}, ${flaws}; ${totals.tokens} tokens in ${seconds.toFixed(1)} s`,
    );
    if (values.json) out.json({ items: items.length, resumed: before, ...counts, parallel, seconds, ...totals });
    if (counts.errors > 0)
      throw new WasteError("io", `${counts.errors} of ${items.length} items failed: see "error" in ${values.out}`);
  },
});
