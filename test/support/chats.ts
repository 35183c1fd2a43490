// Tiny models in each chat format.

import { ModelFiles } from "../../src/index.ts";
import { TOOL_TEMPLATE, writeByteLevelTokenizer } from "./byte-level.ts";
import { K3_CONTROLS, KIMI, LLAMA, writeCheckpoint } from "./checkpoints.ts";
import { converted, editJson, freshPath, randomContainer } from "./helpers.ts";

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

/** Makes a session write this markup as far as its constraints allow. Where they do not, it takes the lowest token. */
export function wishing(session, markup) {
  const generate = session.generate.bind(session);
  const wish = session.model.tokenizer.encodeMarkup(markup);
  session.generate = (prompt, options) => {
    const left = [...wish, options.stopTokens[0]];
    const steer = async () => {
      const { insert, allowed } = (await options.steer?.()) ?? {};
      const isAllowed = (id) => !allowed || (allowed[id >>> 5] >>> (id & 31)) & 1;
      const tokens = insert ?? [[left[0] ?? options.stopTokens[0], ...Array(512).keys()].find(isAllowed)];
      for (const token of tokens) if (token === left[0] || !insert) left.shift();
      return { insert: tokens };
    };
    return generate(prompt, { ...options, steer });
  };
  return session;
}

/** A model of another call syntax than those of FORMATS. */
export function otherModel(name) {
  const config = {
    elements: {
      chat_template: TOOL_TEMPLATE.replace("{{ tools |", "<function=f><parameter=p>{{ tools |"),
      eos_token: "<|im_end|>",
    },
    granite: { chat_template: TOOL_TEMPLATE.replace(/{% for call.*?{% endfor %}/, ""), eos_token: "<|im_end|>" },
  }[name];
  if (made[name]) return made[name];
  const folder = writeByteLevelTokenizer(writeCheckpoint(freshPath(), { ...LLAMA, ...LONG }), config);
  if (name === "granite")
    editJson(folder, "tokenizer.json", (json) => Object.assign(json.added_tokens[4], { content: "<|tool_call|>" }));
  made[name] = converted(folder);
  return made[name];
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
      // Random weights would go on with members of their own.
      additionalProperties: false,
    },
  },
};
