// Documents that are easy to read wrongly, or that take too much to read.

import { expect, spyOn, test } from "bun:test";
import { PDFDocument } from "pdf-lib";
import { readDocument } from "../../src/index.ts";
import { Semaphore } from "../../src/util/concurrency/semaphore.ts";
import { GIB, MIB } from "../../src/util/units.ts";
import { encodedPdf, pdfOf } from "../support/documents.ts";

test("a filled form gives what was typed into it", async () => {
  const pdf = await PDFDocument.create();
  const [page, form] = [pdf.addPage(), pdf.getForm()];
  page.drawText("Your name");
  for (const name of ["who", "unfilled"]) form.createTextField(name).addToPage(page);
  form.createCheckBox("unticked").addToPage(page);
  form.getTextField("who").setText("Ada");
  expect(await readDocument(await pdf.save(), "form.pdf")).toBe("Your name\nwho: Ada");
});

test("a PDF may start with a blank line, and a text may speak of one", async () => {
  expect(await readDocument(Buffer.concat([Buffer.from("\ufeff\r\n"), await pdfOf("one")]), "a.pdf")).toBe("one");
  expect(await readDocument(Buffer.from("It starts with %PDF-"), "a.txt")).toBe("It starts with %PDF-");
});

test.each([
  ["UniGB-UCS2-H", "GB1", "4F60597D", "你好"],
  ["GBK-EUC-H", "GB1", "C4E3BAC3", "你好"],
  ["ETen-B5-H", "CNS1", "A741A66E", "你好"],
  ["90ms-RKSJ-H", "Japan1", "93FA967B", "日本"],
  ["90ms-RKSJ-V", "Japan1", "817593FA967B81768142", "「日本」。"],
  ["KSCms-UHC-H", "Korea1", "C7D1B1DB", "한글"],
])("text in Adobe's encoding %s is read", async (encoding, ordering, codes, text) => {
  expect(await readDocument(await encodedPdf(encoding, ordering, codes), "a.pdf")).toBe(text);
});

test("text in a font that cannot be read is neither taken for a scan nor dropped in silence", async () => {
  const unknown = await encodedPdf("Unknown-H", "GB1", "4F60597D");
  await expect(readDocument(unknown, "a.pdf")).rejects.toThrow("a.pdf has its text in a font that waste cannot read");
  const [mixed, notices] = [await PDFDocument.load(unknown), []];
  mixed.getPage(0).drawText("Latin");
  expect(await readDocument(await mixed.save(), "a.pdf", { onNotice: (notice) => notices.push(notice) })).toBe("Latin");
  expect(notices).toEqual([expect.stringContaining("some text of a.pdf is left out")]);
});

test.each([
  ["a given budget", { budget: GIB, total: 900 * MIB }],
  ["an automatic one", { budget: 512 * MIB, total: 512 * MIB, pool: 612 * MIB, cache: 80 * MIB, state: 20 * MIB }],
])("a reader that outgrows the input reserve stops at the ceiling of %s, and releases it all", async (_, plan) => {
  const bytes = await pdfOf("one");
  const inputMemory = new Semaphore(200 * MIB);
  const sizes = [500, 950, 1010];
  using _rss = spyOn(process.memoryUsage, "rss").mockImplementation(() => (sizes.shift() ?? 1010) * MIB);
  using acquired = spyOn(inputMemory, "acquire");
  // Looked at before the thread can have started, however fast the machine is.
  using _timer = spyOn(globalThis, "setInterval").mockImplementation((look) => {
    look();
    look();
  });
  await expect(readDocument(bytes, "a.pdf", { model: { plan, inputMemory } })).rejects.toThrow(
    "cannot read a.pdf within a budget of 1.00 GiB: raise `budget`",
  );
  expect(acquired.mock.calls.map(([{ bytes: held }, asked]) => [asked, held])).toEqual([
    [128 * MIB + 4 * bytes.length, 0],
  ]);
});

test("reading can be stopped", async () => {
  const bytes = await pdfOf("one");
  using _timer = spyOn(globalThis, "setInterval").mockImplementation((look) => look());
  await expect(readDocument(bytes, "a.pdf", { signal: AbortSignal.abort() })).rejects.toThrow("stopped reading a.pdf");
});
