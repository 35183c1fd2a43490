// The thread that reads a document with officeparser, and mail with postal-mime. Only here are those libraries loaded.

import { unzipSync } from "fflate";
import { type OfficeIssue, type OfficeParserAST, parseOffice } from "officeparser";
import type { Call } from "../util/concurrency/calls.ts";
import { collectNow } from "../util/concurrency/collector.ts";
import { reasonOf } from "../util/errors.ts";
import { formatBytes, MIB, sum } from "../util/units.ts";
import { serve } from "../util/workers.ts";
import { cmapFile } from "./cmaps.ts";
import type { DocumentKind } from "./kinds.ts";
import { finishPdf } from "./pdf.ts";
import { restoreTables } from "./pdf-tables.ts";
import { turnUpright } from "./pdf-upright.ts";
import { prepare } from "./prepare.ts";
import type { ReaderResult } from "./read.ts";
import { render } from "./render.ts";

const MAX_UNPACKED_BYTES = 256 * MIB;
/** Warnings that something was not read. The rest concern only the library's own options. */
const LOSSES =
  /LIMIT_EXCEEDED|NOT_READ|PAGE_LOAD|RESULTS_MISSING|ENCODING_SUSPECT|FONT_UNMAPPED|(ANNOTATION|DATA)_EXTR/;

// The libraries get Adobe's CMaps through this, and nothing from the network. PDF.js prints what it finds wrong.
Object.assign(globalThis, { fetch: async (url: string) => cmapFile(url) });
console.log = console.info = console.warn = () => {};

async function parse(
  kind: Exclude<DocumentKind, "eml">,
  bytes: Uint8Array,
  notices: string[],
): Promise<OfficeParserAST> {
  if (bytes[0] === 0x50 && bytes[1] === 0x4b) {
    const sizes: number[] = [];
    unzipSync(bytes, { filter: ({ originalSize }) => !sizes.push(originalSize) });
    if (sum(sizes) > MAX_UNPACKED_BYTES)
      throw new RangeError(`unpacks to over ${formatBytes(MAX_UNPACKED_BYTES)}: split it`);
  }
  if (kind === "pdf")
    Object.assign(globalThis, { pdfjsWorker: await import("pdfjs-dist/legacy/build/pdf.worker.mjs" as string) });
  const onWarning = ({ code, message }: OfficeIssue): void =>
    void (LOSSES.test(code) && notices.push(`was not read whole: ${message.split(/(?<=\.) /)[0].slice(0, 300)}`));
  return parseOffice(Buffer.from(prepare(kind, bytes, notices)), {
    fileType: kind,
    onWarning,
    includeBreakNodes: true,
    ignoreSlideMasters: true,
    extractAttachments: kind !== "pdf",
    allowRemoteAssets: false,
    pdfWorkerSrc: "loaded",
    pdfCMapUrl: "https://cmaps.invalid/",
    pdfParserConfig: {
      separateProcess: false,
      keepHeadersAndFootersInPages: true,
      extractTextColor: false,
      // A space can be as narrow as a fifth of the font's size, which the library's own quarter misses.
      spaceToleranceFactor: 0.19,
    },
    decompressionLimits: { maxUncompressedBytes: MAX_UNPACKED_BYTES },
  });
}

/** A saved page in MHTML is a mail too, whose other parts are its pictures and styles. */
async function readMail(bytes: Uint8Array, notices: string[]): Promise<string> {
  const { default: PostalMime, decodeWords } = await import("postal-mime");
  const { headers, text = "", html, attachments } = await PostalMime.parse(bytes);
  const shown = headers.filter(({ key }) => /^(from|to|cc|bcc|date|subject)$/.test(key));
  const isPage = headers.some(({ value }) => /^multipart\/related/i.test(value));
  const names = attachments.flatMap(({ filename, mimeType, related }) =>
    related || isPage ? [] : (filename ?? mimeType),
  );
  if (names.length > 0) notices.push(`has attachments, which were left out: ${names.join(", ")}`);
  // The byte order mark overrules a charset that the HTML names, since it has been decoded.
  const body = html ? render(await parse("html", Buffer.from(`\ufeff${html}`), notices), notices) : text.trim();
  const head = shown.map(({ originalKey, value }) => `${originalKey}: ${decodeWords(value)}`).join("\n");
  return [head, body, ...names.map((name) => `[Attachment, not included: ${name}]`)].filter(Boolean).join("\n\n");
}

async function read(_: Call, kind: DocumentKind, bytes: Uint8Array): Promise<ReaderResult> {
  const notices: string[] = [];
  try {
    if (kind === "eml") return { text: await readMail(bytes, notices), notices: [...new Set(notices)] };
    let ast = await parse(kind, bytes, notices);
    if (kind === "pdf" && (await turnUpright(bytes, ast.content))) {
      // The first reading's memory is needed for the second.
      ast.content.length = 0;
      collectNow();
      ast = await parse(kind, bytes, notices);
    }
    const problem = kind === "pdf" && (await finishPdf(bytes, ast.content, notices));
    if (kind === "pdf") restoreTables(ast.content);
    const text = problem ? "" : render(ast, notices);
    return text ? { text, notices: [...new Set(notices)] } : { problem: problem || "has no text" };
  } catch (error) {
    const reason = reasonOf(error)
      .replace("[OfficeParser]: ", "")
      .split(/(?<=\.) /)[0];
    if (reason.startsWith("unpacks")) return { problem: reason };
    const why = /password|encrypt/i.test(reason)
      ? "it has a password, so save a copy without one"
      : /limit|exceed/i.test(reason)
        ? `it is too large, so split it (${reason})`
        : `it is damaged (${reason})`;
    return { problem: `cannot be read as ${/^[aeiohrx]/.test(kind) ? "an" : "a"} ${kind.toUpperCase()}: ${why}` };
  }
}

export type DocumentApi = { read: typeof read };
serve({ read });
