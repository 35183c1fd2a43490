// Draws Markdown on a terminal as it is written. The block in hand is drawn again whenever it changes, and finished
// blocks are left alone.

import { printable } from "../output.ts";

/** Keeps `&#27;` from becoming an escape. `printable` has taken every control character out of the text by then. */
const ENTITY_BREAK = "\x01";
/** Markdown would eat the signs of `x**2 + y**2`, `\(x\)` and `__init__`, and the address of an image. */
const LITERALS = /(?<=[A-Za-z\d)\]])\*+(?=[A-Za-z\d(])|\\(?=[\\()[\]{},;!.])\\?|\b__[a-z]\w*__\b|!(?=\[)/g;
/** They are hidden from it as characters that Unicode keeps for a program's inner use. */
const [SIGNS, STAND_INS] = ["*\\_|!", "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"];
const swap = (text: string, from: string, to: string): string =>
  [...text].map((character) => to[from.indexOf(character)] ?? character).join("");
const FENCE = /^\s*(`{3,}|~{3,})/;

/** For each line, whether it lies in a code block or is its fence. */
function inCode(lines: string[]): boolean[] {
  let fence: string | undefined;
  return lines.map((line) => {
    const [found, before] = [FENCE.exec(line)?.[1], fence];
    if (!fence) fence = found;
    else if (found?.startsWith(fence) && line.trim() === found) fence = undefined;
    return (before ?? fence) !== undefined;
  });
}

/** The rows of a block. Models mean their line breaks, and nothing that they write may vanish. */
export function renderBlock(text: string, columns: number, colors: boolean): string[] {
  const lines = printable(text).replaceAll("&#", `&${ENTITY_BREAK}#`).split("\n");
  const code = inCode(lines);
  const guarded = (line: string): string =>
    line
      .replace(/`[^`]*`/g, (span) => span.replaceAll("|", swap("|", SIGNS, STAND_INS)))
      .replace(LITERALS, (found) => swap(found, SIGNS, STAND_INS))
      .replace(/^(\s*)(\[[^\]]*\]:)/, "$1\\$2");
  const prose = (line: string): string => (line.trim() ? `${guarded(line)}  ` : line);
  const source = lines.map((line, at) => (code[at] ? line : prose(line))).join("\n");
  const drawn = Bun.markdown
    .ansi(source, { columns, colors })
    .replace(/[\ufdd0-\ufdd4]/g, (found) => swap(found, STAND_INS, SIGNS))
    .replaceAll(ENTITY_BREAK, "")
    .replaceAll("\t", "    ");
  const rows = Bun.wrapAnsi(drawn, columns, { hard: true, trim: false }).split("\n");
  const isBlank = (row: string): boolean => Bun.stripANSI(row).trim() === "";
  return rows.slice(
    Math.max(
      0,
      rows.findIndex((row) => !isBlank(row)),
    ),
    rows.findLastIndex((row) => !isBlank(row)) + 1,
  );
}

/** Where the second block starts: after a blank line outside code, at a line that is not indented. */
function secondBlock(text: string): number {
  const lines = text.split("\n");
  const code = inCode(lines);
  const at = lines.findIndex(
    (line, index) => index > 1 && /^\S/.test(line) && lines[index - 1].trim() === "" && !code[index - 1],
  );
  return at < 0 ? 0 : lines.slice(0, at).join("\n").length + 1;
}

export interface Screen {
  write(text: string): void;
  size(): { columns: number; rows: number };
  colors: boolean;
}

export class MarkdownView {
  private text = "";
  /** The rows of the block in hand. The cursor is on the line after them. */
  private drawn: string[] = [];
  private columns: number | undefined;

  constructor(private readonly screen: Screen) {}

  push(more: string): void {
    this.text += more;
    for (let start = secondBlock(this.text); start > 0; start = secondBlock(this.text)) {
      this.draw(this.text.slice(0, start));
      if (this.drawn.length > 0) this.screen.write("\n");
      this.text = this.text.slice(start);
      this.drawn = [];
    }
    this.draw(this.text);
  }

  private draw(text: string): void {
    const { screen, drawn } = this;
    const { columns, rows: height } = screen.size();
    // Rows that have left the screen cannot be drawn again, so a tall block keeps the width that it had.
    const heightOf = (from: number): number =>
      drawn.slice(from).reduce((sum, row) => sum + Math.max(1, Math.ceil(Bun.stringWidth(row) / columns)), 0);
    if (heightOf(0) < height || this.columns === undefined) this.columns = columns - 1;
    const rows = renderBlock(text, this.columns, screen.colors);
    let same = 0;
    while (same < drawn.length && drawn[same] === rows[same]) same++;
    same = Math.max(same, drawn.length - height);
    while (heightOf(same) >= height) same++;
    const up = heightOf(same);
    if (up === 0 && rows.length <= same) return;
    const fresh = rows.slice(same).map((row) => `${row}${screen.colors ? "\x1b[0m" : ""}\n`);
    screen.write(`${up > 0 ? `\x1b[${up}A\r\x1b[J` : ""}${fresh.join("")}`);
    this.drawn = [...drawn.slice(0, same), ...rows.slice(same)];
  }
}
