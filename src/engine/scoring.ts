// Scores a text: each token's log-probability, and the KL divergence from another model's logits. It runs on the
// engine's thread, since a text's logits are far too many to pass around.

import { bestOf, type Logprobs } from "../sampling/sampler.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { readAt, writeAt } from "../util/files.ts";

/** Rows of f32 logits in an open file, one for each position from the first on. Each is followed by its CRC-32. */
export interface LogitRows {
  path: string;
  fd: number;
  offset: number;
}

export const logitRowBytes = (vocab: number): number => 4 * vocab + 4;

export interface ScoreFiles {
  save?: LogitRows;
  against?: LogitRows;
  /** How many of the best tokens to give for each position. */
  top?: number;
}

/** Each list has a value for every token but the first. */
export interface Scores {
  logprobs: number[];
  top?: Logprobs["top"][];
  /** The other model's log-probability; the KL divergence of this model from it; whether their top tokens agree. */
  against?: { logprobs: number[]; divergences: number[]; agreements: boolean[] };
}

export function logSumExp(logits: Float32Array): { best: number; total: number } {
  let best = 0;
  for (let id = 1; id < logits.length; id++) if (logits[id] > logits[best]) best = id;
  let sum = 0;
  for (let id = 0; id < logits.length; id++) sum += Math.exp(logits[id] - logits[best]);
  return { best, total: logits[best] + Math.log(sum) };
}

export class Scorer {
  readonly scores: Scores;
  private readonly row: Uint8Array;
  private readonly values: Float32Array;
  private readonly crc: Uint32Array;

  constructor(
    private readonly tokens: readonly number[],
    vocab: number,
    private readonly files: ScoreFiles,
  ) {
    this.scores = {
      logprobs: [],
      ...(files.top ? { top: [] } : {}),
      against: files.against && { logprobs: [], divergences: [], agreements: [] },
    };
    this.row = new Uint8Array(logitRowBytes(vocab));
    this.values = new Float32Array(this.row.buffer, 0, vocab);
    this.crc = new Uint32Array(this.row.buffer, 4 * vocab);
  }

  readonly take = (position: number, logits: Float32Array): void => {
    const { row, values, crc, scores } = this;
    const { save, against } = this.files;
    const next = this.tokens[position + 1];
    const own = logSumExp(logits);
    if (!Number.isFinite(own.total))
      throw new WasteError(
        "malformed",
        "the model gave logits that are not finite: its weights are damaged, or its keys or values overflow the f16 KV cache, which --exact avoids",
      );
    scores.logprobs.push(logits[next] - own.total);
    scores.top?.push(bestOf(logits, this.files.top ?? 0).map((id) => ({ id, logprob: logits[id] - own.total })));
    if (save) {
      values.set(logits);
      crc[0] = Bun.hash.crc32(values);
      attempt(`write ${save.path}`, () => writeAt(save.fd, row, save.offset + position * row.length));
    }
    if (!against || !scores.against) return;
    const count = attempt(`read ${against.path}`, () =>
      readAt(against.fd, row, against.offset + position * row.length),
    );
    if (count < row.length || crc[0] !== Bun.hash.crc32(values))
      throw new WasteError("malformed", `${against.path} is damaged: save the logits again`);
    const other = logSumExp(values);
    let divergence = 0;
    for (let id = 0; id < values.length; id++) {
      const logprob = values[id] - other.total;
      divergence += Math.exp(logprob) * (logprob - (logits[id] - own.total));
    }
    scores.against.logprobs.push(values[next] - other.total);
    scores.against.divergences.push(Math.max(0, divergence));
    scores.against.agreements.push(own.best === other.best);
  };
}
