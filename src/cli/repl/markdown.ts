// Draws a streamed reply as Markdown. The current block is drawn again whenever it grows. Finished blocks are not.

import { sum } from "../../util/units.ts";
import { printable } from "../output.ts";
import { type Screen, type TerminalSize, wrappedHeight } from "./terminal.ts";
import { fenceAfter } from "./word-wrap.ts";

/** A control character put inside `&#27;` during rendering, so that the entity is not decoded to an escape. */
const ENTITY_BREAK = "\x01";
/** Signs that models mean literally, as in `x**2 + y**2`, `\(x\)` and `__init__`, and the `!` of an image link. */
const LITERALS = /(?<=[A-Za-z\d)\]])\*+(?=[A-Za-z\d(])|\\(?=[\\()[\]{},;!.])\\?|\b__[a-z]\w*__\b|!(?=\[)/g;
/** While the renderer runs, each of these signs is replaced by its placeholder, a Unicode noncharacter. */
const SIGNS = "*\\_|!\t";
const PLACEHOLDERS = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5";
const translate = (text: string, from: string, to: string): string =>
  [...text].map((character) => to[from.indexOf(character)] ?? character).join("");
/** The first row of a code block as it is drawn, after the margin of a list or a quotation. */
const CODE_BOX_TOP = /^([\s│|]*)(?:┌─|\+-)(?: .*)?$/;

/** For each line, whether it lies in a code block or is its fence. */
function inCode(lines: string[]): boolean[] {
  let fence: string | undefined;
  return lines.map((line) => {
    const before = fence;
    fence = fenceAfter(line, fence);
    return (before ?? fence) !== undefined;
  });
}

/** Wraps rendered lines that are too wide. Code loses its border and is not wrapped, so that it copies as written. */
function fitToWidth(lines: string[], columns: number, maxCodeWidth: number): string[] {
  let margin: string | undefined;
  return lines.flatMap((line) => {
    const plain = Bun.stripANSI(line);
    if (margin !== undefined && plain.startsWith(margin) && /^[│|] /.test(plain.slice(margin.length))) {
      const code = line.replace(/[│|] /, "");
      if (Bun.stringWidth(code) <= maxCodeWidth) return code;
      return Bun.wrapAnsi(code, maxCodeWidth, { hard: true, wordWrap: false, trim: false }).split("\n");
    }
    margin = CODE_BOX_TOP.exec(plain)?.[1];
    const spaced = line.replaceAll("\t", "    ");
    if (Bun.stringWidth(spaced) <= columns) return spaced;
    return Bun.wrapAnsi(spaced, columns, { hard: true }).split("\n");
  });
}

/** Renders one block as rows. Unlike standard Markdown, it keeps single line breaks and link definitions. */
export function renderBlock(text: string, columns: number, colors: boolean, maxCodeWidth: number = Infinity): string[] {
  const lines = printable(text).replaceAll("&#", `&${ENTITY_BREAK}#`).split("\n");
  const code = inCode(lines);
  const hideLiterals = (line: string): string =>
    line
      .replace(/`[^`]*`/g, (span) => span.replaceAll("|", translate("|", SIGNS, PLACEHOLDERS)))
      .replace(LITERALS, (found) => translate(found, SIGNS, PLACEHOLDERS))
      .replace(/^(\s*)(\[[^\]]*\]:)/, "$1\\$2");
  const prose = (line: string): string => (line.trim() ? `${hideLiterals(line)}  ` : line);
  // Markdown would turn the tabs of code into spaces. Under an indented fence they may be a list's margin.
  const keepsTabs = (at: number): boolean => /^\S/.test(lines[code.lastIndexOf(false, at) + 1]);
  const verbatim = (line: string, at: number): string =>
    line.includes("\t") && keepsTabs(at) ? line.replace(/\t(?![\t ]*$)/g, translate("\t", SIGNS, PLACEHOLDERS)) : line;
  const source = lines.map((line, at) => (code[at] ? verbatim(line, at) : prose(line))).join("\n");
  const drawn = Bun.markdown
    .ansi(source, { columns, colors })
    .replace(/[\ufdd0-\ufdd5]/g, (found) => translate(found, PLACEHOLDERS, SIGNS))
    .replaceAll(ENTITY_BREAK, "");
  const rows = fitToWidth(drawn.split("\n"), columns, maxCodeWidth);
  const isBlank = (row: string): boolean => Bun.stripANSI(row).trim() === "";
  return rows.slice(
    Math.max(
      0,
      rows.findIndex((row) => !isBlank(row)),
    ),
    rows.findLastIndex((row) => !isBlank(row)) + 1,
  );
}

/** The offset of the second block, or 0. A block starts at an unindented line after a blank line, outside code. */
function secondBlockStart(text: string): number {
  const lines = text.split("\n");
  const code = inCode(lines);
  const at = lines.findIndex(
    (line, index) => index > 1 && /^\S/.test(line) && lines[index - 1].trim() === "" && !code[index - 1],
  );
  return at < 0 ? 0 : lines.slice(0, at).join("\n").length + 1;
}

/** The offset of the first line after `from` that renders the same without the lines before it, or 0. */
function independentLineStart(text: string, from: number): number {
  const lines = text.split("\n");
  const code = inCode(lines);
  let at = 0;
  for (const [index, line] of lines.entries()) {
    const follows = index > 0 && !code[index - 1] && !lines[index - 1].includes("|");
    if (at >= from && follows && /^[^\s|=]/.test(line)) return at;
    at += line.length + 1;
  }
  return 0;
}

export class MarkdownView {
  private text = "";
  /** The rows of the current block, each with its height on the screen. The cursor is on the line after them. */
  private drawn: { row: string; height: number }[] = [];
  /** The number of those rows that have scrolled off the screen, and so cannot be drawn again. */
  private scrolledOff = 0;
  private layoutSize: TerminalSize = { columns: 0, rows: 0 };
  /** The terminal's width at the last drawing. */
  private columns = 0;

  constructor(
    private readonly screen: Screen,
    private readonly colors: boolean,
  ) {}

  push(more: string): void {
    const oldLength = this.text.length;
    this.text += more;
    for (let start = secondBlockStart(this.text); start > 0; start = secondBlockStart(this.text))
      this.endBlock(start, "\n");
    // A block that has partly scrolled off cannot change its width, so after a resize it is ended early.
    const start =
      this.scrolledOff > 0 && this.layoutSize.columns !== this.columns ? independentLineStart(this.text, oldLength) : 0;
    if (start > 0) this.endBlock(start, "");
    this.draw(this.text);
  }

  private endBlock(end: number, gap: string): void {
    this.draw(this.text.slice(0, end));
    if (this.drawn.length > 0) this.screen.write(gap);
    [this.text, this.drawn, this.scrolledOff] = [this.text.slice(end), [], 0];
  }

  private draw(text: string): void {
    const { screen, drawn } = this;
    const { columns, rows: height } = screen.size();
    if (columns !== this.columns && screen.rewraps)
      for (const each of drawn) each.height = wrappedHeight(each.row, columns);
    this.columns = columns;
    const heightFrom = (from: number): number => sum(drawn.slice(from).map((each) => each.height));
    while (this.scrolledOff < drawn.length - 1 && heightFrom(this.scrolledOff) >= height) this.scrolledOff++;
    if (this.scrolledOff === 0) this.layoutSize = { columns, rows: height };
    // A line of code that is still growing has to stay on the screen.
    const maxCodeWidth = this.layoutSize.columns * (this.layoutSize.rows >> 1);
    const rows = renderBlock(text, this.layoutSize.columns - 1, this.colors, maxCodeWidth);
    let unchanged = this.scrolledOff;
    while (unchanged < drawn.length && drawn[unchanged].row === rows[unchanged]) unchanged++;
    const rowsToErase = heightFrom(unchanged);
    const changed = rows.slice(unchanged);
    if (rowsToErase === 0 && changed.length === 0) return;
    // Erase from the second column, because tmux copies the screen to its scrollback on an erase from the corner.
    const erase = rowsToErase > 0 ? `\x1b[${rowsToErase}A\r \x1b[J\r\x1b[K` : "";
    screen.write(erase + changed.map((row) => `${row}${this.colors ? "\x1b[0m" : ""}\n`).join(""));
    this.drawn = [
      ...drawn.slice(0, unchanged),
      ...changed.map((row) => ({ row, height: wrappedHeight(row, columns) })),
    ];
  }
}
