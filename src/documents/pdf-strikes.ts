// Marks a PDF's struck-out text. A PDF has no such style: it draws a line over the glyphs, or has an annotation that does.

import type { OfficeContentNode as Node } from "officeparser";
import { range } from "../util/units.ts";
import type { Drawing, Glyph, Rule, Span } from "./pdf-drawing.ts";
import { runsOf } from "./pdf-tables.ts";

/** How far above the baseline a line strikes text out, as shares of the text's height. */
const [LOWEST, HIGHEST] = [0.12, 0.55];
/** Shares of the same: a thicker line is a highlight, and a wider gap can hold a character. */
const [MAX_THICKNESS, MAX_GAP] = [0.3, 0.24];
const MAX_TEXT_HEIGHT = 200;

const crosses = ({ left, right }: Span, glyph: Span): boolean =>
  left <= (glyph.left + glyph.right) / 2 && (glyph.left + glyph.right) / 2 <= right;
const lettersOf = (text: string): string => text.normalize("NFKC").replace(/\s/g, "");

/** Gives a function that lists, from the left, what lies between two heights. */
function byHeight<T extends Span>(items: T[]): (from: number, to: number) => T[] {
  const rows = Map.groupBy(items, ({ y }) => Math.floor(y));
  return (from, to) =>
    range(Math.ceil(to - from) + 1)
      .flatMap((i) => rows.get(Math.floor(from) + i) ?? [])
      .filter(({ y }) => from <= y && y <= to)
      .sort((a, b) => a.left - b.left);
}

/** Some programs draw a line in pieces, one for each word, space or dash. */
function joined(rules: Rule[], height: number): Rule[] {
  const lines: Rule[] = [];
  for (const rule of rules.filter(({ thickness }) => thickness <= MAX_THICKNESS * height)) {
    const last = lines.at(-1);
    if (last && rule.left < last.right + MAX_GAP * height) last.right = Math.max(last.right, rule.right);
    else lines.push({ ...rule });
  }
  return lines;
}

/** Cuts a run of text where its glyphs begin or cease to be struck out. Undefined if they do not spell its text. */
function split(node: Node, glyphs: Glyph[], isStruck: (glyph: Glyph) => boolean): Node[] | undefined {
  const runs = runsOf(glyphs, (a, b) => isStruck(a) === isStruck(b));
  let rest = node.text ?? "";
  const pieces: Node[] = [];
  for (const run of runs) {
    let length = rest.length;
    if (run !== runs.at(-1)) {
      const letters = lettersOf(run.map(({ text }) => text).join(""));
      for (length = 0; length < rest.length && lettersOf(rest.slice(0, length)) !== letters; ) length++;
      if (length === rest.length) return undefined;
    }
    const [x, right] = [run[0].left, run[run.length - 1].right];
    pieces.push({
      ...node,
      text: rest.slice(0, length),
      formatting: { ...node.formatting, strikethrough: isStruck(run[0]) },
      bounds: node.bounds && { ...node.bounds, x, width: right - x },
      ...(run === runs.at(-1) ? {} : { notes: undefined }),
    });
    rest = rest.slice(length);
  }
  return pieces;
}

/** Marks the text in `page`. Gives false if a line runs through some of it that was not marked. */
export function markStrikes(page: Node, { glyphs, rules }: Drawing): boolean {
  const [glyphsBetween, rulesBetween] = [byHeight(glyphs), byHeight(rules)];
  let isWhole = true;
  function mark(node: Node): Node[] {
    for (const part of node.notes ?? []) mark(part);
    if (node.children) node.children = node.children.flatMap(mark);
    if (node.type !== "text" || node.bounds?.baseline === undefined) return [node];
    const { x, y, width, baseline } = node.bounds;
    const tallest = Math.min(node.bounds.height, MAX_TEXT_HEIGHT);
    if (rulesBetween(y, y + tallest).length === 0) return [node];
    const row = glyphsBetween(baseline - tallest / 10, baseline + tallest / 10);
    const own = row.filter((glyph) => glyph.text.trim() && crosses({ left: x, right: x + width, y }, glyph));
    // The bounds of a font for mathematics are far higher than its size.
    const height = Math.min(tallest, own[0]?.size ?? tallest);
    // A line over nothing but a dash may be that dash's own outline.
    const crossing = joined(rulesBetween(baseline - HIGHEST * height, baseline - LOWEST * height), height).filter(
      (line) =>
        own.some((glyph) => crosses(line, glyph) && (glyph.isWhite || !line.isWhite)) &&
        row.some((glyph) => crosses(line, glyph) && /[^\p{Pd}\s=+−]/u.test(glyph.text)),
    );
    // A line that strikes text out ends where that text does, unlike a chart's grid or a table's border.
    // One from a lower layer may be hidden, as a diagram's is behind its label.
    const strikes = crossing.filter((line) => {
      const under = row.filter((glyph) => crosses(line, glyph));
      return (
        line.layer >= under[0].layer &&
        under[0].left - line.left < height &&
        line.right - under[under.length - 1].right < height
      );
    });
    const pieces =
      strikes.length > 0 ? split(node, own, (glyph) => strikes.some((line) => crosses(line, glyph))) : [node];
    isWhole &&= !!pieces && strikes.length === crossing.length;
    return pieces ?? [node];
  }
  mark(page);
  return isWhole;
}
