// Turns a PDF's pages so that their text is upright. officeparser lays a page out as it is stored, and a landscape page is often
// stored sideways: all of its text would become one paragraph, without its tables.

import type { OfficeContentNode as Node } from "officeparser";
import type { PDFPageProxy } from "pdfjs-dist";

/** Adds up a node's characters by the clockwise angle at which they are stored. */
function countByAngle(node: Node, counts: Map<number, number>, outer = 0): Map<number, number> {
  const angle = (node.type === "paragraph" && node.metadata?.rotation) || outer;
  if (node.type === "text") counts.set(angle, (counts.get(angle) ?? 0) + (node.text?.length ?? 0));
  for (const child of node.children ?? []) countByAngle(child, counts, angle);
  return counts;
}

/**
 * `pages` are from a first reading. Gives true if any needs turning, and from then on PDF.js gives them turned to whoever asks.
 * officeparser has no option for it, and a thread reads only one document.
 */
export async function turnUpright(bytes: Uint8Array, pages: Node[]): Promise<boolean> {
  const turns = new Map<number, number>();
  for (const page of pages) {
    if (page.type !== "page" || !page.metadata) continue;
    const [[angle] = [0]] = [...countByAngle(page, new Map())].sort((a, b) => b[1] - a[1]);
    const turn = angle % 90 === 0 ? (360 - angle) % 360 : 0;
    if (turn !== 0 || page.metadata.rotation) turns.set(page.metadata.pageNumber, turn);
  }
  if (turns.size === 0) return false;
  const { getDocument } = await import("pdfjs-dist/legacy/build/pdf.mjs");
  const loading = getDocument({ data: new Uint8Array(bytes) });
  const pdf = await loading.promise;
  const [first] = turns.keys();
  const prototype: PDFPageProxy = Object.getPrototypeOf(await pdf.getPage(first));
  // No turn makes mirrored text upright: its lines would be read from the last.
  for (const [number, turn] of turns) {
    const content = turn ? await (await pdf.getPage(number)).getTextContent().catch(() => undefined) : undefined;
    const matrices = content?.items.flatMap((item) => ("str" in item ? [item.transform] : [])) ?? [];
    if (matrices.filter(([a, b, c, d]) => a * d < b * c).length > matrices.length / 2) turns.delete(number);
  }
  await loading.destroy();
  const { getViewport } = prototype;
  Object.defineProperty(prototype, "rotate", { value: 0 });
  prototype.getViewport = function (this: PDFPageProxy, options) {
    return getViewport.call(this, { scale: 1, ...options, rotation: turns.get(this.pageNumber) ?? 0 });
  };
  return true;
}
