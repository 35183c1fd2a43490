// pulled.json: the repository that a shared container was downloaded from. The manifest stays as it was published, so its
// own origin names the checkpoint.

import path from "node:path";
import { z } from "zod";
import { readJsonIfValid, writeAtomically } from "../util/files.ts";

export const RECEIPT_FILE = "pulled.json";

const schema = z.object({ hub: z.string(), revision: z.string() });

export type Receipt = z.output<typeof schema>;

/** Undefined for a container that was converted here. */
export function readReceipt(folder: string): Receipt | undefined {
  return readJsonIfValid(schema, path.join(folder, RECEIPT_FILE));
}

export function writeReceipt(folder: string, receipt: Receipt): void {
  writeAtomically(path.join(folder, RECEIPT_FILE), `${JSON.stringify(receipt)}\n`);
}
