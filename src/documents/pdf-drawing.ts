// Finds where a PDF's page draws each glyph and each level line. PDF.js's text has neither, so they come from its operators.

import type { PDFPageProxy } from "pdfjs-dist";

/** In points from the top left corner of the page as it is shown. A glyph's `y` is its baseline. */
export type Span = Record<"left" | "right" | "y", number>;
/** `layer` counts the boxes that were filled before, any of which may hide what lies in a lower layer. */
type Painted = Span & { layer: number; isWhite: boolean };
export type Rule = Painted & { thickness: number };
export type Glyph = Painted & { text: string; size: number };
export type Drawing = { glyphs: Glyph[]; rules: Rule[] };
type Shown = number | { unicode: string; width: number; isSpace: boolean };
type Operators = Awaited<ReturnType<PDFPageProxy["getOperatorList"]>>;

const GLYPH_UNIT = 0.001;
const IDENTITY = [1, 0, 0, 1, 0, 0];
const WHITE = "#ffffff";
/** A filled shape that is higher than this, in points, can hide a line. */
const MIN_BOX_HEIGHT = 2.5;
/** An operator takes about 2 KiB, and a map can have millions. */
const MAX_OPERATORS = 100_000;
/** PDF.js's commands in a path. The first two are followed by a point. */
const [MOVE, LINE, CLOSE] = [0, 1, 4];

/** Undefined for a page with too many. PDF.js has no such limit, so they are dropped as it receives them. */
async function operatorsOf(page: PDFPageProxy): Promise<Operators | undefined> {
  const receiver = page as unknown as { _renderPageChunk(chunk: { length: number }, state: unknown): void };
  const receive = receiver._renderPageChunk.bind(page);
  let count = 0;
  receiver._renderPageChunk = (chunk, state) => {
    count += chunk.length;
    receive(count > MAX_OPERATORS ? { ...chunk, length: 0 } : chunk, state);
  };
  const operators = await page.getOperatorList().catch(() => undefined);
  return count > MAX_OPERATORS ? undefined : operators;
}

/** The bounds of each part of a path. It has none if it has curves, since it is then a picture or the outlines of letters. */
function partsOf(path: Float32Array): number[][] {
  const parts: number[][] = [];
  for (let at = 0; at < path.length; at += path[at] === CLOSE ? 1 : 3) {
    const [command, x, y] = path.subarray(at, at + 3);
    if (command === MOVE || parts.length === 0) parts.push([x, y, x, y]);
    else if (command === LINE) {
      const [x1, y1, x2, y2] = parts[parts.length - 1];
      parts[parts.length - 1] = [Math.min(x1, x), Math.min(y1, y), Math.max(x2, x), Math.max(y2, y)];
    } else if (command !== CLOSE) return [];
  }
  return parts;
}

/** Undefined if the page's graphics are damaged or too many. What its annotations show is included. */
export async function drawingOf(page: PDFPageProxy): Promise<Drawing | undefined> {
  const { OPS, Util } = await import("pdfjs-dist/legacy/build/pdf.mjs");
  const operators = await operatorsOf(page);
  const glyphs: Glyph[] = [];
  const rules: Rule[] = [];
  const { transform, width, height } = page.getViewport({ scale: 1 });
  const initial = {
    ...{ transform, clip: [0, 0, width, height] as number[] | null, lineWidth: 1 },
    ...{ fill: "", stroke: "", fillAlpha: 1, strokeAlpha: 1 },
    ...{ size: 0, unit: GLYPH_UNIT, charSpacing: 0, wordSpacing: 0, stretch: 1, leading: 0, rise: 0 },
  };
  let [state, layer, isClipping] = [initial, 0, false];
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
    const isWhite = state.fill === WHITE;
    // A Type 3 font has a scale of its own, so its size says nothing.
    const shownSize = unit === GLYPH_UNIT ? Math.abs(d * size) : Infinity;
    for (const glyph of shown) {
      if (typeof glyph === "number") {
        advance -= (glyph / 1000) * size * stretch;
        continue;
      }
      const [left, width] = [a * advance + c * rise + e, glyph.width * unit * size * stretch];
      if (Math.abs(b) < a / 100)
        glyphs.push({
          text: glyph.unicode,
          size: shownSize,
          left,
          right: left + a * width,
          y: d * rise + f,
          layer,
          isWhite,
        });
      advance += width + (charSpacing + (glyph.isSpace ? wordSpacing : 0)) * stretch;
    }
  }

  function onPage(box: ArrayLike<number>): number[] {
    const shown = [Infinity, Infinity, -Infinity, -Infinity];
    Util.axialAlignedBoundingBox(box, state.transform, shown);
    return shown;
  }

  function paint(operator: number, [path]: (Float32Array | null)[], bounds: Float32Array | null): void {
    const whole = onPage(bounds ?? [0, 0, 0, 0]);
    const isStroke = operator === OPS.stroke || operator === OPS.closeStroke;
    const isVisible = operator !== OPS.endPath && (isStroke ? state.strokeAlpha : state.fillAlpha) > 0;
    if (isVisible && !isStroke && whole[3] - whole[1] > MIN_BOX_HEIGHT) layer++;
    const pen = isStroke ? state.lineWidth * Math.hypot(state.transform[2], state.transform[3]) : 0;
    const isWhite = (isStroke ? state.stroke : state.fill) === WHITE;
    for (const part of path && isVisible ? partsOf(path) : []) {
      const [left, top, right, bottom] = (state.clip && Util.intersect(onPage(part), state.clip)) ?? [0, 0, 0, 0];
      if (right - left > (bottom - top) / 2)
        rules.push({ left, right, y: (top + bottom) / 2, thickness: bottom - top + pen, layer, isWhite });
    }
    if (isClipping) set({ clip: state.clip && Util.intersect(state.clip, whole) });
    isClipping = false;
  }

  const handlers: Record<number, (...operands: never[]) => unknown> = {
    [OPS.save]: save,
    [OPS.restore]: restore,
    [OPS.transform]: (...matrix: number[]) => apply(matrix),
    [OPS.paintFormXObjectBegin]: (matrix: number[] | null) => [save(), apply(matrix ?? IDENTITY)],
    [OPS.paintFormXObjectEnd]: restore,
    [OPS.beginAnnotation]: (_id: string, _rect: number[], place: number[], matrix: number[]) => [
      set(initial),
      apply(place),
      apply(matrix),
    ],
    [OPS.clip]: () => (isClipping = true),
    [OPS.eoClip]: () => (isClipping = true),
    [OPS.setLineWidth]: (lineWidth: number) => set({ lineWidth }),
    [OPS.setFillRGBColor]: (fill: string) => set({ fill }),
    [OPS.setStrokeRGBColor]: (stroke: string) => set({ stroke }),
    [OPS.setGState]: (entries: [string, number][]) => {
      const { LW = state.lineWidth, ca = state.fillAlpha, CA = state.strokeAlpha } = Object.fromEntries(entries);
      set({ lineWidth: LW, fillAlpha: ca, strokeAlpha: CA });
    },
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
  for (const [i, operator] of operators?.fnArray.entries() ?? [])
    handlers[operator]?.(...((operators?.argsArray[i] ?? []) as never[]));
  page.cleanup();
  return operators && { glyphs, rules };
}
