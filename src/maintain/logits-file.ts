// A model's logits over a text, saved so that another conversion can be compared after this one is deleted.
// The file is a line of JSON, the tokens as u32, and then a row for each token that was predicted.

import { dirname } from "node:path";
import { z } from "zod";
import { checkSpace } from "../convert/job/job.ts";
import { type LogitRows, logitRowBytes } from "../engine/scoring.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { openFile, parseJson, readPart, replaceFile, sizeOf, validate, writeAt } from "../util/files.ts";

const START = '{"waste":"logits"';
const schema = z.object({
  version: z.literal(1),
  vocab: z.int().min(1),
  window: z.int().min(1),
  tokens: z.int().min(2),
});

/** The text is cut into windows of `window` positions, each of which starts with an empty context. */
export interface Experiment {
  tokens: readonly number[];
  vocab: number;
  window: number;
}

export interface LogitsFile extends LogitRows, Disposable {
  experiment: Experiment;
}

export const isLogitsFile = (path: string): boolean => readPart(path, 0, START.length).toString("latin1") === START;

/** The file is temporary, and appears at `path` only at `commit`. */
export function createLogitsFile(path: string, experiment: Experiment): LogitsFile & { commit(): void } {
  const { tokens, vocab, window } = experiment;
  const line = `${JSON.stringify({ waste: "logits", version: 1, vocab, window, tokens: tokens.length })}\n`;
  const head = Buffer.concat([Buffer.from(line), new Uint8Array(Uint32Array.from(tokens).buffer)]);
  checkSpace(dirname(path), head.length + (tokens.length - 1) * logitRowBytes(vocab));
  const file = replaceFile(path);
  attempt(`write ${path}`, () => writeAt(file.fd, head, 0));
  return { ...file, path, offset: head.length, experiment };
}

export function openLogitsFile(path: string): LogitsFile {
  if (!isLogitsFile(path)) throw new WasteError("malformed", `${path} is neither a model nor logits from --save`);
  const start = readPart(path, 0, 256);
  const line = start.subarray(0, start.indexOf("\n") + 1);
  const { vocab, window, tokens: count } = validate(schema, parseJson(line, path), path);
  const offset = line.length + 4 * count;
  if (sizeOf(path) !== offset + (count - 1) * logitRowBytes(vocab))
    throw new WasteError("malformed", `${path} is cut short or damaged: save the logits again`);
  const tokens = new Uint32Array(new Uint8Array(readPart(path, line.length, 4 * count)).buffer);
  return { ...openFile(path), path, offset, experiment: { tokens: [...tokens], vocab, window } };
}
