// A sequence's whole state inside a file that a user keeps: its length, its tokens, and then its memory.

import type { Network } from "../../models/network.ts";
import { attempt, WasteError } from "../../util/errors.ts";
import { offsetsOf, readPiece, readPieces, sizesOf, writePieces } from "./pieces.ts";
import type { State, StatePlan } from "./state.ts";
import type { Writer } from "./writer.ts";

/** An open file, and where the state starts in it. */
export interface StatePlace {
  path: string;
  fd: number;
  offset: number;
}

// The flags in the header's second number.
const HAS_LOGITS = 1;
const HAS_F16_KV_CACHE = 2;

const bytesOf = (values: Float64Array): Uint8Array => new Uint8Array(values.buffer);
const memoryOf = (state: State, length: number): Uint8Array[] => [
  state.logitBytes,
  ...state.recurrentBytes,
  ...state.cacheBytes(0, length),
];

/** The state is copied or written before this returns, so the sequence may change before the promise settles. */
export async function writeState(
  { path, fd, offset }: StatePlace,
  identity: string,
  { tokens, hasLogits, state }: { tokens: number[]; hasLogits: boolean; state?: State },
  writer: Writer,
): Promise<void> {
  state?.refiner?.all();
  const flags = (hasLogits ? HAS_LOGITS : 0) | (state?.plan.exact === false ? HAS_F16_KV_CACHE : 0);
  const head = [Float64Array.of(tokens.length, flags), Float64Array.from(tokens)].map(bytesOf);
  const pieces = [...head, ...(state && tokens.length > 0 ? memoryOf(state, tokens.length) : [])];
  const copy = writer.roomFor(sizesOf(pieces));
  if (!copy) return attempt(`write ${path}`, () => writePieces(fd, identity, offset, pieces));
  for (const [index, piece] of pieces.entries()) copy.pieces[index].set(piece);
  const failure = await new Promise((done) => writer.write(copy, { fd, name: identity, start: offset }, done));
  attempt(`write ${path}`, () => {
    if (failure) throw failure;
  });
}

export interface SavedState {
  tokens: number[];
  hasLogits: boolean;
  /** False if the file has changed since it was checked. */
  fill(state: State): boolean;
}

/** Checks all of the file, so that one which does not fit is refused before anything has changed. */
export function checkState(
  { path, fd, offset }: StatePlace,
  identity: string,
  network: Network,
  { maxContext, exact }: StatePlan,
): SavedState {
  const read = (position: number, into: Uint8Array | number): boolean =>
    attempt(`read ${path}`, () => readPiece(fd, identity, position, into));
  const head = new Float64Array(2);
  if (!read(offset, bytesOf(head)))
    throw new WasteError(
      "unsupported",
      `${path} has no state for this conversion of the model, at this precision, on this CPU`,
    );
  const [length, flags] = head;
  if (!Number.isInteger(length) || length < 0) throw new WasteError("malformed", `the state in ${path} is damaged`);
  if (length > maxContext)
    throw new WasteError("context", `${path} holds ${length} tokens, and the context is ${maxContext}`);
  const tokens = new Float64Array(length);
  const { vocab, states, caches } = network;
  const valueBytes = flags & HAS_F16_KV_CACHE ? 2 : 4;
  const cacheSizes = caches.flatMap(({ heads, entry, every }) =>
    Array(heads).fill(valueBytes * Math.floor(length / every) * entry),
  );
  const sizes = length > 0 ? [...[vocab, ...states].map((floats) => 4 * floats), ...cacheSizes] : [];
  const [, tokensAt, ...offsets] = offsetsOf([head.byteLength, tokens.byteLength, ...sizes], offset);
  if (!read(tokensAt, bytesOf(tokens)) || !sizes.every((size, index) => read(offsets[index], size)))
    throw new WasteError("malformed", `the state in ${path} is damaged or cut short`);
  return {
    tokens: [...tokens],
    hasLogits: (flags & HAS_LOGITS) !== 0,
    fill: (state) =>
      attempt(`read ${path}`, () =>
        readPieces(fd, identity, offsets[0], memoryOf(state, length), !exact && valueBytes === 4),
      ),
  };
}
