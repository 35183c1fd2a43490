// What officeparser leaves to do for a PDF: its columns, its struck-out text, its comments, and finding the pages that could not be read.

import type { OfficeContentNode as Node } from "officeparser";
import { cmapFile } from "./cmaps.ts";
import { inColumnOrder } from "./pdf-columns.ts";
import { drawingOf } from "./pdf-drawing.ts";
import { markStrikes } from "./pdf-strikes.ts";

const FAULTS = {
  "is damaged on $, where text is missing": /flate stream|Invalid stream|getContentStream|ignoring (errors|XObject)/,
  "has text on $ in a font that waste cannot read, which was left out": /^Warning: loadFont - /,
};
const UNMARKED = "has a line through text on $, which may be struck out but is not marked";
const UNCHECKED = "has too many or damaged graphics on $, so any struck-out text there is not marked";
const SCAN = "if it is a scan, run it through OCR first, or give its pages as images";

/**
 * Puts each page's columns in order, marks what is struck out, adds its comments, and tells of its faults. PDF.js skips what it cannot decode, and says so
 * only in its most verbose log. Gives a problem if no text is left.
 */
export async function finishPdf(bytes: Uint8Array, nodes: Node[], notices: string[]): Promise<string | undefined> {
  const { getDocument } = await import("pdfjs-dist/legacy/build/pdf.mjs");
  class BinaryDataFactory {
    fetch = ({ filename }: { filename: string }): Promise<Uint8Array> => cmapFile(filename).bytes();
  }
  const pdf = await getDocument({
    data: new Uint8Array(bytes),
    verbosity: 5,
    // Pictures are skipped, not decoded.
    maxImageSize: 0,
    useWorkerFetch: false,
    cMapUrl: "/",
    BinaryDataFactory,
  }).promise;
  const pages = nodes.filter((node) => node.type === "page");
  const found = new Map<string, Set<number>>();
  for (const node of pages) {
    const { metadata, text } = node;
    const number = metadata?.pageNumber as number;
    const report = (fault: string): unknown => found.getOrInsert(fault, new Set()).add(number);
    console.log =
      console.info =
      console.warn =
        (line) => Object.entries(FAULTS).map(([fault, sign]) => sign.test(line) && report(fault));
    const page = await pdf.getPage(number);
    const content = await page.getTextContent().catch(() => void report(Object.keys(FAULTS)[0]));
    const viewport = page.getViewport({ scale: 1 });
    const items = (content?.items ?? []).flatMap((item) => {
      if (!("str" in item) || !item.str.trim()) return [];
      const [x, baseline] = viewport.convertToViewportPoint(item.transform[4], item.transform[5]);
      return { text: item.str, x, baseline, width: item.width, height: item.height };
    });
    node.children = inColumnOrder(node.children ?? [], items);
    const annotations = await page.getAnnotations().catch(() => []);
    // What is logged from here on concerns the page's graphics, and not its text.
    console.log = console.info = console.warn = () => {};
    if (text?.trim()) {
      const drawing = await drawingOf(page);
      if (!drawing) report(UNCHECKED);
      else if (!markStrikes(node, drawing)) report(UNMARKED);
    }
    for (const { subtype, contentsObj } of annotations)
      if (contentsObj?.str.trim() && !["Popup", "Link", "Widget"].includes(subtype) && !text?.includes(contentsObj.str))
        node.children.push({ type: "paragraph", text: `[Comment: ${contentsObj.str}]` });
    if (!text?.trim() && !found.values().some((numbers) => numbers.has(number))) report(`has no text on $: ${SCAN}`);
  }
  const listed = ([...numbers]: Set<number>): string =>
    `page${numbers.length > 1 ? "s" : ""} ${numbers.slice(0, 20).join(", ")}${numbers.length > 20 ? ` and ${numbers.length - 20} more` : ""}`;
  const faults = [...found].map(([fault, numbers]) => fault.replace("$", listed(numbers)));
  if (!pages.some(({ text }) => text?.trim()))
    return faults.find((fault) => !fault.endsWith(SCAN)) ?? `has no text: ${SCAN}`;
  notices.push(...faults);
  if (/\/Subtype\s*\/Image/.test(Buffer.from(bytes).toString("latin1")))
    notices.push("has pictures, which were left out");
}
