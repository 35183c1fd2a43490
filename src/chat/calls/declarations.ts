// Writes tools as a TypeScript namespace. Kimi K2.5's tokenizer class does this in Python, and passes the text to the
// template.

import { str } from "../jinja/python/printing.ts";
import { compare, fromJsonAt } from "../jinja/python/values.ts";
import { isObject } from "../json.ts";
import type { Tool } from "../messages.ts";
import { pythonJson } from "../python-json.ts";
import type { Schema } from "../schemas/schema.ts";

const STEP = "  ";
const NOTED: Record<string, string[]> = {
  string: ["maxLength", "minLength", "pattern"],
  number: ["maximum", "minimum"],
  integer: ["maximum", "minimum"],
  array: ["maxItems", "minItems"],
};
const IN_UNION: Record<string, string> = { integer: "number", object: "{}", array: "Array<any>" };

/** A schema has something that the notation lacks. */
class NotDeclarable extends Error {}

const namesOf = (object: unknown): string[] => Object.keys(Object(object)).sort(compare);

const comment = (text: unknown, indent: string): string =>
  text
    ? String(text)
        .split("\n")
        .map((line) => (line ? `${indent}// ${line}\n` : "\n"))
        .join("")
    : "";

/** Python's `str(holder[key])`. */
const printed = (holder: object, key: string): string => str(fromJsonAt(holder, key));

function notes(schema: unknown, indent: string): string {
  if (!isObject(schema)) return "";
  const isPlain = !["$ref", "anyOf", "enum"].some((key) => key in schema) && typeof schema.type === "string";
  const keys = isPlain && Object.hasOwn(NOTED, String(schema.type)) ? NOTED[String(schema.type)] : [];
  const bounds = keys.filter((key) => key in schema).map((key) => `${key}: ${printed(schema, key)}`);
  return comment(schema.description, indent) + (bounds.length > 0 ? `${indent}// ${bounds.join(", ")}\n` : "");
}

class Declaration {
  private isRecursive = false;

  constructor(private readonly root: Schema) {}

  write({ name, description }: Tool["function"]): string {
    const { root } = this;
    const inline = this.object(root, "");
    const named = namesOf(root.$defs).map((key) => {
      const schema = Object(root.$defs)[key];
      return `${comment(Object(schema).description, "")}interface ${key} ${this.type(schema, "")}\n`;
    });
    const own = this.isRecursive
      ? `interface parameters ${this.braced(this.members(root, namesOf(root.properties), STEP), "")}\n`
      : "";
    return `${own}${named.join("")}${comment(description, "")}type ${name} = (_: ${own ? "parameters" : inline}) => any;`;
  }

  private type(schema: unknown, indent: string): string {
    if (typeof schema === "boolean") return schema ? "any" : "null";
    if (!isObject(schema)) throw new NotDeclarable();
    const { $ref, anyOf, enum: values, type, items } = schema;
    if ($ref !== undefined) return this.reference(String($ref));
    if (Array.isArray(anyOf)) return anyOf.map((branch) => this.type(branch, indent)).join(" | ");
    if (Array.isArray(values))
      return values
        .map((value, at) => (typeof value === "string" ? `"${value}"` : printed(values, `${at}`)))
        .join(" | ");
    if (Array.isArray(type))
      return type.map((each) => (Object.hasOwn(IN_UNION, each) ? IN_UNION[each] : each)).join(" | ");
    if (type === "object") return this.object(schema, indent);
    if (type === "array") {
      const [note, inner] = [notes(items, indent + STEP), indent + STEP];
      return note
        ? `Array<\n${note}${inner}${this.type(items, inner)}\n${indent}>`
        : `Array<${this.type(items || true, indent)}>`;
    }
    if (type === undefined && Object.keys(schema).length > 0) throw new NotDeclarable();
    return type === "integer" ? "number" : String(type ?? "any");
  }

  private reference(path: string): string {
    this.isRecursive ||= path === "#";
    const name = path.slice("#/$defs/".length);
    if (path !== "#" && !(path.startsWith("#/$defs/") && Object.hasOwn(Object(this.root.$defs), name)))
      throw new NotDeclarable();
    return path === "#" ? "parameters" : name;
  }

  /** The required members come first. */
  private object(schema: Schema, indent: string): string {
    const { properties, required, additionalProperties: rest } = schema;
    const isOptional = (name: string): number => Number(![required].flat().includes(name));
    const names = namesOf(properties).sort((a, b) => isOptional(a) - isOptional(b));
    const others =
      rest == null ? [] : [`${indent}${STEP}[k: string]: ${rest ? this.type(rest, indent + STEP) : "never"}`];
    return this.braced([...this.members(schema, names, indent + STEP), ...others], indent);
  }

  private members({ properties, required }: Schema, names: string[], indent: string): string[] {
    return names.map((name) => {
      const schema = Object(properties)[name];
      const value = Object(schema).default;
      const shown = ["number", "boolean"].includes(typeof value)
        ? printed(schema, "default")
        : pythonJson(value, { sortKeys: true });
      const mark = [required].flat().includes(name) ? "" : "?";
      const note = notes(schema, indent) + (value == null ? "" : `${indent}// Default: ${shown}\n`);
      return `${note}${indent}${name}${mark}: ${this.type(schema, indent)}`;
    });
  }

  private braced(members: string[], indent: string): string {
    return members.length > 0 ? `{\n${members.join(",\n")}\n${indent}}` : "{}";
  }
}

/** Undefined if a schema has no form in this notation. The template then shows the tools as JSON. */
export function declareTools(tools: readonly Tool[]): string | undefined {
  try {
    const each = tools.map((tool) => new Declaration(Object(tool.function.parameters)).write(tool.function));
    return `# Tools\n\n## functions\nnamespace functions {\n${each.join("\n")}\n}\n`;
  } catch (error) {
    if (error instanceof NotDeclarable) return undefined;
    throw error;
  }
}
