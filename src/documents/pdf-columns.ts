// Puts a PDF's columns of prose one after the other. officeparser reads across a narrow gutter, such as many papers have,
// when few lines of the two columns are level. Prose is told by its lower-case letters, so scripts without them are left as they are.

import type { OfficeContentNode as Node, NodeBounds } from "officeparser";
import { median } from "../util/units.ts";
import { runsOf } from "./pdf-tables.ts";

/** A string as PDF.js found it on the page, before any was joined to another. */
export type TextItem = Record<"x" | "width" | "baseline" | "height", number> & { text: string };
type Placed = Node & { bounds: NodeBounds };

/** A page has columns if its text is read across one gutter this often, and a band of that page if it is at least twice. */
const MIN_PAGE_CROSSINGS = 6;
const MIN_BAND_CROSSINGS = 2;

const isPlaced = (node: Node): node is Placed => node.bounds !== undefined;
const isText = ({ type }: Node): boolean => type === "text";
const endOf = ({ x, width }: NodeBounds | TextItem): number => x + width;
/** How far `a` lies below `b`, in heights of a line, which is the unit of all distances here. */
const linesBelow = ({ bounds: a }: Placed, { bounds: b }: Placed): number =>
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
    return Math.abs(linesBelow(line, lines[i])) < 1.5 && gap > 0.5 && gap < 4 ? { from: endOf(left), to: right.x } : [];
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

function boundsOf(parts: Placed[]): NodeBounds {
  const [x, y] = [Math.min(...parts.map(({ bounds }) => bounds.x)), Math.min(...parts.map(({ bounds }) => bounds.y))];
  const right = Math.max(...parts.map(({ bounds }) => endOf(bounds)));
  return { x, y, width: right - x, height: Math.max(...parts.map(({ bounds }) => bounds.y + bounds.height)) - y };
}

/** Joins one column's lines into paragraphs. One ends with a short line, or before a gap or an indent, so cells stay apart. */
function paragraphsOf(parts: Placed[]): Placed[] {
  const lines = runsOf(parts, (part, last, [first]) => {
    const isAdjacent = part.bounds.x > first.bounds.x && part.bounds.x - endOf(last.bounds) < 1.5 * first.bounds.height;
    return isText(part) && isText(first) && isAdjacent && Math.abs(linesBelow(part, first)) < 0.7;
  });
  const fullWidth = 0.7 * Math.max(...lines.map((line) => boundsOf(line).width));
  const goesOn = ([next]: Placed[], line: Placed[]): boolean => {
    const [first] = line;
    const [spacing, indent] = [linesBelow(next, first), (next.bounds.x - first.bounds.x) / first.bounds.height];
    return (
      isText(next) &&
      isText(first) &&
      boundsOf(line).width > fullWidth &&
      spacing > 0.6 &&
      spacing < 1.8 &&
      indent < 0.7
    );
  };
  return runsOf(lines, goesOn).map((group) => {
    for (const [i, [next]] of group.slice(1).entries()) {
      const last = group[i][group[i].length - 1];
      // A word keeps its hyphen only before a capital or a digit. The library has dropped it from a line that ends without a space.
      last.text = last.text?.replace(/(?<=\p{Ll})(- )?$/u, /^\p{Ll}/u.test(next.text ?? "") ? "" : "-");
    }
    const children = group.flat();
    const text = children.map(({ text }) => text).join("");
    return isText(children[0]) ? { type: "paragraph", children, text, bounds: boundsOf(children) } : children[0];
  });
}

/** Where the page's lines are most often read across, if that is often. */
function gutterOf(nodes: Node[]): number | undefined {
  const all = crossingsOf(nodes);
  const middle = median(Float32Array.from(all, ({ from, to }) => (from + to) / 2));
  const crossings = all.filter(({ from, to }) => from < middle && middle < to);
  // With an amount for every few lines, it is a table whose cells hold prose.
  const amounts = nodes.flatMap(partsOf).filter(({ text = "" }) => /^\P{L}{0,20}\d[.,]\d\d\P{L}{0,20}$/u.test(text));
  if (crossings.length < Math.max(MIN_PAGE_CROSSINGS, 4 * amounts.length)) return undefined;
  return (Math.max(...crossings.map(({ from }) => from)) + Math.min(...crossings.map(({ to }) => to))) / 2;
}

/** `nodes` are a page's blocks. They are ordered in bands, each of which ends at a blank line in all columns, or at what spans them. */
export function inColumnOrder(nodes: Node[], items: TextItem[]): Node[] {
  const gutter = gutterOf(nodes);
  if (gutter === undefined) return nodes;
  const cutParts = new Map<Node, Placed[]>();
  for (const node of nodes) {
    const parts = partsOf(node).flatMap((part) => cutAt(gutter, part, items));
    if (!parts.every((part) => part !== undefined) || parts.length === 0) continue;
    // A space belongs to the run before it, since the next may go to the other column.
    for (const [i, part] of node.type === "paragraph" ? parts.entries() : [])
      part.text = (part.text ?? "").trimStart().replace(/(?<! )$/, /^\S/.test(parts[i + 1]?.text ?? "") ? "" : " ");
    cutParts.set(node, parts);
  }
  const isInBand = (node: Node, last: Node, band: Node[]): boolean => {
    const [first] = cutParts.get(node) ?? [];
    const reaches = ({ bounds }: Node): boolean =>
      !!bounds && first.bounds.y - bounds.y - bounds.height < first.bounds.height;
    return !!first && cutParts.has(last) && band.findLast(reaches) !== undefined;
  };
  return runsOf(nodes, isInBand).flatMap((band) => {
    const parts = band.flatMap((node) => cutParts.get(node) ?? []);
    if (crossingsOf(parts).length < MIN_BAND_CROSSINGS) return band;
    const { left = [], right = [] } = Object.groupBy(parts, ({ bounds }) => (bounds.x < gutter ? "left" : "right"));
    return [left, right].flatMap((side) => paragraphsOf(inColumnOrder(side, items) as Placed[]));
  });
}
