// Follows the Markdown of a reply just far enough to tell whether what comes next is being quoted.

/**
 * `quoted` is inside a code fence, or first in a code span or a block quote. `code` is further on in a code span, which
 * may only be a stray backtick. `sentence` is after other text on the same line.
 */
export type MarkdownPosition = "quoted" | "code" | "sentence" | "line start";

/** A fence and what follows it. Other runs of tildes underline a heading, or the error in a compiler's message. */
const FENCE_LINE = /^[\s>*+-]*(?:\d+\. +)?(`{3,}(?!.*`)|~{3,4}(?=[ \w]*$))(.*)/;
/** Models also open a fence at the end of a sentence. */
const LATE_FENCE = /(?:: *`{3,}|```[\w+#-]+)$/;

interface OpenCode {
  /** The delimiter of the fence, or of the code span, that is open. */
  fence: string;
  span: string;
  /** A fence was opened inside another of the same length, as in a quoted Markdown file, so one more end is due. */
  isNested?: boolean;
}

export class MarkdownTracker {
  private line = "";
  /** The code that was open at the start of the current line. */
  private open: OpenCode = { fence: "", span: "" };

  /** What will end the code span or block quote in which a marker was quoted. Until then, all markers are quoted. */
  private quotedUntil: "backtick" | "blank line" | undefined;

  /** Call this after a quoted marker, so that the rest of its code span or paragraph counts as quoted too. */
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

  get position(): MarkdownPosition {
    const { fence, span } = this.line.trim() ? this.openAtEnd() : this.open;
    if (fence || this.quotedUntil || (span && this.line.endsWith(span)) || /^ *(> *)+$/.test(this.line))
      return "quoted";
    return span ? "code" : this.line.trim() ? "sentence" : "line start";
  }

  /** Whether the next thing would be a word of a sentence. Models put their markup right against the text before it. */
  get isBeforeWord(): boolean {
    return this.line.trim() !== "" && /( |(^| )["'(])$/.test(this.line.slice(-2));
  }

  private openAtEnd(): OpenCode {
    const line = this.line.trimEnd();
    const { fence, isNested } = this.open;
    const [, delimiter = "", following = ""] = FENCE_LINE.exec(line) ?? [];
    if (fence) {
      const isFenceLine = delimiter.startsWith(fence);
      if (isFenceLine && /^\S/.test(following)) return { fence, span: "", isNested: true };
      const isEnd = isFenceLine || (line.endsWith(fence) && !line.endsWith(` ${fence}`));
      return { fence: isEnd ? "" : fence, span: "", isNested };
    }
    if (isNested && delimiter && !following) return { fence: "", span: "" };
    if (delimiter || !line) return { fence: delimiter, span: "", isNested };
    let { span } = this.open;
    for (const [run] of line.matchAll(/(?<!\\)`+/g)) span = span === run ? "" : span || run;
    return span.length >= 3 && LATE_FENCE.test(line)
      ? { fence: span, span: "", isNested }
      : { fence: "", span, isNested };
  }
}
