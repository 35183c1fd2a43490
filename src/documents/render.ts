// Writes officeparser's tree in the Markdown that models know, with brackets around what is not running text. Its own
// Markdown escapes the author's characters, and spends tokens on styles and addresses.

import type { OfficeContentNode as Node, OfficeParserAST } from "officeparser";

export const MARKS = { superscript: ["^{", "}"], subscript: ["_{", "}"], strikethrough: ["~~", "~~"] } as const;
const INLINE = ["text", "break", "image"];

/** Neighbours that have the same marks share one pair of them. */
const marksOf = ({ formatting = {} }: Node): string =>
  Object.keys(MARKS)
    .filter((mark) => formatting[mark as "subscript"])
    .join();
const columnName = (col: number): string =>
  col < 0 ? "" : columnName(Math.floor(col / 26) - 1) + String.fromCharCode(65 + (col % 26));

/** officeparser joins numbers that stand apart on a PDF's page, and the links of a menu. */
function standApart(a: Node, b: Node): boolean {
  const levelOf = ({ formatting }: Node): string => `${!formatting?.superscript}${!formatting?.subscript}`;
  if (a.type !== "text" || b.type !== "text" || levelOf(a) !== levelOf(b)) return false;
  const [seam, p, q] = [`${a.text?.at(-1)}${b.text?.[0]}`, a.bounds, b.bounds];
  if (p && q) return /\d\d/.test(seam) && Math.hypot(q.x - p.x - p.width, q.y - p.y) > p.height / 8;
  return /\w\w/.test(seam) && !!a.metadata?.link && !!b.metadata?.link && a.metadata.link !== b.metadata.link;
}

export function render({ content, auxiliary, attachments }: OfficeParserAST, notices: string[]): string {
  const notes = new Map<Node, number>();
  const seenComments = new Set<Node>();
  const pageCount = content.filter(({ type }) => type === "page").length;
  const oneLine = (node: Node): string => (all(node.children) || node.text || "").replace(/\n\s*/g, " ").trim();

  /** A sheet may be sparse, so only its columns that hold something are shown, under their letters. */
  function table({ type, children = [] }: Node): string {
    // Mail and web pages use tables for their layout, around the real ones.
    const cells = children.flatMap((row) => row.children ?? []);
    if (
      cells.some((cell) => cell.children?.some((child) => child.type === "table")) &&
      cells.length === children.length
    )
      return all(cells);
    const rows = children
      .filter((row) => row.type === "row")
      .map((row) => {
        const cells = new Map<number, string>();
        let [next, number] = [0, 0];
        for (const cell of row.children ?? []) {
          const {
            col = next,
            row = 0,
            colSpan = 1,
            shownText,
            hidden,
          } = cell.type === "cell" ? (cell.metadata ?? ({} as never)) : ({} as never);
          const text = ((shownText ?? (all(cell.children) || cell.text || "")) + annotations(cell)).trim();
          if (text || type !== "sheet")
            cells.set(col, (hidden ? "[hidden] " : "") + text.replaceAll("|", "\\|").replace(/\n\s*/g, "<br>"));
          [next, number] = [col + colSpan, row + 1];
        }
        return { number, cells };
      })
      .filter(({ cells }) => cells.values().some(Boolean));
    const columns = [...new Set(rows.flatMap(({ cells }) => [...cells.keys()]))].sort((a, b) => a - b);
    const lines = rows.map(({ number, cells }) => [
      ...(type === "sheet" ? [number] : []),
      ...columns.map((col) => cells.get(col) ?? ""),
    ]);
    if (type === "sheet" && lines.length > 0) lines.unshift(["", ...columns.map(columnName)]);
    return [
      lines.map((cells) => `| ${cells.join(" | ")} |`).join("\n"),
      all(children.filter((row) => row.type !== "row")),
    ]
      .filter(Boolean)
      .join("\n\n");
  }

  function annotations({ type, notes: own = [], comments = [] }: Node): string {
    const remarks = comments.filter((comment) => !seenComments.has(comment) && seenComments.add(comment));
    const by = ({ metadata }: Node): string =>
      metadata && "author" in metadata && metadata.author ? ` by ${metadata.author}` : "";
    const reference = (note: Node): string =>
      type === "slide" ? `\n\n[Speaker notes: ${oneLine(note)}]` : `[^${notes.getOrInsert(note, notes.size + 1)}]`;
    return (
      own.map(reference).join("") + remarks.map((comment) => ` [Comment${by(comment)}: ${oneLine(comment)}]`).join("")
    );
  }

  function one(node: Node): string {
    const inner = (): string => (all(node.children) || (node.children?.length ? "" : node.text) || "").trim();
    const section = (title: string, body: string, isHidden?: boolean): string =>
      `[${title}${isHidden ? ", hidden" : ""}]\n\n${body}`.trim();
    switch (node.type) {
      case "text":
        return node.metadata?.placeholder ? "" : (node.text ?? "");
      case "break":
        return node.metadata?.breakType === "lastRenderedPage" ? "" : "\n";
      case "heading":
        return inner() && `${"#".repeat(Math.min(6, node.metadata?.level ?? 1))} ${oneLine(node)}`;
      case "table":
        return table(node);
      case "sheet":
        return section(`Sheet: ${node.metadata?.sheetName}`, table(node), node.metadata?.hidden);
      case "slide":
        return section(`Slide ${node.metadata?.slideNumber}`, inner(), node.metadata?.hidden);
      case "page":
        return pageCount > 1 ? section(`Page ${node.metadata?.pageNumber}`, inner()) : inner();
      case "header":
      case "footer":
        return node.metadata?.hidden || !inner() ? "" : `[Page ${node.type}: ${oneLine(node)}]`;
      case "code":
        return node.metadata?.math ? `$${node.text}$` : `\`\`\`\n${node.text}\n\`\`\``;
      case "list": {
        const { listType, marker, itemIndex = 0, indentation = 0, isTask, checked } = node.metadata ?? ({} as never);
        const label = isTask
          ? `- [${checked ? "x" : " "}]`
          : listType === "ordered"
            ? (marker ?? `${itemIndex + 1}.`)
            : "-";
        return `${"  ".repeat(indentation)}${label} ${inner()}`;
      }
      case "image": {
        notices.push("has pictures, which were left out");
        const words = [node.metadata?.altText, node.metadata?.caption].filter(Boolean).join(". ");
        return words ? `[Picture: ${words}]` : "[Picture]";
      }
      case "chart": {
        const {
          title = "",
          labels = [],
          shownLabels = labels,
          dataSets = [],
        } = attachments.find(({ name }) => name === node.metadata?.attachmentName)?.chartData ?? {};
        const rows = [
          ["", ...shownLabels],
          ...dataSets.map(({ name = "", values, shownValues = values }) => [name, ...shownValues]),
        ];
        return section(`Chart: ${title}`, rows.map((cells) => `| ${cells.join(" | ")} |`).join("\n"));
      }
      default:
        return inner();
    }
  }

  function all(nodes: Node[] = []): string {
    const isInline = (node: Node): boolean =>
      INLINE.includes(node.type) || (node.type === "code" && node.metadata?.math === "inline");
    const parts: string[] = [];
    let last: Node | undefined;
    for (const [index, node] of nodes.entries()) {
      let text = one(node);
      for (const [mark, [open, close]] of node.type === "text" ? Object.entries(MARKS) : []) {
        const has = (other?: Node): boolean => !!other?.text?.trim() && marksOf(other).includes(mark);
        if (!has(node)) continue;
        const [from, to] = [text.length - text.trimStart().length, text.trimEnd().length];
        const [before, after] = [has(nodes[index - 1]) ? "" : open, has(nodes[index + 1]) ? "" : close];
        text = text.slice(0, from) + before + text.slice(from, to) + after + text.slice(to);
      }
      text = (last && standApart(last, node) ? " " : "") + text + annotations(node);
      if (!text) continue;
      parts.push(
        !last || (isInline(last) && isInline(node)) ? "" : last.type === "list" && node.type === "list" ? "\n" : "\n\n",
        text,
      );
      last = node;
    }
    return parts.join("");
  }

  const once = (nodes: Node[] = []): string[] => [...new Set(nodes.map(one))];
  const blocks = [...once(auxiliary?.headers), all(content), ...once(auxiliary?.footers)];
  for (const [note, number] of notes) blocks.push(`[^${number}]: ${oneLine(note)}`);
  // The punctuation of text that runs down the page has forms of its own.
  const text = blocks
    .filter(Boolean)
    .join("\n\n")
    .replace(/[\ufe10-\ufe19\ufe30-\ufe48]/g, (form) => form.normalize("NFKC"));
  return text.replace(/\n{3,}/g, "\n\n").trim();
}
