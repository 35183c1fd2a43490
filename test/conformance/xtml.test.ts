// Prompts from Moonshot's own encoder, segment for segment.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { xtmlSegments } from "../../src/chat/formats/xtml-segments.ts";
import { parseExactly } from "../../src/chat/json.ts";
import { pythonJson } from "../../src/chat/python-json.ts";
import { imageMarkup } from "../../src/chat/segments.ts";
import { SHARED } from "../support/helpers.ts";

const PLACEHOLDER = "<|kimi_image_placeholder|>";
const CASES = SHARED ? parseExactly(fs.readFileSync(path.join(SHARED, "data/chat/xtml_golden.json"), "utf8")) : [];

/** The official encoder finds an image by a placeholder in the text, where waste takes it as a part. */
function contentOf(text, blocks) {
  const image = () => {
    const [width, height] = blocks.shift().match(/\d+/g);
    return { type: "image", image: { width, height } };
  };
  return blocks
    ? text.split(PLACEHOLDER).flatMap((part, at) => [...(at ? [image()] : []), { type: "text", text: part }])
    : text;
}

describe.skipIf(!SHARED)("XTML", () => {
  for (const { name, input, segments } of CASES) {
    test(name, () => {
      const messages = input.messages.map((message) => ({
        role: message.role,
        content: contentOf(message.content, input.image_prompts),
        name: message.tool ?? message.name,
        reasoning: message.reasoning_content ?? message.reasoning,
        toolCallId: message.tool_call_id,
        toolCalls: message.tool_calls?.map(({ id, function: call }) => ({
          id,
          name: call.name,
          arguments: typeof call.arguments === "string" ? call.arguments : pythonJson(call.arguments),
        })),
      }));
      const options = {
        tools: input.tools,
        toolChoice: input.tool_choice,
        think: input.thinking === false ? "off" : input.thinking_effort,
        responseFormat: input.response_format && {
          type: "json_schema",
          schema: input.response_format.json_schema.schema,
        },
        open: input.add_generation_prompt,
      };
      const found = [...xtmlSegments(messages, options)].map(({ text, markup, image }) => [
        text ?? markup ?? (image && imageMarkup(image)),
        text === undefined,
      ]);
      expect(found.filter(([text]) => text)).toEqual(segments);
    });
  }
});
