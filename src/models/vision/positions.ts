// Where a patch lies, and the two ways in which the tower is told: a learnt embedding, and rotary angles.

import type { Picture } from "../../image/picture.ts";
import { MERGE } from "../../image/settings.ts";
import { clamp } from "../../util/units.ts";
import type { VisionConfig } from "./config.ts";

/** A patch's column and row, and the size of its picture, all in patches. */
export interface Place {
  x: number;
  y: number;
  across: number;
  down: number;
}

/** `index` counts the patches token by token. */
export function placeOf(index: number, { pixels, columns }: Picture, { patch_size: side }: VisionConfig): Place {
  const [across, down] = [columns / side, pixels.length / 3 / columns / side];
  const [token, corner] = [Math.floor(index / MERGE ** 2), index % MERGE ** 2];
  const x = ((token * MERGE) % across) + (corner % MERGE);
  const y = Math.floor((token * MERGE) / across) * MERGE + Math.floor(corner / MERGE);
  return { x, y, across, down };
}

/** PyTorch's cubic, whose a is -0.75 where Pillow's is -0.5. */
const cubic = (t: number): number => (t < 1 ? (1.25 * t - 2.25) * t * t + 1 : -0.75 * (((t - 5) * t + 8) * t - 4));

const FILTERS = {
  bilinear: { steps: [0, 1], shareAt: (t: number): number => 1 - t },
  bicubic: { steps: [-1, 0, 1, 2], shareAt: cubic },
};

/** out += the table, stretched over the picture without antialiasing. It is [height][width][out.length]. */
export function addPosition(out: Float32Array, table: Float32Array, place: Place, c: VisionConfig): void {
  const { steps, shareAt } = FILTERS[c.pos_emb_interpolation_mode];
  const neighbours = (at: number, length: number, cells: number): [number, number][] => {
    const exact = ((at + 0.5) * cells) / length - 0.5;
    return steps
      .map((step) => Math.floor(exact) + step)
      .map((cell) => [clamp(cell, 0, cells - 1), shareAt(Math.abs(exact - cell))]);
  };
  for (const [row, rowShare] of neighbours(place.y, place.down, c.init_pos_emb_height))
    for (const [column, share] of neighbours(place.x, place.across, c.init_pos_emb_width))
      for (let i = 0, at = (row * c.init_pos_emb_width + column) * out.length; i < out.length; i++)
        out[i] += rowShare * share * table[at + i];
}

/** out = the cosines, then the sines. A head's pairs are rotated by column and by row alternately. */
export function fillAngles(out: Float32Array, { x, y }: Place, { rope_theta: theta = 10000 }: VisionConfig): void {
  const pairs = out.length / 2;
  for (let pair = 0; pair < pairs; pair++) {
    const angle = (pair % 2 ? y : x) * theta ** (-(pair - (pair % 2)) / pairs);
    [out[pair], out[pairs + pair]] = [Math.cos(angle), Math.sin(angle)];
  }
}
