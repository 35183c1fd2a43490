// Keeps a PDF's amounts under their columns. officeparser reads a table of few rows or of wrapped cells downwards, as if it
// were columns of prose. It also splits a right-aligned column, and drops one that is empty where a table goes on.

import type { OfficeContentNode as Node, NodeBounds } from "officeparser";

type Span = Record<"left" | "right", number>;
/** A line of a paragraph, or a cell. */
type Piece = Span & Record<"baseline" | "height", number> & { children: Node[] };

const SPACE: Node = { type: "text", text: " " };
const textOf = ({ children }: Piece): string =>
  children
    .map(({ text }) => text)
    .join("")
    .trim();
/** A number with at most a currency or a short month beside it, and not the end of a sentence. */
const isAmount = (piece: Piece): boolean => /^(?=.*\d)(?!.*\.$)\P{L}{0,40}\p{L}{0,3}\P{L}{0,40}$/u.test(textOf(piece));
const gap = (a: Span, b: Span): number => Math.max(a.left, b.left) - Math.min(a.right, b.right);
const leavesOf = (node: Node): Node[] => node.children?.flatMap(leavesOf) ?? [node];

/** Cuts a list wherever `belongs` does not hold for an item and the run before it. */
export function runsOf<T>(items: T[], belongs: (item: T, last: T, run: T[]) => boolean): T[][] {
  const runs: T[][] = [];
  for (const [i, item] of items.entries())
    if (i > 0 && belongs(item, items[i - 1], runs[runs.length - 1])) runs[runs.length - 1].push(item);
    else runs.push([item]);
  return runs;
}

function linesOf(node: Node): Piece[] {
  const pieces: Piece[] = [];
  for (const child of leavesOf(node)) {
    const [{ x, width, height, baseline }, last] = [(child.bounds ?? {}) as NodeBounds, pieces.at(-1)];
    if (last && (baseline === undefined || Math.abs(baseline - last.baseline) < last.height * 0.7)) {
      last.children.push(child);
      last.right = Math.max(last.right, x + width || 0);
    } else if (baseline !== undefined) pieces.push({ left: x, right: x + width, baseline, height, children: [child] });
  }
  return pieces;
}

/** Undefined for what cannot be a table's cells: prose, or anything but text. */
function piecesOf(node: Node): Piece[] | undefined {
  const isText = (node.type === "paragraph" || node.type === "heading") && !node.notes?.length;
  const pieces = isText ? linesOf(node) : [];
  const isNarrow = pieces.length <= 2 || (node.text ?? "").split(" ").length <= 4 * pieces.length;
  return pieces.length > 0 && isNarrow ? pieces : undefined;
}

/** Undefined for a table with merged cells, which were read from its tags or its ruling lines. */
function rowsOf({ children = [] }: Node): Piece[][] | undefined {
  const isMerged = ({ metadata }: Node): boolean => !!metadata && ("colSpan" in metadata || "rowSpan" in metadata);
  if (children.some((row) => row.children?.some(isMerged))) return undefined;
  const pieceOf = (cell: Node): Piece[] => {
    const lines = linesOf(cell);
    const [left, right] = [Math.min(...lines.map(({ left }) => left)), Math.max(...lines.map(({ right }) => right))];
    return lines.length > 0 ? [{ ...lines[0], left, right, children: cell.children ?? [] }] : [];
  };
  return children.map((row) => row.children?.flatMap(pieceOf) ?? []).filter((row) => row.length > 0);
}

export function restoreTables(pages: Node[]): void {
  /** The columns of the last table, which one without a header may continue. */
  let previous: Span[] = [];

  /** Puts each piece into its nearest column, or gives up if two of a row would share one. */
  function fill(rows: Piece[][], columns: Span[]): Node | undefined {
    const nearest = (piece: Piece): Span => columns.reduce((a, b) => (gap(piece, b) < gap(piece, a) ? b : a));
    const filled = rows.map((row) => Map.groupBy(row, nearest));
    if (filled.some((cells, i) => cells.size < rows[i].length)) return undefined;
    previous = columns.map((column) => {
      const all = [column, ...filled.flatMap((cells) => cells.get(column) ?? [])];
      return { left: Math.min(...all.map(({ left }) => left)), right: Math.max(...all.map(({ right }) => right)) };
    });
    const cellOf = (pieces?: Piece[]): Node => ({ type: "cell", children: pieces?.[0].children });
    return {
      type: "table",
      children: filled.map((cells) => ({ type: "row", children: columns.map((column) => cellOf(cells.get(column))) })),
    };
  }

  /** The columns are the header's, or else the last table's, or else wherever pieces overlap. */
  function tableOf(rows: Piece[][]): Node | undefined {
    const hasHeader = !rows[0].some(isAmount);
    const continues = !hasHeader && rows.flat().every((piece) => previous.some((column) => gap(piece, column) < 0));
    const found =
      (hasHeader && rows.length > 1 && fill(rows, rows[0])) ||
      (continues && rows[0].length > 1 && fill(rows, previous));
    if (found || rows.length === 1) return found || undefined;
    const columns: Span[] = [...rows.reduce((a, b) => (b.length > a.length ? b : a))];
    for (const piece of rows.flat()) if (columns.every((column) => gap(piece, column) >= 0)) columns.push(piece);
    return fill(
      rows,
      columns.sort((a, b) => a.left - b.left),
    );
  }

  function readAcross(run: Node[], pieces: Piece[], pageHeight: number): Node[] {
    const rows = runsOf(
      pieces.toSorted((a, b) => a.baseline - b.baseline),
      (a, b) => a.baseline - b.baseline < a.height / 3,
    );
    // A page's number, on a line of its own in the top or bottom tenth, does not make a table of what lies between.
    const isPageNumber = (piece: Piece, at: number): boolean =>
      /^\d+$/.test(textOf(piece)) &&
      Math.abs(piece.baseline / pageHeight - 0.5) > 0.4 &&
      [rows[at - 1], rows[at + 1]].every(
        (row) => !row || Math.abs(row[0].baseline - piece.baseline) > 3 * piece.height,
      );
    if (!rows.some((row, at) => row.length > 1 && row.some((piece) => isAmount(piece) && !isPageNumber(piece, at))))
      return run;
    for (const row of rows) row.sort((a, b) => a.left - b.left);
    // A line by itself is a cell's second line, if it is close below and not in the first column.
    const goesOn = ([piece, other]: Piece[], [above]: Piece[], [first]: Piece[][]): boolean =>
      first.length > 1 &&
      (!!other || (piece.left > first[0].right && piece.baseline - above.baseline < 2 * piece.height));
    const asLine = (row: Piece[]): Node => ({
      type: "paragraph",
      children: row.flatMap(({ children }) => [...children, SPACE]),
    });
    return runsOf(rows, goesOn).flatMap((group) => tableOf(group) ?? group.map(asLine));
  }

  for (const page of pages) {
    const nodes = page.children ?? [];
    const pieces = new Map(nodes.map((node) => [node, piecesOf(node)]));
    const isBeside = ({ bounds: a }: Node, { bounds: b }: Node): boolean =>
      !!a && !!b && a.y < b.y + b.height && b.y < a.y + a.height;
    // A table that has narrow text beside it is only some of the real one's columns.
    for (const table of nodes.filter(({ type }) => type === "table"))
      if (rowsOf(table) && nodes.some((node) => node.type !== "table" && pieces.get(node) && isBeside(node, table)))
        pieces.set(
          table,
          table.children?.flatMap((row) => row.children?.flatMap(linesOf) ?? []),
        );
    page.children = runsOf(nodes, (a, b) => !!pieces.get(a) && !!pieces.get(b)).flatMap((run) => {
      if (pieces.get(run[0]))
        return readAcross(
          run,
          run.flatMap((node) => pieces.get(node) ?? []),
          (page.type === "page" && page.metadata?.pageHeight) || Number.NaN,
        );
      const rows = run[0].type === "table" ? rowsOf(run[0]) : undefined;
      return (rows?.flat().some(isAmount) && tableOf(rows)) || run;
    });
  }
}
