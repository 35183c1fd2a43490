// Checks a GGUF model. The format has no checksums, so they come from the receipt of a pull, or from the name under which
// Ollama or the Hugging Face cache keeps a file. Without them, only the header and the plainest damage can be checked.

import fs from "node:fs";
import path from "node:path";
import { chatFormat } from "../chat/formats/detect.ts";
import { reportProgress } from "../convert/job/job.ts";
import { digestCheck } from "../convert/source/hub/digest.ts";
import { localShardPaths, openGguf } from "../gguf/gguf.ts";
import { isGgufLocation } from "../plan/model-source.ts";
import { allowedZeros, type ResolvedModel, resolveModel } from "../plan/resolved-model.ts";
import { storedGguf } from "../plan/stored-gguf.ts";
import { type GgufReceipt, readGgufReceipt } from "../store/pulled-gguf.ts";
import { FAULTS } from "../tensors/faults.ts";
import { extentsOf } from "../tensors/stored-model.ts";
import { PIECE_BYTES, readTensor, type TensorRead } from "../tensors/tensor-reader.ts";
import { modelTokenizer } from "../tokenizer/load.ts";
import { attempt, reasonOf } from "../util/errors.ts";
import { openFile, readAt, realPath, sizeOf } from "../util/files.ts";
import type { CallOptions } from "../util/progress.ts";
import { sum } from "../util/units.ts";
import type { Damage, Verdict } from "./verdict.ts";

interface KnownShard {
  path: string;
  bytes: number;
  digest?: string;
}

/** The receipt of the pull that this file is a shard of. */
export function receiptFor(file: string): GgufReceipt | undefined {
  const receipt = readGgufReceipt(path.dirname(file));
  return receipt?.shards.some((shard) => shard.file === path.basename(file)) ? receipt : undefined;
}

/** A pulled model is one even if its first shard is gone. */
export const isGguf = (location: string): boolean => isGgufLocation(location) || receiptFor(location) !== undefined;

function shardsOf(file: string): KnownShard[] {
  const pulled = receiptFor(file)?.shards.map((shard) => ({
    ...shard,
    path: path.join(path.dirname(file), shard.file),
  }));
  const digestInName = (shard: string): string | undefined =>
    /[/\\]blobs[/\\](?:sha256-)?([0-9a-f]{64})$/.exec(realPath(shard))?.[1];
  return (
    pulled ?? localShardPaths(file).map((shard) => ({ path: shard, bytes: sizeOf(shard), digest: digestInName(shard) }))
  );
}

export async function faultIn(
  { path: file, bytes, digest }: KnownShard,
  advance: (bytes: number) => Promise<void>,
): Promise<string | undefined> {
  if (!fs.existsSync(file)) return "is missing";
  if (sizeOf(file) !== bytes) return `has ${sizeOf(file)} bytes in place of ${bytes}`;
  if (!digest) return undefined;
  using opened = openFile(file);
  const [check, piece] = [digestCheck(digest, bytes), new Uint8Array(PIECE_BYTES)];
  for (let at = 0; at < bytes; at += piece.length) {
    let count: number;
    try {
      count = readAt(opened.fd, piece, at);
    } catch (error) {
      return `cannot be read: ${reasonOf(error)}`;
    }
    check.update(piece.subarray(0, count));
    await advance(count);
  }
  return check.matches() ? undefined : `does not match its ${digest.length === 64 ? "SHA-256" : "checksum"}`;
}

/** Each tensor of the trunk, and each matrix of each expert. A rarely chosen expert may be all zeros in an intact file. */
function* readsOf({ weights, banks }: ResolvedModel): Generator<[string, Partial<Damage>, TensorRead]> {
  for (const { weight, entry } of weights) {
    const tensor = entry.nameInFile ?? entry.name;
    yield [tensor, { tensor }, { ...entry, extents: extentsOf(entry), zeros: allowedZeros(weight, true) }];
  }
  for (const { layer, experts, slices, matrices } of banks)
    for (const [index, { file, offset, length }] of slices.entries()) {
      const format = matrices.find(({ slice }) => slice === index)?.encoding.format as TensorRead["format"];
      for (let expert = 0; expert < experts; expert++) {
        const extents = [{ position: offset + expert * length, length }];
        yield [`expert ${expert} of layer ${layer}`, { layer, expert }, { file, format, extents, zeros: "all" }];
      }
    }
}

async function valueDamage(resolved: ResolvedModel, advance: (bytes: number) => Promise<void>): Promise<Damage[]> {
  const damage: Damage[] = [];
  const bounce = new Uint8Array(PIECE_BYTES);
  for (const [name, part, read] of readsOf(resolved)) {
    using opened = openFile(read.file);
    const fault = attempt(`read ${read.file}`, () =>
      readTensor((_, into, position) => readAt(opened.fd, into, position), read, bounce),
    );
    const file = path.basename(read.file);
    if (fault) damage.push({ file, ...part, message: `${name} (${file}) ${FAULTS[fault]}` });
    await advance(read.extents[0].length);
  }
  return damage;
}

/** `file` may be any one of the shards. Without checksums, a header that cannot be read is an error. */
export async function verifyGguf(file: string, options: CallOptions): Promise<Verdict> {
  const shards = shardsOf(file);
  const bytes = sum(shards.map((shard) => shard.bytes));
  const hasChecksums = shards.every(({ digest }) => digest);
  let done = 0;
  const advance = (count: number): Promise<void> => {
    done = Math.min(bytes, done + count);
    return reportProgress(options, done, bytes);
  };
  const damage: Damage[] = [];
  for (const shard of shards) {
    const fault = await faultIn(shard, advance);
    if (fault) damage.push({ file: path.basename(shard.path), message: `${shard.path} ${fault}` });
  }
  const verdict = { tensors: 0, records: 0, files: shards.length, bytes, hasChecksums, damage };
  if (damage.length > 0) return verdict;

  const gguf = openGguf(file);
  const resolved = resolveModel(storedGguf(gguf));
  const { stored } = resolved;
  chatFormat({ stored, tokenizer: modelTokenizer(stored) });
  return { ...verdict, tensors: gguf.tensors.size, damage: hasChecksums ? [] : await valueDamage(resolved, advance) };
}
