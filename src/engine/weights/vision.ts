// A model's image tower. Its weights are read a block at a time for each image, which takes a twentieth of the time
// that the arithmetic does, and spares the expert cache their 434 MiB.

import path from "node:path";
import type { Picture } from "../../image/picture.ts";
import { MERGE } from "../../image/settings.ts";
import type { Weight } from "../../models/network.ts";
import { type VisionConfig, visionSchema } from "../../models/vision/config.ts";
import { isVisionTensor, VISION_FILE } from "../../models/vision/tensors.ts";
import { fitsTower, isReshaped, Tower } from "../../models/vision/tower.ts";
import type { Compute } from "../../native/compute.ts";
import { Matrix } from "../../native/formats/matrix.ts";
import { Arena, type Block } from "../../native/memory.ts";
import { dequantize } from "../../native/ops/encode.ts";
import { Tensor } from "../../native/tensor.ts";
import { matchTensors } from "../../plan/resolved-model.ts";
import { type ModelOnDisk, matrixShape, type StoredTensor } from "../../tensors/stored-model.ts";
import {
  bufferBytes,
  PIECE_BYTES,
  planRead,
  type ReadAt,
  readTensor,
  tensorError,
} from "../../tensors/tensor-reader.ts";
import { attempt, WasteError } from "../../util/errors.ts";
import { parseJson, validate } from "../../util/files.ts";
import { PAGE, product, roundUp, sum } from "../../util/units.ts";

/** A weight of another shape than its tensor's is dequantised, into this many bytes after the tensor's buffer. */
const floatBytes = (weight: Weight): number => (isReshaped(weight) ? roundUp(4 * product(weight.shape), PAGE) : 0);

export class Vision {
  private readonly tower: Tower;
  private readonly stored: Map<Matrix, { weight: Weight; entry: StoredTensor }>;
  /** The memory for the weights of the tower's largest stage. */
  private readonly stageBytes: number;

  constructor(
    { tensors, index }: ModelOnDisk,
    readonly config: VisionConfig,
  ) {
    this.tower = new Tower(config, tensors);
    const own = { tensors: tensors.filter(({ name }) => isVisionTensor(name)), prefix: "", index };
    const matched = matchTensors(this.tower.weights, own, fitsTower, VISION_FILE);
    this.stored = new Map(matched.map((match) => [match.weight.matrix, match]));
    const bytesOf = (stage: Matrix[]): number =>
      sum(this.weightsOf(stage).map(({ weight, entry }) => bufferBytes(entry) + floatBytes(weight)));
    this.stageBytes = Math.max(...this.tower.stages.map(bytesOf));
  }

  /** The memory that encoding an image of this many tokens takes, apart from its result. */
  workBytes(tokens: number): number {
    return this.stageBytes + PIECE_BYTES + PAGE + this.tower.activationBytes(tokens);
  }

  /** Writes an image's embedding to `out`. It yields the share of the work that is done. */
  *encode(cpu: Compute, out: Tensor, picture: Picture, read: ReadAt): Generator<number, void, void> {
    const side = MERGE * this.config.patch_size;
    if (
      picture.columns % side !== 0 ||
      picture.pixels.length !== 3 * side * side * out.rows ||
      out.rows % (picture.columns / side) !== 0
    )
      throw new WasteError("argument", "an image was prepared for another model");
    using arena = new Arena(this.workBytes(out.rows), true);
    const buffer = arena.allocate(this.stageBytes, PAGE);
    const bounce = arena.allocate(PIECE_BYTES, PAGE).bytes;
    yield* this.tower.encode(cpu, out, picture, arena, (stage) => this.load(cpu, stage, buffer, read, bounce));
  }

  private weightsOf(stage: Matrix[]): { weight: Weight; entry: StoredTensor }[] {
    return stage.flatMap((matrix) => this.stored.get(matrix) ?? []);
  }

  /** Reads one stage's weights into `buffer`. */
  private load(cpu: Compute, stage: Matrix[], buffer: Block, read: ReadAt, bounce: Uint8Array): void {
    let free = buffer;
    for (const { weight, entry } of this.weightsOf(stage)) {
      const { rows, cols } = matrixShape(entry.shape);
      const matrix = isReshaped(weight) ? new Matrix(rows, cols) : weight.matrix;
      const tensor = planRead(entry, isReshaped(weight) ? "rows" : "none", matrix, free);
      const fault = attempt(`read ${entry.file}`, () => readTensor(read, tensor, bounce));
      if (fault) throw tensorError(entry, fault);
      const floats = free.slice(bufferBytes(entry), floatBytes(weight));
      free = free.slice(bufferBytes(entry) + floats.length);
      if (matrix === weight.matrix) continue;
      dequantize(cpu, Tensor.over(floats, rows, cols), matrix);
      weight.matrix.bind({ format: "F32" }, floats);
    }
  }
}

/** Undefined if the model has no tower. `hidden` is the text model's width. */
export function readVision(model: ModelOnDisk, hidden: number): Vision | undefined {
  if (!model.tensors.some(({ name }) => isVisionTensor(name))) return undefined;
  const [bytes, file] = [model.readFile(VISION_FILE), path.join(model.path, VISION_FILE)];
  if (!bytes) throw new WasteError("malformed", `${file} is missing, and images need it`);
  const config = validate(visionSchema, parseJson(bytes, file), file);
  if (config.text_hidden_size !== hidden)
    throw new WasteError("malformed", `${file}: text_hidden_size is not the model's ${hidden}`);
  return new Vision(model, config);
}
