// Calls whose arguments are not one JSON object: each stands between tags, as bare text if it is a string.

import { WasteError } from "../../util/errors.ts";
import { isObject, keysOf, tryParse } from "../json.ts";
import type { Tool, ToolCall } from "../messages.ts";
import { pythonJsonAt } from "../python-json.ts";
import { argumentsOf } from "../schemas/bare-arguments.ts";
import { control, marked, type Segment } from "../segments.ts";
import { ELEMENT_END, FUNCTION_END, spelt } from "./elements.ts";

/** An argument is `key`, its name, `string` or `other`, its value and `end`. Control tokens are written with `control`. */
export interface Tags {
  key: string;
  string: string;
  other: string;
  end: string;
  /** After the last argument. */
  last: string;
  /** In the place of the arguments, if there are none. */
  none?: string;
  /** Text that would end a value. There is none if `end` has a control token. */
  stop?: string;
  /** Characters that would end a name. */
  barred: string;
  /** A value may be `True`, `False` or `None`. */
  takesPython?: boolean;
}

export const ELEMENT_TAGS: Tags = {
  key: "<parameter=",
  string: ">\n",
  other: ">\n",
  end: `${ELEMENT_END}\n`,
  last: FUNCTION_END,
  stop: ELEMENT_END,
  barred: ">\n",
  takesPython: true,
};

export const PAIR_MARKERS = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"];
const [KEY, KEY_END, VALUE, VALUE_END] = PAIR_MARKERS.map(control);

/** `gap` follows each key and each value. */
export function pairTags(gap: string): Tags {
  const middle = KEY_END + gap + VALUE;
  return { key: KEY, string: middle, other: middle, end: VALUE_END + gap, last: "", barred: "" };
}

export const INVOKE_TAGS: Tags = {
  key: '<parameter name="',
  string: '">',
  other: '">',
  end: "</parameter>\n",
  last: "</invoke>\n",
  stop: "</parameter>",
  barred: '"',
};

/** The same with `mark` before each tag's name, and with an attribute that tells strings from JSON. */
export const markedInvokeTags = (mark: string): Tags => ({
  key: `<${mark}parameter name="`,
  string: '" string="true">',
  other: '" string="false">',
  end: `</${mark}parameter>\n`,
  last: `</${mark}invoke>\n`,
  none: "\n",
  barred: '"',
});

const toolNamed = (tools: readonly Tool[], name: string): Tool["function"] | undefined =>
  tools.find((tool) => tool.function.name === name)?.function;

export const endsInPair = (text: string): boolean => text.lastIndexOf(VALUE) > text.lastIndexOf(VALUE_END);

const PAIR = new RegExp(`${KEY}([^]*?)${KEY_END}\\s*${VALUE}([^]*?)${VALUE_END}\\s*(?=${KEY}|$)`, "gy");

/** A name, and then keys and values. Empty unless each of them is whole. */
export function readPairs(text: string, tools: readonly Tool[]): Omit<ToolCall, "id">[] {
  const [head] = text.split(KEY, 1);
  const name = head.trim();
  const pairs = [...text.slice(head.length).matchAll(PAIR)];
  if (/[\n{]/.test(name) || spelt(name) !== name || head + pairs.map(([pair]) => pair).join("") !== text) return [];
  const members = new Map(pairs.map(([, key, value]) => [spelt(key).trim(), spelt(value)]));
  return [{ name, arguments: argumentsOf([...members], toolNamed(tools, name)) }];
}

function typedArguments(members: [string, { text: string; isString?: string }][]): string {
  const json = ({ text, isString }: (typeof members)[number][1]): string =>
    isString === "true" || tryParse(text) === undefined ? JSON.stringify(text) : text.trim();
  return `{${members.map(([name, value]) => `${JSON.stringify(name)}: ${json(value)}`).join(", ")}}`;
}

/** Empty unless the text is whole `<invoke>` elements and nothing else. A value ends at a closing tag that another tag follows. */
export function readInvokes(text: string, tools: readonly Tool[], mark: string = ""): Omit<ToolCall, "id">[] {
  const calls: { name: string; members: Map<string, { text: string; isString?: string }> }[] = [];
  const m = RegExp.escape(mark);
  const tags = new RegExp(
    `\\s*(?:<${m}(invoke|parameter) name="([^"]*)"(?: string="(true|false)")?\\s*>|</${m}invoke>)`,
    "y",
  );
  const closed = new RegExp(`</${m}parameter>(?=\\s*(?:<${m}parameter name="|</${m}invoke>))`);
  const unclosed = new RegExp(`(?=</${m}invoke>)`);
  let [at, isOpen] = [0, false];
  for (let tag = tags.exec(text); tag; tag = tags.exec(text)) {
    if (tag[1] === "invoke") calls.push({ name: tag[2].trim(), members: new Map() });
    else if (tag[1]) {
      const rest = text.slice(tags.lastIndex);
      const end = closed.exec(rest) ?? unclosed.exec(rest);
      if (!end || !isOpen) return [];
      calls.at(-1)?.members.set(tag[2], { text: spelt(rest.slice(0, end.index)), isString: tag[3] });
      tags.lastIndex += end.index + end[0].length;
    }
    [at, isOpen] = [tags.lastIndex, tag[1] !== undefined];
  }
  if (text.slice(at).trim() || isOpen) return [];
  return calls.map(({ name, members }) => ({
    name,
    arguments: mark
      ? typedArguments([...members])
      : argumentsOf(
          [...members].map(([key, { text }]) => [key, text]),
          toolNamed(tools, name),
        ),
  }));
}

/** A tag has no way to escape its end. */
export function checkNames(tools: readonly Tool[], { barred }: Tags): void {
  const names = tools.flatMap(({ function: { name, parameters } }) => [
    name,
    ...Object.keys(Object(Object(parameters).properties)),
  ]);
  const bad = names.find((name) => [...barred].some((character) => name.includes(character)));
  if (bad !== undefined)
    throw new WasteError("argument", `this model's calls cannot spell the name ${JSON.stringify(bad)}`);
}

/** What is no JSON object becomes one argument, so that the model still sees it. */
export function membersOf(json: string): Record<string, unknown> {
  const parsed = tryParse(json.trim() || "{}");
  return isObject(parsed) ? parsed : { arguments: json };
}

export function writeTagged(json: string, tags: Tags): Segment[] {
  const values = membersOf(json);
  const members = keysOf(values).flatMap((key) => {
    const value = values[key];
    const [middle, text] = typeof value === "string" ? [tags.string, value] : [tags.other, pythonJsonAt(values, key)];
    return [...marked(tags.key), { text: key }, ...marked(middle), { text }, ...marked(tags.end)];
  });
  return [...(members.length > 0 ? members : marked(tags.none ?? "")), ...marked(tags.last)];
}
