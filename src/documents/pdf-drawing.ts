// Finds where a PDF's page draws each glyph and each level line. PDF.js's text has neither, so they come from its operators.

import type { PDFPageProxy } from "pdfjs-dist";

/** Both are in points from the top left corner of the page as it is shown. A glyph's `y` is its baseline. */
export type Rule = Record<"left" | "right" | "y", number>;
export type Glyph = Rule & { text: string; size: number };
type Shown = number | { unicode: string; width: number; isSpace: boolean };

const GLYPH_UNIT = 0.001;
const IDENTITY = [1, 0, 0, 1, 0, 0];
/** A filled shape that is thicker than this, in points, is a box and no line. */
const MAX_RULE_THICKNESS = 2.5;
/** PDF.js's commands in a path. The first two are followed by a point. */
const [MOVE, LINE, CLOSE] = [0, 1, 4];

export async function drawingOf(page: PDFPageProxy): Promise<{ glyphs: Glyph[]; rules: Rule[] }> {
  const { AnnotationMode, OPS, Util } = await import("pdfjs-dist/legacy/build/pdf.mjs");
  const { fnArray, argsArray } = await page.getOperatorList({ annotationMode: AnnotationMode.DISABLE });
  const glyphs: Glyph[] = [];
  const rules: Rule[] = [];
  const { transform } = page.getViewport({ scale: 1 });
  let state = { transform, size: 0, unit: GLYPH_UNIT, charSpacing: 0, wordSpacing: 0, stretch: 1, leading: 0, rise: 0 };
  const saved: (typeof state)[] = [];
  let [line, advance] = [IDENTITY, 0];

  const set = (changes: Partial<typeof state>): unknown => (state = { ...state, ...changes });
  const save = (): unknown => saved.push(state);
  const restore = (): unknown => set(saved.pop() ?? {});
  const apply = (matrix: number[]): unknown => set({ transform: Util.transform(state.transform, matrix) });
  const startLine = (matrix: number[]): unknown => ([line, advance] = [matrix, 0]);
  const moveLine = (x: number, y: number): unknown => startLine(Util.transform(line, [1, 0, 0, 1, x, y]));

  function show(shown: Shown[]): void {
    const [a, b, c, d, e, f] = Util.transform(state.transform, line);
    const { size, unit, charSpacing, wordSpacing, stretch, rise } = state;
    // A Type 3 font has a scale of its own, so its size says nothing.
    const shownSize = unit === GLYPH_UNIT ? Math.abs(d * size) : Infinity;
    for (const glyph of shown) {
      if (typeof glyph === "number") {
        advance -= (glyph / 1000) * size * stretch;
        continue;
      }
      const [left, width] = [a * advance + c * rise + e, glyph.width * unit * size * stretch];
      if (Math.abs(b) < a / 100)
        glyphs.push({ text: glyph.unicode, size: shownSize, left, right: left + a * width, y: d * rise + f });
      advance += width + (charSpacing + (glyph.isSpace ? wordSpacing : 0)) * stretch;
    }
  }

  function paint(operator: number, [path]: (Float32Array | null)[]): void {
    if (!path || operator === OPS.endPath) return;
    const [a, b, c, d, e, f] = state.transform;
    let [left, right, top, bottom] = [Infinity, -Infinity, Infinity, -Infinity];
    const found: Rule[] = [];
    const endSubpath = (): void => {
      if (bottom - top <= MAX_RULE_THICKNESS && right - left > bottom - top && right > left)
        found.push({ left, right, y: (top + bottom) / 2 });
      [left, right, top, bottom] = [Infinity, -Infinity, Infinity, -Infinity];
    };
    for (let at = 0; at < path.length; at += path[at] === CLOSE ? 1 : 3) {
      if (path[at] === CLOSE) continue;
      if (path[at] === MOVE) endSubpath();
      // A path with curves is a picture, or the outlines of letters.
      else if (path[at] !== LINE) return;
      const [x, y] = [a * path[at + 1] + c * path[at + 2] + e, b * path[at + 1] + d * path[at + 2] + f];
      [left, right, top, bottom] = [Math.min(left, x), Math.max(right, x), Math.min(top, y), Math.max(bottom, y)];
    }
    endSubpath();
    for (const rule of found) rules.push(rule);
  }

  const handlers: Record<number, (...operands: never[]) => unknown> = {
    [OPS.save]: save,
    [OPS.restore]: restore,
    [OPS.transform]: (...matrix: number[]) => apply(matrix),
    [OPS.paintFormXObjectBegin]: (matrix: number[] | null) => [save(), apply(matrix ?? IDENTITY)],
    [OPS.paintFormXObjectEnd]: restore,
    [OPS.beginText]: () => startLine(IDENTITY),
    [OPS.setTextMatrix]: startLine,
    [OPS.moveText]: moveLine,
    [OPS.setLeadingMoveText]: (x: number, y: number) => [set({ leading: -y }), moveLine(x, y)],
    [OPS.nextLine]: () => moveLine(0, -state.leading),
    [OPS.setLeading]: (leading: number) => set({ leading }),
    [OPS.setCharSpacing]: (charSpacing: number) => set({ charSpacing }),
    [OPS.setWordSpacing]: (wordSpacing: number) => set({ wordSpacing }),
    [OPS.setHScale]: (percent: number) => set({ stretch: percent / 100 }),
    [OPS.setTextRise]: (rise: number) => set({ rise }),
    [OPS.setFont]: (name: string, size: number) =>
      set({ size, unit: (page.commonObjs.has(name) && page.commonObjs.get(name).fontMatrix?.[0]) || GLYPH_UNIT }),
    [OPS.showText]: show,
    [OPS.constructPath]: paint,
  };
  for (const [i, operator] of fnArray.entries()) handlers[operator]?.(...((argsArray[i] ?? []) as never[]));
  page.cleanup();
  return { glyphs, rules };
}
