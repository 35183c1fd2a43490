import { addModel } from "../../../index.ts";
import { command } from "../../command.ts";
import { text } from "../../flags.ts";

export default command({
  description: "Give a GGUF file or a container a name in the store, without copying it",
  args: { path: "A GGUF file, any one of its shards, or a container's folder" },
  flags: { name: text("NAME", "The name (default: that of the file, or Ollama's for it)") },
  uses: ["json", "quiet"],
  examples: ["add Qwen3-30B-A3B-Q4_K_M.gguf --name qwen"],

  run([location], values, out) {
    const { name, path, bytes } = addModel(location, { name: values.name });
    out.notice(`added ${path} as ${name}`);
    if (values.json) out.json({ name, path, bytes });
  },
});
