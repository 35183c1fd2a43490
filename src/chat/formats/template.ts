// A model's Jinja template, rendered as transformers renders it.

import { z } from "zod";
import {
  PROCESSOR_TEMPLATE_FILE,
  type ReadFile,
  TEMPLATE_FILE,
  TOKEN_MAP_FILE,
  TOKENIZER_CONFIG_FILE,
  TOOL_TEMPLATE_FILE,
} from "../../tokenizer/load.ts";
import { reasonOf, WasteError } from "../../util/errors.ts";
import { decodeText, parseJson, validate } from "../../util/files.ts";
import { compileTemplate, type Render } from "../jinja/interpreter.ts";

const token = z.union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)]);
const listed = z
  .array(z.object({ name: z.string(), template: z.string() }))
  .transform((all) => Object.fromEntries(all.map(({ name, template }) => [name, template])));
const schema = z.looseObject({
  chat_template: z
    .union([z.string().transform((source) => ({ default: source })), listed, z.record(z.string(), z.string())])
    .nullish(),
});

export interface ChatTemplate {
  source: string;
  endToken: string | undefined;
  render: Render;
}

/** The template that transformers would choose for a request with or without tools. Undefined if the model has none. */
export function readTemplate(read: ReadFile, folder: string, hasTools: boolean = false): ChatTemplate | undefined {
  const json = (name: string): z.output<typeof schema> => {
    const bytes = read(name);
    return validate(schema, bytes ? parseJson(bytes, `${folder}/${name}`) : {}, `${folder}/${name}`);
  };
  const text = (name: string): string | undefined => {
    const bytes = read(name);
    return bytes && decodeText(bytes, `${folder}/${name}`);
  };
  const config = json(TOKENIZER_CONFIG_FILE);
  const files = { default: text(TEMPLATE_FILE), tool_use: text(TOOL_TEMPLATE_FILE) };
  const all: Record<string, string | undefined> = files.default
    ? files
    : {
        ...(config.chat_template ?? json(PROCESSOR_TEMPLATE_FILE).chat_template),
        ...(files.tool_use && { tool_use: files.tool_use }),
      };
  const source = (hasTools && all.tool_use) || all.default;
  if (!source) return undefined;
  const named = {
    ...Object(config.extra_special_tokens),
    ...config,
    ...(config.added_tokens_decoder ? {} : json(TOKEN_MAP_FILE)),
  };
  const tokens = new Map(
    Object.entries(named).flatMap(([name, value]) =>
      name.endsWith("_token") && token.safeParse(value).success ? [[name, token.parse(value)] as const] : [],
    ),
  );
  let render: Render | undefined;
  return {
    source,
    endToken: tokens.get("eos_token"),
    render(variables, date, maxSteps) {
      try {
        render ??= compileTemplate(source);
        return render([...tokens, ...variables], date, maxSteps);
      } catch (error) {
        throw new WasteError("argument", `the chat template of ${folder} failed: ${reasonOf(error)}`);
      }
    },
  };
}
