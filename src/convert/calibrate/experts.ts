// Encodes a layer's experts for the inputs that they really get, and takes the text through each.

import type { Moe } from "../../models/network.ts";
import type { Compute } from "../../native/compute.ts";
import { clamp, range, sum } from "../../util/units.ts";
import type { ExpertEncoder } from "../encode/expert-encoder.ts";
import type { BankVisitor } from "../job/pipeline.ts";
import type { RawRows } from "../source/checkpoint.ts";
import { Moments, type Sample } from "./moments.ts";
import type { Walk } from "./walk.ts";

/** The rank of the second moments of a layer's input, and of one expert's. */
const LAYER_RANK = 64;
const EXPERT_RANK = 32;
/** Early layers need a higher rank for the first positions that they emphasise. */
const EARLY_EXPERT_RANK = 64;
/** The samples that a layer's moments count for, beside an expert's own. */
const LAYER_EVIDENCE = 100;
/** To calibrate its down projection, an expert with fewer tokens than this borrows some that were routed elsewhere. */
const FEWEST_ROWS = 64;
/** The weight of a borrowed token, against the mean of the expert's own. */
const BORROWED_WEIGHT = 0.25;

export class ExpertCalibrator {
  private readonly layer: Moments;
  private readonly own: Moments;

  constructor(
    cpu: Compute,
    private readonly encoder: ExpertEncoder,
    private readonly walk: Walk,
  ) {
    this.layer = new Moments(cpu);
    this.own = new Moments(cpu);
  }

  /** Call it once the walk has been routed. Each expert that is encoded or read back is then applied to the text. */
  visitor(moe: Moe, calibrates: boolean): Pick<BankVisitor, "encode" | "replay"> {
    const { walk, encoder } = this;
    const replay = (index: number): void => walk.addExpert(moe, index, encoder.matrices);
    let layer: Moments | undefined;
    const encode = (index: number, expert: RawRows[]): void => {
      if (calibrates) {
        layer ??= this.layer.fit(walk.expertInput, walk.samples.map(withoutEmphasis), LAYER_RANK);
        this.encode(moe, index, expert, layer);
      } else {
        encoder.encode(expert);
        replay(index);
      }
    };
    return { encode, replay };
  }

  /** Leaves the record in the encoder's block, and adds the same bits to the walk as replaying that record would. */
  private encode(moe: Moe, index: number, expert: RawRows[], layer: Moments): void {
    const { encoder, walk, own } = this;
    const [routed, rank] = [walk.routed[index], walk.isEarly ? EARLY_EXPERT_RANK : EXPERT_RANK];
    const mine = routed.rows.flatMap((row, place) => {
      const sample = walk.samples[row - walk.probes.rows];
      return sample ? { ...sample, weight: sample.weight * Math.abs(routed.weights[place]), place } : [];
    });
    const feedback = own.fit(walk.expertInput, mine, rank, layer, LAYER_EVIDENCE).feedback();
    encoder.encodeMatrix("gate", expert[0], feedback);
    encoder.encodeMatrix("up", expert[1], feedback);

    const others = borrowedRows(walk.samples, routed.rows);
    const weight = BORROWED_WEIGHT * (sum(mine.map(({ weight }) => weight)) / mine.length || 1);
    const borrowed = others.map((_, i) => ({ row: routed.rows.length + i, weight, emphasis: 1 }));
    walk.addExpert(moe, index, encoder.matrices, others, (gated) => {
      own.fit(gated, [...mine.map((sample) => ({ ...sample, row: sample.place })), ...borrowed], rank);
      encoder.encodeMatrix("down", expert[2], own.feedback());
    });
  }
}

const withoutEmphasis = (sample: Sample): Sample => ({ ...sample, emphasis: 1 });

/** Rows from all over the text, to make up for those that an expert lacks. */
function borrowedRows(all: Sample[], own: number[]): number[] {
  const count = clamp(FEWEST_ROWS - own.length, 0, all.length);
  return range(count)
    .map((i) => all[Math.floor(((i + 0.5) * all.length) / count)].row)
    .filter((row) => !own.includes(row));
}
