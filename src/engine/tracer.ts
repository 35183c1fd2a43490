// Writes the routing of every position, as a line of JSON: `tok`, then for each layer with experts their ids, ascending,
// in `layers` and their weights in `weights`; then the `token`, its `sequence` and its `position` there.

import fs from "node:fs";
import type { RouteTap } from "../models/forward/decoder.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { openFile, readPart, sizeOf } from "../util/files.ts";
import type { Sequence } from "./state/sequence.ts";

export class Tracer {
  private readonly fd: number;
  /** The routing of the passes in progress: by state and position, each layer's experts and their weights. */
  private readonly rows = new WeakMap<object, Map<number, [number, number][][]>>();
  private readonly numbers = new WeakMap<object, number>();
  private sequences = 0;
  private lines = 0;

  constructor(private readonly path: string) {
    using _writable = openFile(path, "a");
    if (sizeOf(path) > 0 && String(readPart(path, 0, 7)) !== '{"tok":')
      throw new WasteError("argument", `${path} exists, and is not a trace: name another file`);
    this.fd = openFile(path, "w").fd;
  }

  readonly record: RouteTap = ({ state, position, experts, weights }) => {
    const positions = this.rows.get(state) ?? new Map();
    const chosen = Array.from(experts, (expert, rank) => [expert, Number(weights[rank].toPrecision(5))]);
    this.rows.set(
      state,
      positions.set(position, [...(positions.get(position) ?? []), chosen.sort((a, b) => a[0] - b[0])]),
    );
  };

  /** Call it when a pass has ended, before its tokens are added to its sequences. */
  write(entries: Iterable<{ sequence: Sequence; tokens: number[] }>): void {
    for (const { sequence, tokens } of entries) {
      if (!this.numbers.has(sequence)) this.numbers.set(sequence, this.sequences++);
      for (const [at, token] of tokens.entries()) {
        const position = sequence.tokens.length + at;
        const layers = this.rows.get(sequence.state as object)?.get(position) ?? [];
        const [ids, weights] = [0, 1].map((field) => layers.map((layer) => layer.map((pair) => pair[field])));
        const line = {
          tok: this.lines++,
          layers: ids,
          weights,
          token: token < 0 ? null : token,
          sequence: this.numbers.get(sequence),
          position,
        };
        attempt(`write ${this.path}`, () => fs.writeFileSync(this.fd, `${JSON.stringify(line)}\n`));
      }
    }
  }

  /** Call it when a state enters a pass. */
  clear(state: object): void {
    this.rows.delete(state);
  }

  close(): void {
    fs.closeSync(this.fd);
  }
}
