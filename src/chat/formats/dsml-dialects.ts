// What differs between the prompts of DeepSeek-V3.2 and V4. The models were trained on these exact texts.

import { DSML } from "../calls/syntax.ts";
import { THINK_CLOSE, THINK_OPEN } from "../parsers/marker-parser.ts";
import { control } from "../segments.ts";

export interface Dialect {
  /** The element around a reply's calls. */
  block: string;
  /** The texts around the tools' schemas. The first has control tokens, marked with `control`. */
  beforeTools: string;
  afterTools: string;
  /** Opens the prompt for the effort `max`. */
  maxEffortNote?: string;
  thinksUnasked: boolean;
  /** Tools' results are part of a user's turn, and a conversation with tools keeps all its thinking. */
  resultsAreUsers: boolean;
}

const [D, OPEN, CLOSE] = [DSML, THINK_OPEN, THINK_CLOSE].map(control);

export const RESPONSE_FORMAT = "## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n";

const example = (block: string, name: string): string =>
  [
    `<${D}${block}>`,
    `<${D}invoke name="$${name}">`,
    `<${D}parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</${D}parameter>`,
    "...",
    `</${D}invoke>`,
    `<${D}invoke name="$${name}2">`,
    "...",
    `</${D}invoke>`,
    `</${D}${block}>`,
  ].join("\n");

/** DeepSeek-V3.2's. */
export const V32_DIALECT: Dialect = {
  block: "function_calls",
  beforeTools: [
    "## Tools",
    `You have access to a set of tools you can use to answer the user's question.\nYou can invoke functions by writing a "<${D}function_calls>" block like the following as part of your reply to the user:\n${example("function_calls", "FUNCTION_NAME")}`,
    'String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects should use JSON format. The "string" attribute should be set to "true" for string type parameters and "false" for other types (numbers, booleans, arrays, objects).',
    "If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking block. Here is an example:",
    `<${D}function_calls>\n...\n</${D}function_calls>`,
    "<function_results>\n...\n</function_results>",
    `${OPEN}...thinking about results${CLOSE}`,
    "Here are the functions available in JSONSchema format:\n<functions>\n",
  ].join("\n\n"),
  afterTools: "\n</functions>\n",
  thinksUnasked: false,
  resultsAreUsers: false,
};

/** DeepSeek-V4's. */
export const V4_DIALECT: Dialect = {
  block: "tool_calls",
  beforeTools: [
    "## Tools",
    `You have access to a set of tools to help answer the user's question. You can invoke tools by writing a "<${D}tool_calls>" block like the following:`,
    example("tool_calls", "TOOL_NAME"),
    'String parameters should be specified as is and set `string="true"`. For all other types (numbers, booleans, arrays, objects), pass the value in JSON format and set `string="false"`.',
    `If thinking_mode is enabled (triggered by ${OPEN}), you MUST output your complete reasoning inside ${OPEN}...${CLOSE} BEFORE any tool calls or final response.`,
    `Otherwise, output directly after ${CLOSE} with tool calls or final response.`,
    "### Available Tool Schemas\n\n",
  ].join("\n\n"),
  afterTools: "\n\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n",
  maxEffortNote: [
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.",
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.",
    "Explicitly write out your entire deliberation process, documenting every intermediate step, considered alternative, and rejected hypothesis to ensure absolutely no assumption is left unchecked.\n\n",
  ].join("\n"),
  thinksUnasked: true,
  resultsAreUsers: true,
};
