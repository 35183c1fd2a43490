// The items of a JSON Lines file. Only their places are kept, and each is read again in its turn.

import { isObject, tryParse } from "../chat/json.ts";
import { pythonJsonAt } from "../chat/python-json.ts";
import { BODY_COPIES, parseJsonBody, SMALL_BODY, valueBytes } from "../server/body.ts";
import { WasteError } from "../util/errors.ts";
import { encodingOf, MAX_SMALL_FILE, sizeOf } from "../util/files.ts";
import { checkIsText } from "../util/text-input.ts";
import { formatBytes, PAGE } from "../util/units.ts";
import {
  digestOf,
  type Item,
  type ItemMemory,
  type ItemOptions,
  type Items,
  isOpenAi,
  itemMemory,
  requestOf,
  tooLarge,
  UNREAD,
} from "./items.ts";
import { LEDGER_BYTES, Ledger } from "./ledger.ts";
import { LineFile, type Span } from "./lines.ts";

const MAX_LINES = 2 ** 22;
const SPAN_FIELDS = 3;

/** An item has its own id, or the number of its line. For each step past that, which avoids another's id, "line " goes first. */
const [OWN, NUMBER] = [0, 1];

type Line = Record<string, unknown>;

function parse(bytes: Buffer): Line {
  const line = parseJsonBody(bytes);
  if (!isObject(line)) throw new WasteError("argument", "it is not a JSON object");
  return line;
}

function ownId(line: Line): string | undefined {
  const field = line.custom_id == null ? "id" : "custom_id";
  const own = line[field];
  // A double would round a long number.
  return typeof own === "string" ? own : typeof own === "number" ? pythonJsonAt(line, field) : undefined;
}

export class LineItems implements Items {
  count = 0;
  readonly memory: number;
  readonly ledger: Ledger;
  private readonly file: LineFile;
  private readonly spans: Uint32Array;
  private readonly naming: Uint8Array;
  private options!: ItemOptions;
  private room = 0;

  constructor(private readonly path: string) {
    if (sizeOf(path) > MAX_SMALL_FILE)
      throw new WasteError("malformed", `${path} is over the limit of ${formatBytes(MAX_SMALL_FILE)}`);
    using owned = new DisposableStack();
    this.file = owned.use(new LineFile(path));
    checkIsText(this.file.bytesAt(0, PAGE), path);
    let lines = 0;
    for (const { number, from, to } of this.file.spans()) {
      lines += Number(to > from);
      if (number > MAX_LINES + 1) throw new WasteError("argument", `${path} has over ${MAX_LINES} lines: split it`);
    }
    this.ledger = new Ledger(lines);
    this.spans = new Uint32Array(SPAN_FIELDS * lines);
    this.naming = new Uint8Array(lines);
    this.memory = lines * (LEDGER_BYTES + 4 * SPAN_FIELDS + 1);
    owned.move();
  }

  scan(options: ItemOptions, room: number): void {
    [this.options, this.room] = [options, room];
    const { ledger, naming } = this;
    let [usable, malformed, first] = [0, 0, ""];
    let duplicate: WasteError | undefined;
    for (const span of this.file.spans()) {
      const { text, line, digest } = this.examine(span);
      if (text !== undefined && /^[ \t\r]*$/.test(text)) continue;
      if (this.count === naming.length) throw this.changed();
      first ||= text?.slice(0, PAGE).trim() ?? "{}";
      usable += Number(
        text === undefined
          ? this.start(span).startsWith("{")
          : line !== undefined && ["prompt", "messages", "body"].some((key) => key in line),
      );
      malformed += Number(!line && text !== undefined);
      const id = line && ownId(line);
      if (id !== undefined && !ledger.name(this.count, id))
        duplicate ??= new WasteError(
          "argument",
          `${this.path}: line ${span.number} has the id ${JSON.stringify(id)}, which an earlier line has too`,
        );
      ledger.setDigest(this.count, digest);
      naming[this.count] = id === undefined ? NUMBER : OWN;
      this.spans.set([span.number, span.from, span.to], SPAN_FIELDS * this.count++);
    }
    if (this.count > 0 && (usable === 0 || (malformed > usable && /^\[.*[^\]]$|[[{,]$/s.test(first))))
      throw this.wrongFormat(malformed);
    if (duplicate) throw duplicate;
    for (let item = 0; item < this.count; item++) {
      if (naming[item] === OWN || ledger.name(item, this.givenId(item))) continue;
      do naming[item]++;
      while (!ledger.name(item, this.givenId(item)));
    }
  }

  memoryFor(item: number): ItemMemory | undefined {
    const { from, to } = this.spanOf(item);
    if (this.ledger.digestOf(item) === UNREAD || to - from <= SMALL_BODY) return undefined;
    try {
      return itemMemory(to - from, valueBytes(this.file.read(this.spanOf(item))));
    } catch {
      return itemMemory(to - from);
    }
  }

  item(index: number): Item {
    const span = this.spanOf(index);
    const { bytes, line, digest } = this.examine(span);
    if (digest !== this.ledger.digestOf(index)) throw this.changed();
    let left = { bytes, line };
    return {
      index,
      id: (line && ownId(line)) ?? this.givenId(index),
      where: `line ${span.number}`,
      digest,
      isOpenAi: line !== undefined && isOpenAi(line),
      take: () => {
        const { bytes, line } = left;
        left = { bytes: undefined, line: undefined };
        if (!bytes) throw tooLarge(span.to - span.from);
        return requestOf(line ?? parse(bytes), this.options);
      },
    };
  }

  [Symbol.dispose](): void {
    this.file[Symbol.dispose]();
  }

  /** A line that is too large is left unread, but for an id at its start. A bad byte costs only its own line. */
  private examine(span: Span): { bytes?: Buffer; text?: string; line?: Line; digest: string } {
    const unread = (): ReturnType<LineItems["examine"]> => {
      const start = this.file.text({ ...span, to: span.from + PAGE });
      const [member] = /"(custom_)?id"\s*:\s*("[^"\\]*"|\d+(?=\s*,))/.exec(
        /^[^{[]*\{[^{[]*/.exec(start)?.[0] ?? "",
      ) ?? [""];
      return { line: Object(tryParse(`{${member}}`)), digest: UNREAD };
    };
    if (BODY_COPIES * (span.to - span.from) > this.room) return unread();
    const bytes = this.file.read(span);
    const stored = bytes.toString("latin1");
    const text = stored.slice(encodingOf(bytes).markBytes);
    const found = { bytes, text, digest: digestOf(stored.trim(), this.options) };
    try {
      if (bytes.length > SMALL_BODY && BODY_COPIES * bytes.length + valueBytes(bytes) > this.room) return unread();
      return /^\s*\{/.test(text) ? { ...found, line: parse(bytes) } : found;
    } catch {
      return found;
    }
  }

  private start(span: Span): string {
    const text = this.file.text({ ...span, to: span.from + 16 });
    return text.trim().replace(/^\[/, "list");
  }

  private spanOf(item: number): Span {
    const [number, from, to] = this.spans.subarray(SPAN_FIELDS * item, SPAN_FIELDS * (item + 1));
    return { number, from, to };
  }

  private givenId(item: number): string {
    return `${"line ".repeat(this.naming[item] - NUMBER)}${this.spanOf(item).number}`;
  }

  private changed(): WasteError {
    return new WasteError("io", `${this.path} has changed since it was first read: run the same command again`);
  }

  private wrongFormat(malformed: number): WasteError {
    const start = this.start(this.spanOf(0));
    const wanted = 'a batch is JSON Lines, with one object such as {"prompt": "..."} on each line';
    const [kind, advice] = start.startsWith("list")
      ? ["is a JSON array", `jq -c '.[]' turns it into that`]
      : !start.startsWith("{")
        ? ["is CSV or plain text", "for a table with a prompt column, mlr --icsv --ojsonl cat turns it into that"]
        : malformed > 0
          ? ["is indented or malformed JSON", "jq -c . turns indented JSON into that, and a line ends with no comma"]
          : ['has no line with a "prompt", "messages" or "body"', "rename the field that holds the text"];
    return new WasteError("argument", `${this.path} ${kind}, and ${wanted}: ${advice}`);
  }
}
