// Reads a call's arguments from formats that write values as bare text, where only the tool's schema tells their types.

import { objectText } from "../json.ts";
import type { Tool } from "../messages.ts";
import { compileParameters } from "./compile.ts";
import { fits, type ObjectForm, type Shape, variantsOfMember } from "./schema.ts";
import { parseValue } from "./values.ts";

/** Templates print booleans and null as Python does, so models may too. */
export const PYTHON: Record<string, string> = { True: "true", False: "false", None: "null" };

/** Where a bare `5` could be a number or a string, it is the number, and the string is written in quotes. */
export const takesQuotes = ({ forms }: Shape): boolean => forms.some(({ type }) => type !== "string");

function asJson(text: string, shape: Shape | undefined): string {
  const source = Object.hasOwn(PYTHON, text.trim()) ? PYTHON[text.trim()] : text.trim();
  const [value, string] = [parseValue(source), JSON.stringify(text)];
  if (!shape || !takesQuotes(shape) || value === undefined) return string;
  if (typeof value !== "string")
    return fits(shape, value) || shape.forms.every(({ type }) => type !== "string") ? source : string;
  // If the string did not need quotes, they are part of it, provided that the schema allows that.
  const needsQuotes = (): boolean => asJson(value, shape) !== JSON.stringify(value);
  return fits(shape, value) && (!fits(shape, text) || needsQuotes()) ? source : string;
}

/** The arguments of a call to the tool `name` as JSON text, from the bare text of each. */
export function typedArguments(name: string, members: Map<string, string>, tools: readonly Tool[]): string {
  const tool = tools.find((each) => each.function.name === name)?.function;
  const read = (form: ObjectForm | undefined): string =>
    objectText([...members].map(([key, text]) => [key, asJson(text, form && variantsOfMember(form, key)[0])]));
  if (!tool) return read(undefined);
  const shape = compileParameters(tool, true);
  const forms = shape.forms as ObjectForm[];
  const fitting = forms.length > 1 && forms.find((form) => fits(shape, parseValue(read(form)) ?? null));
  return read(fitting || forms[0]);
}
