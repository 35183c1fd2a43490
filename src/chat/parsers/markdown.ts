// Follows the Markdown of a reply just far enough to tell whether what comes next is being quoted.

/**
 * `quoted` is inside a code fence, or first in a code span or a block quote. `code` is further on in a code span, which
 * may only be a stray backtick. `sentence` is after other text on the same line.
 */
export type Position = "quoted" | "code" | "sentence" | "line start";

const FENCE_START = /^[\s>*+-]*(?:\d+\. +)?(`{3,}(?!.*`)|~{3,})/;

export class MarkdownTracker {
  private line = "";
  /** The delimiters of the fence or the code span that was open at the start of the line. */
  private open = { fence: "", span: "" };

  /** What ends a code span or a block quote that began with a marker, and so is quoted throughout. */
  private quotedUntil: "backtick" | "blank line" | undefined;

  /** A marker has been quoted here. */
  keepQuoting(): void {
    const { fence, span } = this.line.trim() ? this.openAtEnd() : this.open;
    if (!fence) this.quotedUntil ??= span ? "backtick" : "blank line";
  }

  add(text: string): void {
    if (this.quotedUntil === "backtick" && text.includes("`")) this.quotedUntil = undefined;
    const [first, ...others] = text.split("\n");
    this.line += first;
    for (const line of others) {
      if (!this.line.trim()) this.quotedUntil = undefined;
      [this.open, this.line] = [this.openAtEnd(), line];
    }
  }

  /** A copy to which more text has been added. */
  after(text: string): MarkdownTracker {
    const copy = Object.assign(new MarkdownTracker(), this);
    copy.add(text);
    return copy;
  }

  get position(): Position {
    const { fence, span } = this.line.trim() ? this.openAtEnd() : this.open;
    if (fence || this.quotedUntil || (span && this.line.endsWith(span)) || /^ *(> *)+$/.test(this.line))
      return "quoted";
    return span ? "code" : this.line.trim() ? "sentence" : "line start";
  }

  /** Whether the next thing would be a word of a sentence. Models put their markup right against the text before it. */
  get isBeforeWord(): boolean {
    return this.line.trim() !== "" && /( |(^| )["'(])$/.test(this.line.slice(-2));
  }

  private openAtEnd(): MarkdownTracker["open"] {
    const line = this.line.trimEnd();
    const { fence } = this.open;
    if (fence) return { fence: line.endsWith(fence) ? "" : fence, span: "" };
    const [, opened] = FENCE_START.exec(line) ?? [];
    if (opened || !line) return { fence: opened ?? "", span: "" };
    let { span } = this.open;
    for (const [run] of line.matchAll(/(?<!\\)`+/g)) span = span === run ? "" : span || run;
    return { fence: "", span };
  }
}
