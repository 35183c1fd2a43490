// The texts that fit a rebuilt schema, as an automaton. JSON is on one line, and members come in any order.

import type { Tags } from "../calls/tagged.ts";
import { spell } from "../json.ts";
import { PYTHON } from "../schemas/bare-arguments.ts";
import { numberPattern } from "../schemas/number-patterns.ts";
import {
  ANY_CHARACTER,
  compilePattern,
  FORMATS,
  intersect,
  type PatternState,
  type Ranges,
  without,
} from "../schemas/patterns.ts";
import { alternativesOf, type Schema, violation } from "../schemas/schema.ts";
import { CONTROL_EDGE } from "../segments.ts";
import { Automaton, type Node } from "./automaton.ts";

/** As JSON; a string without quotes or escapes; or an object as a call's arguments between these tags. */
export type Style = "json" | "bare" | Tags;
/** Of a string. `line` is bare, and has no new lines. */
type Spelling = "json" | "bare" | "line";

const ESCAPES: Record<string, string> = {
  '"': '"',
  "\\": "\\",
  "/": "/",
  "\b": "b",
  "\f": "f",
  "\n": "n",
  "\r": "r",
  "\t": "t",
};
const UNESCAPED = without([[0x20, 0x10ffff]], [0x22, 0x5c]);
/** Other characters are written only where nothing else will do. In an element, a new line could end a pattern early. */
const USUAL: Record<Spelling, Ranges> = {
  json: [
    [8, 10],
    [12, 13],
    [0x20, 0x10ffff],
  ],
  bare: [
    [9, 10],
    [13, 13],
    [0x20, 0x10ffff],
  ],
  line: [
    [9, 9],
    [0x20, 0x10ffff],
  ],
};
const ANY = {};
const ANY_VALUES: Schema[] = [
  { type: "object", additionalProperties: ANY },
  { type: "array", items: ANY },
  ...["string", "number", "boolean", "null"].map((type) => ({ type })),
];

export class Grammar extends Automaton {
  private readonly ids = new Map<object, number>();
  private readonly patterns = new Map<string, PatternState>();

  constructor(private readonly root: Schema) {
    super();
  }

  start(style: Style): Node {
    const { root, end } = this;
    if (style === "json") return this.value(root, end);
    if (style === "bare") return this.string(root, style, end);
    const last = this.tag(style.last, end);
    return this.either(this.objects(root).map((each) => this.elements(each, style, last)));
  }

  private tag(text: string, next: Node): Node {
    return text
      .split(CONTROL_EDGE)
      .reduceRight((after, part, at) => (at % 2 ? this.controlToken(part, after) : this.literal(part, after)), next);
  }

  private key(kind: string, of: object, ...rest: (number | string | bigint)[]): string {
    return `${kind}${this.ids.getOrInsert(of, this.ids.size)} ${rest.join(" ")}`;
  }

  private value(schema: Schema, next: Node): Node {
    return this.lazy(this.key("v", schema, next.id), () => {
      const { $ref, anyOf, type, minimum, maximum } = schema;
      if ($ref) return [this.value(Object(this.root.$defs)[String($ref).slice("#/$defs/".length)], next)];
      if (Array.isArray(schema.enum)) return schema.enum.map((value) => this.literal(spell(value, "spaced"), next));
      if (anyOf || !type) return ((anyOf ?? ANY_VALUES) as Schema[]).map((branch) => this.value(branch, next));
      if (type === "boolean" || type === "null")
        return (type === "null" ? [type] : ["true", "false"]).map((word) => this.literal(word, next));
      if (type === "string") return [this.literal('"', this.string(schema, "json", this.literal('"', next)))];
      if (type === "array") return [this.literal("[", this.items(schema, 0, this.literal("]", next)))];
      if (type === "object") return [this.literal("{", this.members(schema, 0n, true, this.literal("}", next)))];
      return [this.matching(numberPattern(type as string, minimum as number, maximum as number), "bare", next)];
    });
  }

  private items(schema: Schema, count: number, next: Node): Node {
    const { prefixItems = [], items, minItems = 0, maxItems = Infinity } = schema as Record<string, never>;
    const same = maxItems === Infinity ? Math.min(count, Math.max(1, minItems, prefixItems.length)) : count;
    return this.lazy(this.key("i", schema, same, next.id), () => {
      const item: Schema | false = prefixItems[count] ?? items;
      const more =
        item && count < maxItems
          ? [this.literal(count > 0 ? ", " : "", this.value(item, this.items(schema, count + 1, next)))]
          : [];
      return count >= minItems ? [next, ...more] : more;
    });
  }

  /** Calls `write` for each listed member that is not among the bits of `written`, and adds `next` once none is missing. */
  private listed(
    schema: Schema,
    written: bigint,
    next: Node,
    write: (name: string, value: Schema, written: bigint) => Node,
  ): Node[] {
    const left = Object.entries<Schema>(Object(schema.properties)).flatMap(([name, value], at) =>
      (written >> BigInt(at)) & 1n ? [] : { name, value, at },
    );
    const required = new Set(schema.required as string[] | undefined);
    const members = left.map(({ name, value, at }) => write(name, value, written | (1n << BigInt(at))));
    // Models keep to the schema's order.
    for (let node: Node | undefined = members[0]; node?.byte !== undefined; node = node.next) node.isUsual = true;
    return [...(left.some(({ name }) => required.has(name)) ? [] : [next]), ...members];
  }

  private members(schema: Schema, written: bigint, isFirst: boolean, next: Node): Node {
    return this.lazy(this.key("m", schema, written, Number(isFirst), next.id), () => {
      const lead = isFirst ? "" : ", ";
      const options = this.listed(schema, written, next, (name, value, now) =>
        this.literal(`${lead}${JSON.stringify(name)}: `, this.value(value, this.members(schema, now, false, next))),
      );
      if (!schema.additionalProperties) return options;
      const rest = this.literal(
        '": ',
        this.value(schema.additionalProperties as Schema, this.members(schema, written, false, next)),
      );
      return [...options, this.literal(`${lead}"`, this.otherName(Object.keys(Object(schema.properties)), rest))];
    });
  }

  /** Any string but these. */
  private otherName(names: string[], next: Node): Node {
    const any = this.counted(ANY, 0, "json", next);
    const options = (): Node[] => {
      const groups = Map.groupBy(names.filter(Boolean), (name) => name.codePointAt(0) as number);
      const along = [...groups].flatMap(([code, group]) =>
        this.spelt(
          intersect([[code, code]], ANY_CHARACTER),
          "json",
          this.otherName(
            group.map((name) => name.slice(code > 0xffff ? 2 : 1)),
            next,
          ),
        ),
      );
      return [
        ...(names.includes("") ? [] : [next]),
        ...along,
        ...this.spelt(without(ANY_CHARACTER, [...groups.keys()]), "json", any),
      ];
    };
    return names.length === 0 ? any : { ...this.either([]), options };
  }

  private objects(schema: Schema): Schema[] {
    const [{ schema: joined }] = alternativesOf(schema, this.root);
    const all = (joined.anyOf ?? [joined]) as Schema[];
    const fixed = (value: object): Schema => ({
      properties: Object.fromEntries(Object.entries(value).map(([name, member]) => [name, { enum: [member] }])),
      required: Object.keys(value),
    });
    return all.flatMap((each): Schema[] => (Array.isArray(each.enum) ? each.enum.map(fixed) : [each]));
  }

  private elements(schema: Schema, tags: Tags, next: Node, written: bigint = 0n): Node {
    const element = (value: Schema, after: Node): Node =>
      this.lazy(this.key("p", value, after.id), () => {
        const end = this.tag(tags.end, after);
        return alternativesOf(value, this.root).flatMap(({ type, schema }) => {
          if (type === "string") return this.tag(tags.string, this.string(schema, tags, end));
          const words = Object.entries(tags.takesPython ? PYTHON : {}).flatMap(([word, json]) =>
            type === (json === "null" ? json : "boolean") && !violation(schema, JSON.parse(json))
              ? this.literal(word, end)
              : [],
          );
          return this.tag(tags.other, this.either([this.value(schema, end), ...words]));
        });
      });
    return this.lazy(this.key("e", schema, written), () => {
      const closing = written === 0n && tags.none ? this.either([next, this.literal(tags.none, next)]) : next;
      const options = this.listed(schema, written, closing, (name, value, now) =>
        this.tag(tags.key, this.literal(name, element(value, this.elements(schema, tags, next, now)))),
      );
      if (!schema.additionalProperties || schema.properties) return options;
      const rest = element(schema.additionalProperties as Schema, this.elements(schema, tags, next));
      return [...options, this.tag(tags.key, this.matching(String.raw`[\w.-]+`, "bare", rest))];
    });
  }

  private string(schema: Schema, style: Style, next: Node): Node {
    const { pattern = FORMATS[schema.format as string] } = schema;
    const [spelling, stop] = typeof style === "string" ? [style] : ["bare" as const, style.stop];
    if (Array.isArray(schema.anyOf)) return this.either(schema.anyOf.map((branch) => this.string(branch, style, next)));
    if (Array.isArray(schema.enum)) return this.either(schema.enum.map((text) => this.literal(text, next)));
    if (pattern !== undefined) return this.matching(pattern as string, stop?.[0] === "\n" ? "line" : spelling, next);
    return stop ? this.beforeEnd(schema, stop, 0, 0, next) : this.counted(schema, 0, spelling, next);
  }

  private counted(schema: Schema, count: number, style: Spelling, next: Node): Node {
    const { minLength = 0, maxLength = Infinity } = schema as Record<string, number>;
    return this.lazy(
      this.key(style, schema, maxLength === Infinity ? Math.min(count, minLength) : count, next.id),
      () => [
        ...(count >= minLength ? [next] : []),
        ...(count < maxLength ? this.spelt(ANY_CHARACTER, style, this.counted(schema, count + 1, style, next)) : []),
      ],
    );
  }

  /** Any text without `stop`, of which it ends with `matched` characters. The first character of `stop` does not come again. */
  private beforeEnd(schema: Schema, stop: string, count: number, matched: number, next: Node): Node {
    const { minLength = 0, maxLength = Infinity } = schema as Record<string, number>;
    const then = (now: number): Node => this.beforeEnd(schema, stop, count + 1, now, next);
    const more = (): Node[] => [
      this.literal(stop[0], then(1)),
      ...(matched > 0 && matched + 1 < stop.length ? [this.literal(stop[matched], then(matched + 1))] : []),
      ...this.spelt(without(ANY_CHARACTER, [stop.charCodeAt(0), stop.charCodeAt(matched)]), "bare", then(0)),
    ];
    const same = maxLength === Infinity ? Math.min(count, minLength) : count;
    return this.lazy(this.key("b", schema, same, matched, next.id), () => [
      ...(count >= minLength ? [next] : []),
      ...(count < maxLength ? more() : []),
    ]);
  }

  private matching(pattern: string, style: Spelling, next: Node): Node {
    const at = (state: PatternState): Node =>
      this.lazy(this.key(style, state, next.id), () => [
        ...(state.isFinal ? [next] : []),
        ...state.skips.map(at),
        ...state.edges.flatMap(({ chars, to }) => this.spelt(chars, style, at(to))),
      ]);
    return at(this.patterns.getOrInsertComputed(pattern, compilePattern));
  }

  /** One of these characters, as the style writes it. */
  private spelt(all: Ranges, style: Spelling, next: Node): Node[] {
    const usual = intersect(all, USUAL[style]);
    const chars = usual.length > 0 ? usual : all;
    if (style !== "json") return this.character(chars, next);
    const has = (code: number): boolean => intersect(chars, [[code, code]]).length > 0;
    const escapes = Object.entries(ESCAPES).flatMap(([raw, letter]) => (has(raw.charCodeAt(0)) ? `\\${letter}` : []));
    for (let code = 0; usual.length === 0 && code < 0x20; code++)
      if (has(code)) escapes.push(`\\u${code.toString(16).padStart(4, "0")}`);
    return [...this.character(intersect(chars, UNESCAPED), next), ...escapes.map((text) => this.literal(text, next))];
  }
}
