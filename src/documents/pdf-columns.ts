// Puts a PDF's columns of prose one after the other. officeparser reads across a narrow gutter, such as many papers have,
// when few lines of the two columns are level.

import type { OfficeContentNode as Node, NodeBounds } from "officeparser";
import { median, runsOf } from "../util/units.ts";

/** A string as PDF.js found it on the page, before any was joined to another. */
export type TextItem = Record<"x" | "width" | "baseline" | "height", number> & { text: string };
type Placed = Node & { bounds: NodeBounds };

/** A page has columns if its text is read across one gutter this often. */
const MIN_CROSSINGS = 6;

const isPlaced = (node: Node): node is Placed => node.bounds !== undefined;
const isText = ({ type }: Node): boolean => type === "text";
const endOf = ({ x, width }: NodeBounds | TextItem): number => x + width;
/** How far `a` lies below `b`, in heights of a line. */
const drop = ({ bounds: a }: Placed, { bounds: b }: Placed): number =>
  ((a.baseline ?? a.y) - (b.baseline ?? b.y)) / Math.max(a.height, b.height);
/** A paragraph is taken apart into its runs of text, since it may have lines of both columns. */
const partsOf = (node: Node): Node[] => (node.type === "paragraph" && !node.notes ? (node.children ?? []) : [node]);

/** The gaps between lines that stand side by side, and were read in turn. Unlike a table's cells, they start in mid-sentence. */
function crossingsOf(nodes: Node[]): { from: number; to: number }[] {
  const isProse = (part: Node): boolean => isText(part) && /^\s*\p{Ll}\S*( \S+){3}/u.test(part.text ?? "");
  const lines = nodes.flatMap(partsOf).filter(isPlaced).filter(isProse);
  return lines.slice(1).flatMap((line, i) => {
    const [left, right] = [line.bounds, lines[i].bounds].sort((a, b) => a.x - b.x);
    const gap = (right.x - endOf(left)) / left.height;
    return Math.abs(drop(line, lines[i])) < 1.5 && gap > 0.5 && gap < 4 ? { from: endOf(left), to: right.x } : [];
  });
}

/** Cuts a run that is really a line of each column. Undefined for anything else that lies across the gutter. */
function cutAt(gutter: number, part: Node, items: TextItem[]): Placed[] | undefined {
  if (!isPlaced(part)) return undefined;
  const { x, height, baseline = Number.NaN } = part.bounds;
  if (endOf(part.bounds) <= gutter || x >= gutter) return [{ ...part }];
  const line = items.filter((item) => Math.abs(item.baseline - baseline) < height / 2).sort((a, b) => a.x - b.x);
  const [left, right] = [line.findLast((item) => item.x < gutter), line.find((item) => item.x >= gutter)];
  if (!isText(part) || !left || !right || endOf(left) > gutter) return undefined;
  const { text = "" } = part;
  const [before, after] = [left.text.trim().slice(-4), right.text.trim().slice(0, 4)];
  const seam = text.indexOf(`${before} ${after}`);
  if (seam < 0) return undefined;
  const side = (text: string, { baseline, height }: TextItem, from: number, to: number): Placed => ({
    ...part,
    text,
    bounds: { x: from, y: baseline - height, width: to - from, height, baseline },
  });
  const at = seam + before.length + 1;
  return [side(text.slice(0, at), left, x, endOf(left)), side(text.slice(at), right, right.x, endOf(part.bounds))];
}

/** Joins one column's lines into paragraphs, which begin after a gap or with an indent. */
function paragraphsOf(parts: Placed[]): Node[] {
  const isInLine = (a: Placed, _: Placed, [first]: Placed[]): boolean =>
    isText(a) && isText(first) && a.bounds.x > first.bounds.x && Math.abs(drop(a, first)) < 0.7;
  const lines = runsOf(parts, isInLine);
  const goesOn = ([a]: Placed[], [b]: Placed[]): boolean =>
    isText(a) && isText(b) && Math.abs(drop(a, b) - 1.2) < 0.6 && a.bounds.x - b.bounds.x < b.bounds.height * 0.7;
  return runsOf(lines, goesOn).map((group) => {
    for (const [i, [next]] of group.slice(1).entries()) {
      const last = group[i][group[i].length - 1];
      // A line that ends without a space had a hyphen, which the library has dropped.
      last.text = last.text?.replace(/(?<=\p{Ll})(- )?$/u, /^\p{Ll}/u.test(next.text ?? "") ? "" : "-");
    }
    const children = group.flat();
    return isText(children[0])
      ? { type: "paragraph", children, text: children.map(({ text }) => text).join("") }
      : children[0];
  });
}

/** `nodes` are a page's blocks. A title or a figure that spans the columns stays between what lies above and below it. */
export function inColumnOrder(nodes: Node[], items: TextItem[]): Node[] {
  const crossings = crossingsOf(nodes);
  const middle = median(Float32Array.from(crossings, ({ from, to }) => (from + to) / 2));
  const here = crossings.filter(({ from, to }) => from < middle && middle < to);
  if (here.length < MIN_CROSSINGS) return nodes;
  const gutter = (Math.max(...here.map(({ from }) => from)) + Math.min(...here.map(({ to }) => to))) / 2;
  const cut = new Map<Node, Placed[]>();
  for (const node of nodes) {
    const parts = partsOf(node).flatMap((part) => cutAt(gutter, part, items));
    if (parts.every((part) => part !== undefined)) cut.set(node, parts);
  }
  return runsOf(nodes, (a, b) => cut.has(a) && cut.has(b)).flatMap((run) => {
    const blocks = run.map((node) => cut.get(node) ?? []);
    if (crossingsOf(blocks.flat()).length < 2) return run;
    // A space belongs to the run before it, since the next may go to the other column.
    for (const parts of blocks)
      for (const [i, part] of parts.entries())
        part.text = (part.text ?? "").trimStart().replace(/(?<! )$/, /^\S/.test(parts[i + 1]?.text ?? "") ? "" : " ");
    const { left = [], right = [] } = Object.groupBy(blocks.flat(), ({ bounds }) =>
      bounds.x < gutter ? "left" : "right",
    );
    return [left, right].flatMap((side) => inColumnOrder(paragraphsOf(side), items));
  });
}
