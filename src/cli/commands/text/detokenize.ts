import { openTokenizer } from "../../../index.ts";
import { locateModel } from "../../../store/models.ts";
import { command } from "../../command.ts";
import { parseIds, UsageError } from "../../flags.ts";
import { readFilterText } from "../../input.ts";

export default command({
  description: "Print the text of token ids",
  args: { model: "A model, a checkpoint's folder or a tokenizer file", "ids?": "Ids, apart by spaces or commas" },
  uses: ["file", "ids", "json"],
  examples: ['detokenize k3 "19180 11"'],

  async run([path, argument], values, out) {
    const tokenizer = openTokenizer(locateModel(path));
    if (values.ids && (argument !== undefined || values.file))
      throw new UsageError("give the ids once: with --ids, or without it");
    const given = values.ids?.join(" ") ?? (await readFilterText(argument, values.file ?? [], out));
    const ids = given === undefined ? undefined : parseIds(given);
    if (!ids) throw new UsageError("detokenize needs whole numbers, apart by spaces or commas");
    if (values.json) out.json({ text: tokenizer.decode(ids) });
    else out.line(tokenizer.decode(ids));
  },
});
