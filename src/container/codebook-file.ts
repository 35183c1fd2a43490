// codebooks.bin: equal-sized books. A layer owns three runs of `stages` books, for gate, up and down.

import { formatOf, VECTOR_DIM } from "../native/formats/formats.ts";
import { arePaired, type BookKind } from "../native/formats/paired-books.ts";
import { type BankBooks, EXPERT_KINDS } from "../tensors/stored-model.ts";
import { WasteError } from "../util/errors.ts";
import { range } from "../util/units.ts";
import { type Container, fileIn, readSideFile } from "./container.ts";
import { type Bank, CODEBOOK_FILE, type ExpertFormat } from "./manifest.ts";

const HEADER_BYTES = 16;
const MAGIC = 0x4b424357; // "WCBK"
const FORMAT_BYTE = 4;

export const bookBytes = (entries: number): number => HEADER_BYTES + 2 * entries * VECTOR_DIM;

/** Rounds the centroids to f16. */
function formatBook(index: number, centroids: Float32Array): Uint8Array {
  const entries = centroids.length / VECTOR_DIM;
  const view = new DataView(new ArrayBuffer(bookBytes(entries)));
  view.setUint32(0, MAGIC, true);
  view.setUint16(4, index, true);
  view.setUint8(6, FORMAT_BYTE);
  view.setUint8(7, VECTOR_DIM);
  view.setUint32(8, entries, true);
  new Float16Array(view.buffer, HEADER_BYTES).set(centroids);
  return new Uint8Array(view.buffer);
}

/** Only books in use are read: a resumed conversion by the C engine's converter leaves blank ones between them. */
function parseBook(file: Uint8Array, index: number, entries: number, name: string): Float32Array {
  const bytes = new Uint8Array(file.subarray(index * bookBytes(entries), (index + 1) * bookBytes(entries)));
  const damaged = (what: string): WasteError => new WasteError("malformed", `${name}: codebook ${index} ${what}`);
  if (bytes.length < bookBytes(entries)) throw damaged("is missing, so the file is truncated");
  const view = new DataView(bytes.buffer);
  if (view.getUint32(0, true) !== MAGIC || bytes[7] !== VECTOR_DIM || view.getUint32(8, true) !== entries) {
    throw damaged("has a damaged header");
  }
  const centroids = new Float32Array(new Float16Array(bytes.buffer, HEADER_BYTES));
  if (!centroids.every(Number.isFinite)) throw damaged("holds values that are not finite");
  if (centroids.every((value) => value === 0)) throw damaged("holds only zeros");
  return centroids;
}

/** There are none unless the experts are RVQ. */
export function parseBankBooks(
  file: Uint8Array,
  bank: Bank,
  { encoding, entries }: ExpertFormat,
  name: string,
): BankBooks {
  const { stages } = formatOf(encoding);
  if (stages === 0) return [];
  return EXPERT_KINDS.map((_, kind) =>
    range(stages).map((stage) => parseBook(file, bank.codebookBase + kind * stages + stage, entries, name)),
  );
}

/** Each bank's codebooks. */
export function readCodebooks(container: Container): BankBooks[] {
  const [file, name] = [readSideFile(container, CODEBOOK_FILE), fileIn(container, CODEBOOK_FILE)];
  return container.banks.map((bank) => parseBankBooks(file, bank, container.experts, name));
}

/** Only their values tell. Undefined if it has no codebooks, or if they are damaged, which loading and `verify` report. */
export function storedBookKind(container: Container): BookKind | undefined {
  try {
    const books = readCodebooks(container).flat();
    return books.length === 0 ? undefined : books.every(arePaired) ? "paired" : "free";
  } catch (error) {
    if (error instanceof WasteError) return undefined;
    throw error;
  }
}

export function formatBankBooks(bank: Bank, books: BankBooks): Uint8Array {
  return Buffer.concat(books.flat().map((book, index) => formatBook(bank.codebookBase + index, book)));
}
