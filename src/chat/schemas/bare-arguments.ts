// Reads a call's arguments from formats that write values as bare text, where only the tool's schema tells their types.

import { tryParse } from "../json.ts";
import type { Tool } from "../messages.ts";
import { parametersOf } from "./enforceable.ts";
import { alternativesOf, type Schema, violation } from "./schema.ts";

/** Templates write a value that is no list or object as Python does. */
export const PYTHON: Record<string, string> = { True: "true", False: "false", None: "null" };

function asJson(text: string, schema: Schema | undefined, root: Schema): string {
  const source = Object.hasOwn(PYTHON, text.trim()) ? PYTHON[text.trim()] : text.trim();
  const [value, string] = [tryParse(source), JSON.stringify(text)];
  if (!schema || value === undefined || typeof value === "string") return string;
  const types = alternativesOf(schema, root);
  const other = types.filter(({ type }) => type !== "string");
  if (other.length === types.length) return source;
  return other.some(({ schema }) => !violation(schema, value)) ? source : string;
}

export function argumentsOf(members: [string, string][], tool: Tool["function"] | undefined): string {
  const root = tool ? parametersOf(tool, true) : {};
  const objects = alternativesOf(root, root)
    .filter(({ type }) => type === "object")
    .flatMap(({ schema }) => (schema.anyOf ?? [schema]) as Schema[]);
  const spellings = objects.flatMap((object) => {
    const shapes = Array.isArray(object.enum)
      ? object.enum.map((value) => (name: string) => ({ enum: [value[name] ?? null] }))
      : [];
    const listed = (name: string): Schema | undefined =>
      Object.hasOwn(Object(object.properties), name)
        ? Object(object.properties)[name]
        : (object.additionalProperties as Schema) || undefined;
    return (shapes.length > 0 ? shapes : [listed]).map(
      (schemaOf) =>
        `{${members.map(([name, text]) => `${JSON.stringify(name)}: ${asJson(text, schemaOf(name), root)}`).join(", ")}}`,
    );
  });
  return (spellings.length > 1 && spellings.find((text) => !violation(root, tryParse(text)))) || spellings[0];
}
