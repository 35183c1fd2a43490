// The thread that takes the text out of one PDF or DOCX. Only here are their libraries loaded.

import { reasonOf } from "../util/errors.ts";
import { type Call, serve } from "../util/workers.ts";

export interface Pages {
  /** A DOCX is one page. */
  pages: string[];
  /** Some text was left out, because its font is damaged or has an unknown encoding. */
  lacksFont?: boolean;
}

/** PDF.js asks here for the files that it ships beside its code. Text needs none of its fonts and image decoders. */
class BinaryDataFactory {
  async fetch({ kind, filename }: { kind: string; filename: string }): Promise<Uint8Array> {
    const file = kind === "cMapUrl" && (await import("./cmaps.ts")).cmapFile(filename);
    if (!file) throw new Error(`waste does not carry ${filename}`);
    return file;
  }
}

/** The punctuation of text that runs down the page. */
const VERTICAL_FORMS = /[\ufe10-\ufe19\ufe30-\ufe48]/g;

async function readPdf(bytes: Uint8Array): Promise<Pages> {
  const { extractFormFields, extractText, getDocumentProxy } = await import("unpdf");
  // It leaves out the text of a font that it cannot load, and tells of that only in a warning.
  let lacksFont = false;
  console.warn = (warning: unknown): void => {
    lacksFont ||= /^Warning: loadFont - /.test(String(warning));
  };
  const options = { verbosity: 1, useWorkerFetch: false, cMapPacked: true, BinaryDataFactory };
  const pdf = await getDocumentProxy(new Uint8Array(bytes), options);
  const { text: pages } = await extractText(pdf);
  // What was typed into a form is no part of its pages' text.
  for (const { name, value, pageNumber } of await extractFormFields(pdf).catch(() => []))
    if (String(value ?? "") && value !== "Off") pages[(pageNumber ?? pages.length) - 1] += `\n${name}: ${value}`;
  return { pages: pages.map((page) => page.replace(VERTICAL_FORMS, (form) => form.normalize("NFKC"))), lacksFont };
}

/** What mammoth's tags become. Its plain text would lose tables' rows, lists and footnotes. */
const LAYOUT: [RegExp, string][] = [
  [/(<\/p>)?<\/t[dh]>(?!<\/tr>)/g, "\t"],
  [/(<\/p>)?(<\/t[dh]><\/tr>|<\/li>)|<br \/>|<\/(table|[ou]l)>/g, "\n"],
  [/(?<=[^\n])<[ou]l>/g, "\n"],
  [/<\/(p|h\d)>/g, "\n\n"],
  [/<li[^>]*>/g, "- "],
  [/<a href="#(foot|end)note-ref-\d+">[^<]*<\/a>|<[^>]*>/g, ""],
  [/&lt;/g, "<"],
  [/&gt;/g, ">"],
  [/&amp;/g, "&"],
];

async function readDocx(bytes: Uint8Array): Promise<Pages> {
  const { default: mammoth } = await import("mammoth");
  const convertImage = mammoth.images.imgElement(async () => ({ src: "" }));
  const { value } = await mammoth.convertToHtml({ buffer: Buffer.from(bytes) }, { convertImage });
  return { pages: [LAYOUT.reduce((text, [pattern, to]) => text.replace(pattern, to), value)] };
}

function explainFailure(error: Error | undefined): never {
  if (error?.name === "PasswordException") throw new Error("it has a password, so save a copy without one");
  throw new Error(`it is damaged (${reasonOf(error)})`);
}

const api = {
  pdf: (_: Call, bytes: Uint8Array): Promise<Pages> => readPdf(bytes).catch(explainFailure),
  docx: (_: Call, bytes: Uint8Array): Promise<Pages> => readDocx(bytes).catch(explainFailure),
};

export type DocumentApi = typeof api;
serve(api);
