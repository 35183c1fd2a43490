// A GGUF file's chat templates and sampling, in the form of the files that a checkpoint has for them.

import type { Metadata } from "./metadata.ts";
import { roleSpelling } from "./special-tokens.ts";

/** Undefined values are left out of the JSON. */
const FILES: Record<string, (metadata: Metadata) => object> = {
  "tokenizer_config.json": (metadata) => ({
    chat_template: {
      default: metadata.string("tokenizer.chat_template"),
      tool_use: metadata.string("tokenizer.chat_template.tool_use"),
    },
    bos_token: roleSpelling(metadata, "bos"),
    eos_token: roleSpelling(metadata, "eos"),
    unk_token: roleSpelling(metadata, "unknown"),
    pad_token: roleSpelling(metadata, "padding"),
  }),
  "generation_config.json"(metadata) {
    const sampling = metadata.under("general.sampling");
    return {
      temperature: sampling.number("temp"),
      top_k: sampling.number("top_k"),
      top_p: sampling.number("top_p"),
      min_p: sampling.number("min_p"),
      repetition_penalty: sampling.number("penalty_repeat"),
    };
  },
};

export const sideFile = (metadata: Metadata, name: string): Uint8Array | undefined =>
  Object.hasOwn(FILES, name) ? Buffer.from(JSON.stringify(FILES[name](metadata))) : undefined;
