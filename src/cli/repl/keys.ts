// Turns what a terminal sends into keys for readline, which knows only one line. A paste never submits: its newlines and
// tabs become visible signs, and a long one becomes a short label. `expand` undoes both.

import { printable } from "../output.ts";

const [PASTE_START, PASTE_END] = ["\x1b[200~", "\x1b[201~"];
const ALT_ENTER = "\x1b\r";
const SIGNS: Record<string, string> = { "\n": "␤", "\t": "␉" };
/** Follows a sign that was really in the text. */
const LITERAL = "\u2060";
const LONGEST_SHOWN = 600;

export class Keys {
  private held = "";
  private paste: string | undefined;
  private readonly pastes = new Map<string, string>();

  /** The same text as one line that is safe to show. */
  fold(text: string): string {
    if (text.length <= LONGEST_SHOWN && printable(text) === text)
      return text.replace(/[\n\t␤␉]/g, (found) => SIGNS[found] ?? found + LITERAL);
    const label = `[paste ${this.pastes.size + 1}: ${text.split("\n").length} lines, ${text.length} characters]`;
    this.pastes.set(label, text);
    return label;
  }

  expand(line: string): string {
    return line.replace(/([␤␉])(\u2060?)|\[paste \d+: \d+ lines, \d+ characters\]/g, (whole, sign, literal) =>
      sign ? (literal ? sign : sign === "␤" ? "\n" : "\t") : (this.pastes.get(whole) ?? whole),
    );
  }

  /** A marker may be split between two chunks. */
  push(chunk: string): string {
    let text = this.held + chunk;
    let keys = "";
    for (;;) {
      const marker = this.paste === undefined ? PASTE_START : PASTE_END;
      const found = text.indexOf(marker);
      const cut = text.lastIndexOf("\x1b");
      const end = found >= 0 ? found : cut >= 0 && marker.startsWith(text.slice(cut)) ? cut : text.length;
      if (this.paste === undefined)
        keys += text
          .slice(0, end)
          .replace(/[␤␉]/g, `$&${LITERAL}`)
          .replaceAll(ALT_ENTER, SIGNS["\n"])
          .replaceAll("\r\n", "\r");
      else this.paste += text.slice(0, end);
      this.held = text.slice(end);
      if (found < 0) return keys;
      if (this.paste !== undefined) keys += this.fold(this.paste.replace(/\r\n?/g, "\n"));
      this.paste = this.paste === undefined ? "" : undefined;
      text = text.slice(found + marker.length);
    }
  }
}
