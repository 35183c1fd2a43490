// A model's image tower. Its weights are read a block at a time for each image, which takes a twentieth of the time
// that the arithmetic does, and spares the expert cache their 434 MiB.

import path from "node:path";
import type { Picture } from "../../image/picture.ts";
import { MERGE } from "../../image/settings.ts";
import { isAlwaysFloats } from "../../models/builder.ts";
import type { Weight } from "../../models/network.ts";
import { type VisionConfig, visionSchema } from "../../models/vision/config.ts";
import { isVisionTensor, VISION_FILE } from "../../models/vision/tensors.ts";
import { fitsTower, isReshaped, Tower } from "../../models/vision/tower.ts";
import type { Compute } from "../../native/compute.ts";
import { Matrix } from "../../native/formats/matrix.ts";
import { Arena, type Block } from "../../native/memory.ts";
import { dequantize } from "../../native/ops/encode.ts";
import { Tensor } from "../../native/tensor.ts";
import { matrixShape, type StoredModel, type StoredTensor } from "../../tensors/stored-model.ts";
import { PIECE_BYTES, place, type ReadAt, readTensor, roomsOf, tensorError } from "../../tensors/tensor-reader.ts";
import { attempt, WasteError } from "../../util/errors.ts";
import { parseJson, validate } from "../../util/files.ts";
import { PAGE, product, roundUp, sum } from "../../util/units.ts";

interface TowerWeight {
  weight: Weight;
  entry: StoredTensor;
  /** For its data, its scales, and its floats if it is reshaped. */
  rooms: number[];
}

export class Vision {
  private readonly tower: Tower;
  private readonly stored = new Map<Matrix, TowerWeight>();
  private readonly stageBytes: number;

  constructor(
    model: StoredModel,
    readonly config: VisionConfig,
  ) {
    this.tower = new Tower(config, model.tensors);
    const entries = new Map(
      model.tensors.filter(({ name }) => isVisionTensor(name)).map((entry) => [entry.name, entry]),
    );
    const inconsistent = (what: string): WasteError =>
      new WasteError("malformed", `${model.index}: ${what} ${VISION_FILE}`);
    for (const weight of this.tower.weights) {
      const entry = entries.get(weight.name);
      if (!entry || !fitsTower(weight, entry.shape) || (isAlwaysFloats(weight) && entry.format !== "F32"))
        throw inconsistent(`${weight.name} is missing, or does not fit`);
      const rooms = roomsOf(entry);
      this.stored.set(weight.matrix, {
        weight,
        entry,
        rooms: isReshaped(weight) ? [...rooms, roundUp(4 * product(weight.shape), PAGE)] : rooms,
      });
      entries.delete(weight.name);
    }
    for (const name of entries.keys()) throw inconsistent(`${name} is not explained by`);
    this.stageBytes = Math.max(
      ...this.tower.stages.map((stage) => sum(stage.flatMap((matrix) => this.stored.get(matrix)?.rooms ?? []))),
    );
  }

  /** What encoding an image of this many tokens takes, apart from its result. */
  workBytes(tokens: number): number {
    return this.stageBytes + PIECE_BYTES + PAGE + this.tower.activationBytes(tokens);
  }

  /** It yields the share that is done. */
  *encode(cpu: Compute, out: Tensor, picture: Picture, read: ReadAt): Generator<number, void, void> {
    const side = MERGE * this.config.patch_size;
    if (
      picture.columns % side !== 0 ||
      picture.pixels.length !== 3 * side * side * out.rows ||
      out.rows % (picture.columns / side) !== 0
    )
      throw new WasteError("argument", "an image was prepared for another model");
    const arena = new Arena(this.workBytes(out.rows), true);
    try {
      const buffer = arena.allocate(this.stageBytes, PAGE);
      const bounce = arena.allocate(PIECE_BYTES, PAGE).bytes;
      yield* this.tower.encode(cpu, out, picture, arena, (stage) => {
        let used = 0;
        const take = (bytes: number): Block => {
          used += bytes;
          return buffer.slice(used - bytes, bytes);
        };
        for (const stored of stage.map((matrix) => this.stored.get(matrix) as TowerWeight))
          this.load(cpu, stored, stored.rooms.map(take), read, bounce);
      });
    } finally {
      arena.release();
    }
  }

  private load(cpu: Compute, { weight, entry }: TowerWeight, rooms: Block[], read: ReadAt, bounce: Uint8Array): void {
    const { rows, cols } = matrixShape(entry.shape);
    const stored = isReshaped(weight) ? new Matrix(rows, cols) : weight.matrix;
    const tensor = place(stored, entry, rooms, isReshaped(weight) ? "rows" : "none");
    const fault = attempt(`read ${entry.file}`, () => readTensor(read, tensor, bounce));
    if (fault) throw tensorError(entry, fault);
    if (stored === weight.matrix) return;
    const floats = rooms[tensor.extents.length];
    dequantize(cpu, Tensor.over(floats, rows, cols), stored);
    weight.matrix.bind({ format: "F32" }, floats);
  }
}

/** Undefined if the model has no tower. `hidden` is the text model's width. */
export function readVision(model: StoredModel, hidden: number): Vision | undefined {
  if (!model.tensors.some(({ name }) => isVisionTensor(name))) return undefined;
  const [bytes, file] = [model.readFile(VISION_FILE), path.join(model.folder, VISION_FILE)];
  if (!bytes) throw new WasteError("malformed", `${file} is missing, and images need it`);
  const config = validate(visionSchema, parseJson(bytes, file), file);
  if (config.text_hidden_size !== hidden)
    throw new WasteError("malformed", `${file}: text_hidden_size is not the model's ${hidden}`);
  return new Vision(model, config);
}
