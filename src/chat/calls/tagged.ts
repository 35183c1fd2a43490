// Calls whose arguments are not one JSON object: each stands between tags, as bare text if it is a string.

import { WasteError } from "../../util/errors.ts";
import { isObject, keysOf, tryParse } from "../json.ts";
import type { Tool } from "../messages.ts";
import { pythonJsonAt } from "../python-json.ts";
import { control, marked, type Segment } from "../segments.ts";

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
  end: "\n</parameter>\n",
  last: "</function>\n",
  stop: "\n</parameter>",
  barred: ">\n",
  takesPython: true,
};

export const PAIR_MARKERS = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"];
export const [KEY, KEY_END, VALUE, VALUE_END] = PAIR_MARKERS.map(control);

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
export const dsmlTags = (mark: string): Tags => ({
  key: `<${mark}parameter name="`,
  string: '" string="true">',
  other: '" string="false">',
  end: `</${mark}parameter>\n`,
  last: `</${mark}invoke>\n`,
  none: "\n",
  barred: '"',
});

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

/** An argument's value between tags: a string as it is, and anything else as JSON. */
export const bareText = (values: Record<string, unknown>, key: string): string =>
  typeof values[key] === "string" ? values[key] : pythonJsonAt(values, key);

export function writeTagged(json: string, tags: Tags): Segment[] {
  const values = membersOf(json);
  const members = keysOf(values).flatMap((key) => {
    const middle = typeof values[key] === "string" ? tags.string : tags.other;
    return [
      ...marked(tags.key),
      { text: key },
      ...marked(middle),
      { text: bareText(values, key) },
      ...marked(tags.end),
    ];
  });
  return [...(members.length > 0 ? members : marked(tags.none ?? "")), ...marked(tags.last)];
}
