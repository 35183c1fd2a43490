// Cuts a template into tokens, and drops white space as Jinja2 does with `trim_blocks` and `lstrip_blocks`.

import { codeEscape } from "./python/printing.ts";
import { SPACE, strip } from "./python/strings.ts";
import { unsupported } from "./python/values.ts";

/** A delimiter such as `{%` is a symbol, like an operator. */
export interface TemplateToken {
  type: "data" | "symbol" | "name" | "string" | "integer" | "float" | "end";
  text: string;
  line: number;
}

const S = `[${SPACE}]`;
/** The end of a block or a comment, with the white space that it takes. */
const ending = (mark: string): string => String.raw`(?:\+${mark}\}|-${mark}\}${S}*|${mark}\}\n?)`;
const OPENING = /\{([{%#])([-+]?)/g;
const RAW = new RegExp(String.raw`${S}*raw${S}*(?:-%\}${S}*|%\})`, "uy");
const RAW_END = new RegExp(String.raw`\{%([-+]?)${S}*endraw${S}*${ending("%")}`, "gu");
const COMMENT_END = new RegExp(ending("#"), "gu");
const BLOCK_END = new RegExp(ending("%"), "uy");
const OUTPUT_END = new RegExp(String.raw`-\}\}${S}*|\}\}`, "uy");
const SPACES = new RegExp(`${S}+`, "uy");
const INSIDE_TAG: [TemplateToken["type"], RegExp][] = [
  ["float", /(?<!\.)\d+(_\d+)*((\.\d+(_\d+)*)?e[-+]?\d+(_\d+)*|\.\d+(_\d+)*)/iy],
  ["integer", /0b(_?[01])+|0o(_?[0-7])+|0x(_?[\da-f])+|[1-9](_?\d)*|0(_?0)*/iy],
  ["name", /[\p{XID_Start}_]\p{XID_Continue}*/uy],
  ["string", /'[^'\\]*(\\.[^'\\]*)*'|"[^"\\]*(\\.[^"\\]*)*"/sy],
  ["symbol", /\*\*|\/\/|[=!<>]=|[-+*/%~[\](){}<>=.:|,]/y],
];
const ESCAPES: Record<string, string> = {
  ...{ "\n": "", "\\": "\\", "'": "'", '"': '"' },
  ...{ a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" },
};

function unquoted(literal: string): string {
  const escapes = /\\(?:([0-7]{1,3})|(x\p{AHex}{2}|u\p{AHex}{4}|U\p{AHex}{8})|(.))/gsu;
  return literal.slice(1, -1).replace(escapes, (whole, octal, hex, other) => {
    if (other === undefined) {
      const character = String.fromCodePoint(octal ? Number.parseInt(octal, 8) : Number.parseInt(hex.slice(1), 16));
      if (character.isWellFormed()) return character;
    } else if (!"xuUN".includes(other))
      // Jinja2 spells other characters than ASCII's as escapes first, so a backslash before one leaves that spelling.
      return ESCAPES[other] ?? (other > "\x7f" ? codeEscape(other) : whole);
    throw unsupported(`the escape ${whole}`);
  });
}

/** The tokens of a template, and the parser's place among them. */
export class Tokens {
  private readonly all: TemplateToken[] = [];
  private readonly source: string;
  /** The lexer's place in the source, and its line. */
  private offset = 0;
  private line = 1;
  private index = 0;

  constructor(source: string) {
    this.source = source.replace(/\r\n?/g, "\n").replace(/\n$/, "");
    for (let opening = this.find(OPENING); opening; opening = this.find(OPENING)) {
      const [, kind, sign] = opening;
      this.addData(opening, sign || (kind === "{" ? "+" : ""));
      if (kind === "#") this.skip(this.find(COMMENT_END) ?? this.fail("a comment has no end", this.line));
      else if (kind === "%" && this.match(RAW)) {
        const end = this.find(RAW_END) ?? this.fail("a raw block has no end", this.line);
        this.addData(end, end[1]);
      } else this.addTag(kind === "%");
    }
    this.add("data", this.source.slice(this.offset));
    this.add("end", "the end of the template");
  }

  peek(ahead: number = 0): TemplateToken {
    return this.all[Math.min(this.index + ahead, this.all.length - 1)];
  }

  next(): TemplateToken {
    this.index++;
    return this.peek(-1);
  }

  /** Whether a token is this symbol or word. */
  is(text: string, ahead: number = 0): boolean {
    const token = this.peek(ahead);
    return token.text === text && (token.type === "symbol" || token.type === "name");
  }

  /** Takes the next token if it is one of these symbols or words. */
  take(...texts: string[]): string | undefined {
    return texts.some((text) => this.is(text)) ? this.next().text : undefined;
  }

  expect(text: string): void {
    if (!this.take(text)) this.fail(`${text} was expected before ${this.peek().text}`);
  }

  name(): string {
    return this.peek().type === "name" ? this.next().text : this.fail(`a name was expected before ${this.peek().text}`);
  }

  fail(reason: string, line: number = this.peek().line): never {
    throw new Error(`${reason} (line ${line})`);
  }

  private find(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.offset;
    return pattern.exec(this.source);
  }

  private skip({ 0: text, index }: RegExpExecArray): void {
    for (; this.offset < index + text.length; this.offset++) if (this.source[this.offset] === "\n") this.line++;
  }

  private match(pattern: RegExp): string | undefined {
    const found = this.find(pattern);
    if (found) this.skip(found);
    return found?.[0];
  }

  private add(type: TemplateToken["type"], text: string): void {
    this.all.push({ type, text, line: this.line });
  }

  /** The text before a tag. The sign `-` strips its end, `+` keeps it, and no sign strips the tag's indentation. */
  private addData(tag: RegExpExecArray, sign: string): void {
    const text = this.source.slice(this.offset, tag.index);
    const stripped = strip(text, null, false, true);
    const lineStart = text.lastIndexOf("\n") + 1;
    const startsLine = lineStart > 0 || this.offset === 0 || this.source[this.offset - 1] === "\n";
    const isIndented = sign === "" && startsLine && stripped.length <= lineStart;
    this.add("data", sign === "-" ? stripped : isIndented ? text.slice(0, lineStart) : text);
    this.skip(tag);
  }

  private addTag(isBlock: boolean): void {
    this.add("symbol", isBlock ? "{%" : "{{");
    // Inside brackets, `}}` ends two dicts and not the tag.
    for (let depth = 0; depth > 0 || !this.match(isBlock ? BLOCK_END : OUTPUT_END); ) {
      if (this.match(SPACES)) continue;
      const [type, pattern] =
        INSIDE_TAG.find(([, each]) => this.find(each)) ??
        this.fail(`${this.source[this.offset] ?? "the end of the template"} is unexpected`, this.line);
      const text = this.match(pattern) as string;
      if (type === "symbol") depth += Number("([{".includes(text)) - Number(")]}".includes(text));
      this.add(type, type === "string" ? unquoted(text) : text);
    }
    this.add("symbol", isBlock ? "%}" : "}}");
  }
}
