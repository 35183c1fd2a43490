// Measures the terminal, and the space that text takes on it.

export interface TerminalSize {
  columns: number;
  rows: number;
}

export interface Screen {
  write(text: string): void;
  size(): TerminalSize;
  /** Whether the terminal rewraps rows that no longer fit when its window narrows. Otherwise it truncates them. */
  rewraps: boolean;
}

export function terminalSize(stream: NodeJS.WriteStream): TerminalSize {
  // The stream learns of a resize from SIGWINCH, which may be handled only after the next key or token.
  (stream as { _refreshSize?(): void })._refreshSize?.();
  return { columns: Math.max(10, stream.columns || 80), rows: Math.max(3, stream.rows || 24) };
}

export function screenOf(stream: NodeJS.WriteStream, write: (text: string) => void): Screen {
  const { TERM, XTERM_VERSION } = process.env;
  const truncates = TERM === "linux" || (XTERM_VERSION !== undefined && TERM?.startsWith("xterm"));
  return { write, size: () => terminalSize(stream), rewraps: !truncates };
}

let segmenter: Intl.Segmenter | undefined;

/** Splits text into the characters that a reader sees: a letter with its accents, or an emoji with its modifiers. */
export function graphemes(text: string): Intl.Segments {
  segmenter ??= new Intl.Segmenter();
  return segmenter.segment(text);
}

export const nextTabStop = (column: number): number => column + 8 - (column % 8);

/** The rows that a line takes when the terminal wraps it. A wide character is never split, and a tab never wraps. */
export function wrappedHeight(line: string, columns: number): number {
  if (!line.includes("\t") && Bun.stringWidth(line) <= columns) return 1;
  let [height, column] = [1, 0];
  for (const { segment } of graphemes(Bun.stripANSI(line))) {
    const width = Bun.stringWidth(segment);
    if (segment === "\t") column = Math.max(column, Math.min(nextTabStop(column), columns - 1));
    else if (column + width > columns) [height, column] = [height + 1, width];
    else column += width;
  }
  return height;
}
