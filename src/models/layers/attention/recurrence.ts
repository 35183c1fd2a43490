// How every recurrent state is advanced, so that snapshots can be taken of it in the middle of a pass, and drafts can be
// rejected.

import type { Backend } from "../../../native/backend.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import type { Drafted, Span } from "../../network.ts";

/**
 * Cuts the spans at their sequences' snapshot positions, before their drafts, and after `most` tokens. The caller advances `slot` over
 * each in turn.
 */
export function* stretches(
  backend: Backend,
  spans: readonly Span[],
  slot: number,
  most: number = Number.POSITIVE_INFINITY,
): Generator<Span & { drafted?: Drafted }> {
  for (const { state, row, tokens, position } of spans) {
    const certain = Math.min(position + tokens, state.drafted?.position ?? Number.POSITIVE_INFINITY);
    for (let at = position; at < certain; ) {
      const next = state.snapshotPositions.findIndex((checkpoint) => checkpoint > at);
      const end = Math.min(certain, at + most, state.snapshotPositions[next] ?? Number.POSITIVE_INFINITY);
      yield { state, row: row + at - position, tokens: end - at, position: at };
      for (let index = next; state.snapshotPositions[index] === end; index++) {
        backend.finish();
        state.onSnapshotPosition(index, slot);
      }
      at = end;
    }
    const drafts = position + tokens - certain;
    if (drafts > 0)
      yield { state, row: row + tokens - drafts, tokens: drafts, position: certain, drafted: state.drafted };
  }
}

/**
 * Drafts must not change a recurrent state, since it cannot be rolled back. This gives a function that saves the drafts'
 * inputs, of these widths, from which `advance` later updates the state for the drafts that are accepted.
 */
export function replayable<Name extends string>(
  b: Builder,
  slot: number,
  widths: Record<Name, number>,
  advance: (backend: Backend, state: Tensor, x: Record<Name, Tensor>, position: number) => void,
): (backend: Backend, drafted: Drafted, x: Record<Name, Tensor>, row: number) => void {
  const names = Object.keys(widths) as Name[];
  const columns = names.map((name) => b.replayColumns(widths[name]));
  b.declared.draftCommits.push((backend, state, inputs, position) => {
    const x = Object.fromEntries(names.map((name, i) => [name, columns[i](inputs)])) as Record<Name, Tensor>;
    advance(backend, state.recurrent[slot], x, position);
  });
  return (backend, { inputs }, x, row) => {
    for (const [i, name] of names.entries()) backend.copy(columns[i](inputs), x[name].view(row, inputs.rows));
  };
}
