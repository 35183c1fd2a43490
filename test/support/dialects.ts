// Tiny models with the control tokens of each larger family, and templates in their manner.

import { writeByteLevelTokenizer } from "./byte-level.ts";
import { LLAMA, writeCheckpoint } from "./checkpoints.ts";
import { converted, editJson, freshPath } from "./helpers.ts";

const each = (body) => `{% for m in messages %}${body}{% endfor %}`;
const calls = (body) => `{% for c in m.tool_calls or [] %}${body}{% endfor %}`;
const members = (body) =>
  `{% for k, v in c.function.arguments | items %}${body.replace("VALUE", "{{ v if v is string else v | tojson }}")}{% endfor %}`;
const opening = (text) => `{% if add_generation_prompt %}${text}{% endif %}`;
const NEW_LINE = "{{ '\\n' }}";
const TOOLS = "{{ tools | tojson if tools else '' }}";
const SENTENCES = ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"];

const DIALECTS = {
  harmony: {
    tokens: ["start", "end", "channel", "constrain", "message", "call", "return"].map((name) => `<|${name}|>`),
    template:
      "{{ reasoning_effort or 'usual' }}{% for t in tools or [] %}{{ t.function.description + t.function.name }}" +
      "{% for p in t.function.parameters.properties.values() if p.enum and p.default is defined %}{{ '=' + p.default }}{% endfor %}{% endfor %}" +
      each(
        "{% if m.tool_calls %}{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}" +
          "<|start|>assistant to={{ m.tool_calls[0].function.name }}<|message|>{{ m.tool_calls[0].function.arguments | tojson }}<|call|>" +
          "{% elif m.role != 'system' or loop.first %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}",
      ) +
      opening("<|start|>assistant"),
  },
  pairs: {
    tokens: ["<|user|>", "<|assistant|>", "<|observation|>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
    template:
      `{{ reasoning_effort if reasoning_effort in ['high'] else 'max' }}${TOOLS}` +
      each(
        "{% if m.role == 'assistant' %}<|assistant|><think>{{ m.reasoning_content }}</think>" +
          "{% elif m.role == 'tool' %}<|observation|>{% else %}<|user|>{% endif %}{{ m.content }}" +
          calls(
            `<tool_call>{{ c.function.name }}${members("<arg_key>{{ k }}</arg_key><arg_value>VALUE</arg_value>")}</tool_call>`,
          ),
      ) +
      opening("<|assistant|><think>"),
  },
  invoke: {
    tokens: ["]~b]", "[e~[", "<minimax:tool_call>", "</minimax:tool_call>"],
    end: "[e~[",
    template:
      TOOLS +
      each(
        "]~b]{{ m.role }}:{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{{ '\\n\\n' }}{% endif %}{{ m.content }}" +
          `{% if m.tool_calls %}<minimax:tool_call>${NEW_LINE}` +
          calls(
            `<invoke name="{{ c.function.name }}">${NEW_LINE}${members(`<parameter name="{{ k }}">VALUE</parameter>${NEW_LINE}`)}</invoke>${NEW_LINE}`,
          ) +
          "</minimax:tool_call>{% endif %}[e~[",
      ) +
      opening("]~b]assistant:<think>"),
  },
  "first dsml": { tokens: SENTENCES },
  "second dsml": { tokens: [...SENTENCES, "<｜latest_reminder｜>"] },
  media: {
    tokens: ["<|media_begin|>", "<|media_pad|>", "<|media_end|>"],
    template:
      "{{ tools_ts_str or (tools | tojson if tools else '') }}" +
      each(
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}" +
          "{{ '<|media_begin|><|media_pad|><|media_end|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>",
      ),
    end: "<|im_start|>",
  },
};
const made = {};

/** Do not change it: tests share it. */
export function dialectModel(name) {
  if (made[name]) return made[name];
  const { tokens, template, end } = DIALECTS[name];
  const checkpoint = writeCheckpoint(freshPath(), { ...LLAMA, max_position_embeddings: 8192 });
  writeByteLevelTokenizer(checkpoint, { chat_template: template, eos_token: end });
  editJson(checkpoint, "tokenizer.json", ({ added_tokens: added }) =>
    added.push(...tokens.map((content, at) => ({ id: 263 + at, content }))),
  );
  made[name] = converted(checkpoint);
  return made[name];
}
