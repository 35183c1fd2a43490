// Tiny models in each chat format.

import { ModelFiles } from "../../src/index.ts";
import { TOOL_TEMPLATE, writeByteLevelTokenizer } from "./byte-level.ts";
import { K3_CONTROLS, KIMI, LLAMA, writeCheckpoint } from "./checkpoints.ts";
import { converted, freshPath, randomContainer } from "./helpers.ts";

const LONG = { max_position_embeddings: 8192 };
const MAKERS = {
  xtml: () => randomContainer({ ...KIMI, ...LONG }, {}, { controls: K3_CONTROLS }),
  "kimi-linear": () => randomContainer({ ...KIMI, ...LONG }),
  jinja: () =>
    converted(
      writeByteLevelTokenizer(writeCheckpoint(freshPath(), { ...LLAMA, ...LONG }), {
        chat_template: TOOL_TEMPLATE,
        eos_token: "<|im_end|>",
      }),
    ),
};
const made = {};

export const FORMATS = Object.keys(MAKERS);

/** Do not change it: tests share it. */
export function chatModel(format) {
  made[format] ??= MAKERS[format]();
  return made[format];
}

export const chatFiles = async (format) => new ModelFiles(await chatModel(format));

/** Makes a session write these tokens whatever it is asked, and then end its turn. */
export function scripted(session, ids) {
  const generate = session.generate.bind(session);
  session.generate = (prompt, options) =>
    generate(prompt, { ...options, steer: () => ({ insert: [...ids, options.stopTokens[0]] }) });
  return session;
}

export const WEATHER = {
  type: "function",
  function: {
    name: "weather",
    parameters: {
      type: "object",
      properties: {
        city: { type: "string", enum: ["Paris", "Rome"] },
        days: { type: "integer", minimum: 1, maximum: 9 },
      },
      required: ["city"],
    },
  },
};
