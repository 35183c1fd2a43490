// Harmony: the model's own template writes the prompt, and a reply is messages in channels, of which `analysis` is thinking.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { oneCallEach } from "../calls/history.ts";
import { channelScript, NEXT_MESSAGE } from "../constraints/channel-script.ts";
import { type ChatFormat, withLeastThinking } from "../format.ts";
import { type Message, type Tool, textOf } from "../messages.ts";
import { CALL, CHANNEL, ChannelParser, MESSAGE, RETURN } from "../parsers/channel-parser.ts";
import { pythonJson } from "../python-json.ts";
import type { Schema } from "../schemas/schema.ts";
import type { TemplateTraits } from "./probe.ts";
import { Renderer } from "./renderer.ts";
import { withoutStrayResults } from "./repairs.ts";
import type { ChatTemplate } from "./template.ts";

/** Splits up calls, since the template shows one per message, with either thinking or text, and then its result. */
function printableMessages(messages: readonly Message[]): Message[] {
  // Generated ids are dropped, because they contain headers that the template writes again.
  return oneCallEach(withoutStrayResults(messages)).map(({ generated: _, ...message }) => {
    if (!message.toolCalls?.length) return message;
    return { ...message, content: "", reasoning: [message.reasoning, textOf(message)].filter(Boolean).join("\n\n") };
  });
}

/** Mends a tool on which the template would fail: one with no description, or an enum whose default is not a string. */
function printable(tool: Tool): Tool {
  const { description, parameters } = tool.function;
  const { properties } = Object(parameters);
  const failing = Object.entries<Schema>(Object(properties)).filter(
    ([, schema]) => (schema?.enum || schema?.oneOf) && !["string", "undefined"].includes(typeof schema.default),
  );
  const spelt = failing.map(([name, schema]) => [name, { ...schema, default: pythonJson(schema.default) }]);
  const mended = { ...Object(parameters), properties: { ...properties, ...Object.fromEntries(spelt) } };
  return {
    ...tool,
    function: { ...tool.function, description: description ?? "", parameters: spelt.length > 0 ? mended : parameters },
  };
}

export function harmonyFormat(template: ChatTemplate, traits: TemplateTraits, tokenizer: Tokenizer): ChatFormat {
  const renderer = new Renderer(template, traits, tokenizer, undefined, ["low", "medium", "high"]);
  return {
    name: "harmony",
    prompt: (messages, options = {}) =>
      renderer.prompt(printableMessages(messages), {
        ...withLeastThinking(options),
        tools: options.tools?.map(printable),
      }),
    parser: (_prompt, _messages, options) => new ChannelParser(tokenizer, options?.continues),
    stopTokens: tokenizer.encodeMarkup(RETURN + CALL),
    stop: [],
    canThink: true,
    endThinking: tokenizer.encodeMarkup(NEXT_MESSAGE),
    alwaysThinks: true,
    startAnswer: tokenizer.encodeMarkup(`${CHANNEL}final${MESSAGE}`),
    script: channelScript,
  };
}
