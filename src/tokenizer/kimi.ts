// How the tokenizer of Kimi K3 and Kimi-Linear splits text before merging, as Moonshot's code does.

/** The ids after the last rank, which are for added tokens. */
export const RESERVED_IDS = 256;

// JavaScript's \s is not White_Space, and the i flag would break the case classes.
const UPPER = String.raw`[[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]--\p{Script=Han}]`;
const LOWER = String.raw`[[\p{Ll}\p{Lm}\p{Lo}\p{M}]--\p{Script=Han}]`;
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const TAIL = String.raw`(?:'(?:[sS\u017F]|[tT]|[rR][eE]|[vV][eE]|[mM]|[lL][lL]|[dD]))?`;
const SPACE = String.raw`\p{White_Space}`;
const PIECES = new RegExp(
  [
    String.raw`\p{Script=Han}+`,
    `${LEAD}${UPPER}*${LOWER}+${TAIL}`,
    `${LEAD}${UPPER}+${LOWER}*${TAIL}`,
    String.raw`\p{N}{1,3}`,
    String.raw` ?[^${SPACE}\p{L}\p{N}]+[\r\n]*`,
    String.raw`${SPACE}*[\r\n]+`,
    String.raw`${SPACE}+(?!\P{White_Space})`,
    `${SPACE}+`,
  ].join("|"),
  "gv",
);

export const splitPieces = (text: string): string[] => text.match(PIECES) ?? [];

/** Code points in one part, and in one run of spaces or of other characters. */
const MAX_PART = 400_000;
const MAX_RUN = 25_000;
/** Python's str.isspace. */
const IS_SPACE = new RegExp(String.raw`[${SPACE}\x1c-\x1f]`, "v");

/** The official code cuts long input, and long runs of space or of anything else, before it splits them. */
export function* cutLongText(text: string): Generator<string> {
  let start = 0;
  if (text.length > MAX_RUN) {
    let [at, points, run, inSpace] = [0, 0, 0, false];
    for (const point of text) {
      const space = IS_SPACE.test(point);
      if (space !== inSpace) run = 0;
      if (points === MAX_PART || run === MAX_RUN) {
        yield text.slice(start, at);
        start = at;
        run = 0;
        points %= MAX_PART;
      }
      inSpace = space;
      run++;
      points++;
      at += point.length;
    }
  }
  yield text.slice(start);
}
