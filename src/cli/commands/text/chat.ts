import { command } from "../../command.ts";
import { GENERATING_FLAGS, toggle } from "../../flags.ts";
import { startChat } from "../../repl/start.ts";

export default command({
  description: "Talk with a model; /help lists what else you can type",
  args: { "model?": "A model's name, folder or GGUF file; on a terminal you can pick one" },
  flags: { continue: toggle("Go on with the last conversation", "c") },
  uses: ["raw", "file", "image", "trace", ...GENERATING_FLAGS],
  examples: ["chat kimi-linear", "chat k3 --think low --temp 0.6", "chat --continue"],

  run: ([given], values, out) => startChat(given, values, out),
});
