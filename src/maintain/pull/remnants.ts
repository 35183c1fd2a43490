// What can still be learned of a container whose manifest is damaged or missing.

import path from "node:path";
import { MANIFEST_FILE, type Manifest, originSchema } from "../../container/manifest.ts";
import { listModels } from "../../store/models.ts";
import { readReceipt } from "../../store/receipt.ts";
import { readSmallFile, realPath, sizeOf } from "../../util/files.ts";

/** The name under which a folder was pulled into the store. */
export const storedIn = (folder: string): string | undefined =>
  listModels().find((model) => model.state === "ready" && !model.isAdded && realPath(model.folder) === realPath(folder))
    ?.name;

/** The hub name that a folder was pulled from, found without relying on an intact manifest. */
export const pulledFrom = (folder: string): string | undefined =>
  readReceipt(folder)?.hub ?? storedIn(folder) ?? remnantsOf(folder).origin?.hub;

/** Salvages the origin and the trunk's checksums from the text of a damaged manifest. */
export function remnantsOf(folder: string): { origin: Manifest["origin"]; crcs: Map<string, number> } {
  const file = path.join(folder, MANIFEST_FILE);
  const text = sizeOf(file) > 0 ? Buffer.from(readSmallFile(file)).toString() : "";
  const tensors = text.matchAll(/"name": "([^"]+)",[^{}]*?"crc32": (\d{1,10})\s/g);
  const crcs = new Map([...tensors].map(([, name, crc]): [string, number] => [name, Number(crc) >>> 0]));
  try {
    return { origin: originSchema.parse(JSON.parse(/\n "origin": (\{.*\n \})/s.exec(text)?.[1] ?? "")), crcs };
  } catch {
    return { origin: undefined, crcs };
  }
}
