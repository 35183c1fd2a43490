import { openTokenizer } from "../../../index.ts";
import { locateModel } from "../../../store/models.ts";
import { command } from "../../command.ts";
import { toggle, UsageError } from "../../flags.ts";
import { readFilterText } from "../../input.ts";

export default command({
  description: "Print the ids of a text",
  args: { model: "A model, a checkpoint's folder or a tokenizer file", "text?": "The text" },
  flags: { plain: toggle("Treat the spellings of control tokens as ordinary text") },
  uses: ["file", "json"],
  examples: ['tokenize k3 "Hello, world"'],

  async run([path, argument], values, out) {
    const tokenizer = openTokenizer(locateModel(path));
    const text = await readFilterText(argument, values.file ?? [], out);
    if (text === undefined)
      throw new UsageError("there is no text: give it as an argument, with --file, or on standard input");
    const ids = values.plain ? tokenizer.encode(text) : tokenizer.encodeMarkup(text);
    if (values.json) out.json({ n: ids.length, ids });
    else out.line(ids.join(" "));
  },
});
