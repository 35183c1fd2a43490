// Restores a container's small files, such as its tokenizer, its chat template and its manifest.

import fs from "node:fs";
import { type Container, fileIn } from "../container/container.ts";
import { attempt } from "../util/errors.ts";
import { readSmallFile, sizeOf, writeAtomically } from "../util/files.ts";
import type { Damage } from "./verdict.ts";

/** `verify` cannot tell which file broke the tokenizer or the chat format, so it gives one of these names instead. */
const FILES_OF: Record<string, RegExp | undefined> = {
  tokenizer: /token|special/,
  "chat format": /^chat|\.jinja$|^tokenizer_config/,
};

export const mayLieIn = ({ file, message }: Damage, name: string): boolean =>
  file === name || (!name.endsWith(".bin") && (message.includes(name) || FILES_OF[file]?.test(name) === true));

/** Replaces a file that may hold the user's edits, and keeps the old one as NAME.damaged. */
export function replaceWithBackup(file: string, data: Uint8Array | string): void {
  if (sizeOf(file) > 0) attempt(`write ${file}.damaged`, () => fs.copyFileSync(file, `${file}.damaged`));
  writeAtomically(file, data);
}

/** Only a file without a checksum can have been edited on purpose. The caller writes the manifest if a checksum changes. */
export function restoreSmallFile(container: Container, name: string, bytes: Uint8Array): void {
  const file = fileIn(container, name);
  if (Object.hasOwn(container.checksums, name)) {
    writeAtomically(file, bytes);
    container.checksums[name] = Bun.hash.crc32(bytes);
  } else if (!fs.existsSync(file) || Buffer.compare(readSmallFile(file), bytes) !== 0) replaceWithBackup(file, bytes);
}
