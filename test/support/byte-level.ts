// A tiny tokenizer.json, and a ChatML template for it.

import fs from "node:fs";
import path from "node:path";

let moved = 256;
export const CHARACTERS = Array.from({ length: 256 }, (_, byte) =>
  String.fromCharCode((byte > 32 && byte < 127) || (byte > 160 && byte !== 173) ? byte : moved++),
);
const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: true, use_regex: true };

export const [START, END, THINK_END, MERGED] = [256, 257, 258, 259];

export const CHATML =
  "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + eos_token + '\n' }}{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/** The same with thinking and tools. */
export const TOOL_TEMPLATE =
  "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role + '\n' }}" +
  "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}" +
  "{% for call in m.tool_calls or [] %}{{ '\n' }}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

export function writeByteLevelTokenizer(
  folder,
  config = { chat_template: CHATML, eos_token: { content: "<|im_end|>" } },
) {
  const added = ["<|im_start|>", "<|im_end|>", "</think>", "<think>", "<tool_call>", "</tool_call>"].map(
    (content, i) => ({
      id: i < 3 ? START + i : MERGED + i - 2,
      content,
      special: i < 2,
    }),
  );
  const vocab = {
    ...Object.fromEntries(CHARACTERS.map((character, id) => [character, id])),
    "<|im_start|>": START,
    "<|im_end|>": END,
    "</think>": THINK_END,
    hi: MERGED,
  };
  const tokenizer = {
    added_tokens: added,
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab, merges: ["h i"] },
  };
  fs.writeFileSync(path.join(folder, "tokenizer.json"), JSON.stringify(tokenizer).replaceAll("<", "\\u003c"));
  fs.writeFileSync(path.join(folder, "tokenizer_config.json"), JSON.stringify(config));
  return folder;
}
