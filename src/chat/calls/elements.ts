// Calls as Qwen3-Coder writes them: `<function=name>`, and in it a `<parameter=name>` for each argument. A value is bare
// text, so only the tool's schema tells its type.

import type { Tool, ToolCall } from "../messages.ts";
import { argumentsOf } from "../schemas/bare-arguments.ts";
import { CONTROL_EDGE } from "../segments.ts";

export const FUNCTION_START = "<function=";
export const FUNCTION_END = "</function>\n";
export const ELEMENT_END = "\n</parameter>";

/** A value ends at a closing tag that the next tag follows. A model may close it on its last line, or not at all. */
const CLOSED_VALUE = /\n?<\/parameter>(?=\s*(?:<parameter=[^>\n]*>|<\/function>|$))/;
const BLOCK_END =
  /\n<\/parameter>(?=\s*(?:<parameter=[^>\n]*>|<\/function>|$))|<\/parameter>(?=\n<parameter=[^>\n]*>\n)/;
const UNCLOSED_VALUE = /\n?(?=<parameter=|<\/function>)/;

/** It is no character, and stands for a `<` that starts no tag. */
const SHIELD = "\udbff";

/** These do not match half of a surrogate pair. */
const [CONTROL_EDGE_ALONE, SHIELD_ALONE] = [CONTROL_EDGE, SHIELD].map((unit) => new RegExp(unit, "gu"));

/** Hides the tags and the control tokens of a call that a value quotes. */
export const shielded = (text: string): string => text.replaceAll(CONTROL_EDGE_ALONE, "").replaceAll("<", SHIELD);

/** A value as the model wrote it: a control token in it stands for its spelling. */
export const spelt = (text: string): string => text.replaceAll(CONTROL_EDGE_ALONE, "").replaceAll(SHIELD_ALONE, "<");

/** Whether the last parameter is still open. */
export const endsInElement = (text: string): boolean =>
  text.lastIndexOf("<parameter") > text.lastIndexOf("</parameter>") && !/<\/(function|invoke)>\s*$/.test(text);

/** Empty unless the text is whole calls and nothing else. After a closing marker, the last may lack its own end. */
export function readElements(text: string, tools: readonly Tool[], isClosed: boolean): Omit<ToolCall, "id">[] {
  const calls: { name: string; members: Map<string, string> }[] = [];
  const tags = /\s*<(?:(function|parameter)=([^>\n]*)|\/function)>/y;
  let [at, isOpen] = [0, false];
  for (let tag = tags.exec(text); tag; tag = tags.exec(text)) {
    if (tag[1] === "function") calls.push({ name: tag[2].trim(), members: new Map() });
    else if (tag[1]) {
      const rest = text.slice(tags.lastIndex);
      const isBlock = rest.startsWith("\n");
      const end =
        (isBlock && BLOCK_END.exec(rest)) || CLOSED_VALUE.exec(rest) || (isClosed && UNCLOSED_VALUE.exec(rest));
      if (!end || !isOpen) return [];
      calls.at(-1)?.members.set(tag[2], spelt(rest.slice(Number(isBlock), end.index)));
      tags.lastIndex += end.index + end[0].length;
    }
    [at, isOpen] = [tags.lastIndex, tag[1] !== undefined];
  }
  if (text.slice(at).trim() || (isOpen && !isClosed)) return [];
  return calls.map(({ name, members }) => ({
    name,
    arguments: argumentsOf([...members], tools.find((tool) => tool.function.name === name)?.function),
  }));
}
