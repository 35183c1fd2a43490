import { perplexity } from "../../../index.ts";
import { command } from "../../command.ts";
import { integer, MODEL_FLAGS, text } from "../../flags.ts";
import { inspectModel, loadOptions, planOptions } from "../../open.ts";
import { ProgressLine } from "../../progress.ts";
import { readScoredText } from "../../prompt.ts";

/** The memory for one token's text, id and scores. */
const BYTES_PER_TOKEN = 80;

export default command({
  description: "Measure how well a model predicts a text, and how far it is from another conversion",
  args: { model: "A model's name, folder or GGUF file" },
  flags: {
    against: text("OTHER", "The reference: another model, or logits from --save"),
    save: text("FILE", "Save the logits, for a later --against"),
    n: integer("Use only the text's first N tokens", 2),
  },
  uses: ["file", "ids", ...MODEL_FLAGS, "prefer-cached", "json", "quiet"],
  examples: ["perplexity mine.waste --file book.txt --against exact.waste"],

  async run([model], values, out) {
    const { against, save, n } = values;
    const ids = await readScoredText(inspectModel(model, values), values, n, out);
    using progress = new ProgressLine(out, "reading the text");
    const options = {
      ...planOptions(values),
      ...loadOptions(values, out),
      against,
      save,
      reserve: BYTES_PER_TOKEN * ids.length,
      onProgress: progress.update,
    };
    const result = await perplexity(model, ids, options);
    const other = result.against;
    if (values.json) {
      const compared = other && {
        against_perplexity: other.perplexity,
        kl_divergence: other.klDivergence,
        top1_agreement: other.top1Agreement,
      };
      return out.json({ tokens: result.tokens, ctx: result.window, perplexity: result.perplexity, ...compared });
    }
    const rows: [string, string][] = [
      ["tokens", `${result.tokens}, in windows of ${result.window}`],
      ["perplexity", result.perplexity.toFixed(4)],
    ];
    if (other) {
      rows.push(
        ["reference's perplexity", other.perplexity.toFixed(4)],
        ["KL divergence", other.klDivergence.toFixed(5)],
        ["top-1 agreement", `${(100 * other.top1Agreement).toFixed(1)}%`],
      );
    }
    out.table(rows);
  },
});
