// Chat templates in Jinja, as transformers renders them, except that content cannot become a control token.

import { Template } from "@huggingface/jinja";
import { z } from "zod";
import { reasonOf, WasteError } from "../errors.ts";
import { decodeText, parseJson, validate } from "../files.ts";
import { type ReadFile, TOKENIZER_CONFIG_FILE } from "../tokenizer/load.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import type { ChatFormat } from "./format.ts";

const token = z.union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)]).nullish();
const schema = z.object({
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
  bos_token: token,
  eos_token: token,
  unk_token: token,
  pad_token: token,
});

/** Content is made well-formed first, so half a surrogate pair is a mark that it cannot hold. */
const BREAK = "\udfff";

/** Undefined if the model has no template. */
export function jinjaFormat(read: ReadFile, folder: string, tokenizer: Tokenizer): ChatFormat | undefined {
  const configName = `${folder}/${TOKENIZER_CONFIG_FILE}`;
  const configFile = read(TOKENIZER_CONFIG_FILE);
  const { chat_template: inline, ...tokens } = validate(
    schema,
    configFile ? parseJson(configFile, configName) : {},
    configName,
  );
  const file = read("chat_template.jinja");
  const listed = Array.isArray(inline) ? inline.find(({ name }) => name === "default")?.template : inline;
  const source = file ? decodeText(file, `${folder}/chat_template.jinja`) : listed;
  if (!source) return undefined;

  const render = (variables: Record<string, unknown>): string => {
    try {
      // Jinja reads every kind of line ending as a newline.
      return new Template(source.replace(/\r\n?/g, "\n")).render({ ...tokens, ...variables });
    } catch (error) {
      throw new WasteError("argument", `the chat template of ${folder} failed: ${reasonOf(error)}`);
    }
  };
  const end = tokenizer.controlId(tokens.eos_token ?? "");
  return {
    stopTokens: end === undefined ? [] : [end],
    stop: [],
    prompt(messages) {
      const safe = messages.map(({ role, content }) => ({
        role,
        content: breakControls(content.toWellFormed(), tokenizer),
      }));
      const pieces = [...tokenizer.splitMarkup(render({ messages: safe, add_generation_prompt: true }))];
      return pieces.flatMap((piece) => (typeof piece === "number" ? piece : tokenizer.encode(mend(piece))));
    },
  };
}

/** Puts a mark inside every spelling of a control token, those that overlap included. */
function breakControls(text: string, tokenizer: Tokenizer): string {
  const broken = tokenizer.replaceControls(text, (spelling) => [...spelling].join(BREAK));
  return broken === text ? text : breakControls(broken, tokenizer);
}

const mend = (text: string): string => text.replace(/\p{Surrogate}/gu, "");
