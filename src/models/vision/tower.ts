// Moonshot's image tower and projector. Patches are ordered token by token, so that merging them is only a change of
// shape.

import type { Picture } from "../../image/picture.ts";
import { fillPatch } from "../../image/prepare.ts";
import { MERGE } from "../../image/settings.ts";
import type { Backend } from "../../native/backend.ts";
import type { Matrix } from "../../native/formats/matrix.ts";
import type { Arena } from "../../native/memory.ts";
import { type AttentionShape, cacheOver } from "../../native/ops/attention.ts";
import { Tensor } from "../../native/tensor.ts";
import { product, range, sum } from "../../util/units.ts";
import { Builder } from "../builder.ts";
import { layerNorm, norm } from "../layers/norm.ts";
import type { Projection, Role, Weight } from "../network.ts";
import type { VisionConfig } from "./config.ts";
import { addPosition, fillAngles, placeOf } from "./positions.ts";

/** The patches that go through an operation together. */
const CHUNK = 256;
/** The patches that make one token. */
const GROUP = MERGE * MERGE;
const LAYERNORM_EPS = 1e-5;

/** Loads a stage's weights, which replace those of the stage before. */
export type Loader = (matrices: Matrix[]) => void;

function linear(b: Builder, name: string, rows: number, cols: number, hasBias: boolean, role?: Role): Projection {
  const weight = b.matrix(name, rows, cols, role);
  const bias = hasBias ? b.bias(name, rows) : undefined;
  return (backend, out, x) => {
    backend.matmul(out, weight, x);
    if (bias) backend.addBias(out, bias);
  };
}

export class Tower {
  readonly weights: Weight[];
  /** The weights that are needed at one time: the embedding's, each block's, and those of the projector. */
  readonly stages: Matrix[][];
  /** transformers holds wqkv as three matrices, whose rows it orders so that a head's halves pair, not neighbours. */
  private readonly isSplit: boolean;
  private readonly embed: Projection;
  private readonly table: Matrix;
  private readonly blocks;
  private readonly exit;
  /** The widths of the activations that are kept for every patch, and of those that are needed for one chunk only. */
  private readonly widths;

  /** `tensors` are those that are stored, which tell how queries and keys are laid out. */
  constructor(
    readonly config: VisionConfig,
    tensors: { name: string }[] = [],
  ) {
    this.isSplit = tensors.some(({ name }) => name === "vision_tower.encoder.blocks.0.attn.q_proj.weight");
    const {
      vt_hidden_size: hidden,
      qkv_hidden_size: inner,
      vt_intermediate_size: wide,
      text_hidden_size: out,
    } = config;
    const { attn_bias, linear_bias, projector_ln_eps: projectorEps } = config;
    const towerNorm = (b: Builder, name: string): Projection =>
      config.norm_type === "rmsnorm"
        ? norm(b, name, hidden, { eps: config.vt_rms_eps })
        : layerNorm(b, name, hidden, LAYERNORM_EPS);
    const root = new Builder();
    const [b, projector] = [root.scope("vision_tower"), root.scope("mm_projector")];
    const [pixels, cells] = [3 * config.patch_size ** 2, config.init_pos_emb_height * config.init_pos_emb_width];
    this.embed = linear(b, "patch_embed.proj", hidden, pixels, config.patch_embed_proj_bias, "embedding");
    this.table = b.matrix("patch_embed.pos_emb", cells, hidden, "embedding");
    this.blocks = range(config.vt_num_hidden_layers).map((index) => {
      const block = b.scope(`encoder.blocks.${index}`);
      return {
        norm0: towerNorm(block, "norm0"),
        qkv: this.isSplit
          ? ["q", "k", "v"].map((name) => linear(block, `attn.${name}_proj`, inner, hidden, attn_bias))
          : [linear(block, "wqkv", 3 * inner, hidden, attn_bias)],
        out: linear(block, "wo", hidden, inner, attn_bias),
        norm1: towerNorm(block, "norm1"),
        up: linear(block, "mlp.fc0", wide, hidden, linear_bias),
        down: linear(block, "mlp.fc1", hidden, wide, linear_bias),
      };
    });
    // The first projector has biases and a norm before it, and the second has only a norm after it.
    const isFirst = config.mm_projector_type === "patchmerger";
    this.exit = {
      norm: towerNorm(b, "encoder.final_layernorm"),
      pre: isFirst ? layerNorm(projector, "pre_norm", hidden, projectorEps) : undefined,
      first: linear(projector, "proj.0", GROUP * hidden, GROUP * hidden, isFirst),
      second: linear(projector, "proj.2", out, GROUP * hidden, isFirst),
      post: isFirst ? undefined : norm(projector, "post_norm", out, { eps: projectorEps }),
    };
    this.weights = root.declared.weights;
    const stages = Map.groupBy(this.weights, ({ name }) => /patch_embed|blocks\.\d+/.exec(name)?.[0]);
    this.stages = [...stages.values()].map((weights) => weights.map(({ matrix }) => matrix));
    this.widths = {
      patches: { x: hidden, q: inner, cache: 2 * inner, angles: inner / config.vt_num_attention_heads },
      chunk: { pixels, y: hidden, qkv: 3 * inner, mixed: inner, wide },
    };
  }

  /** The memory that `encode` allocates for an image of this many tokens. */
  activationBytes(tokens: number): number {
    const { patches, chunk } = this.widths;
    const total = (widths: object): number => sum(Object.values(widths).map((width) => width + 16));
    return 4 * (GROUP * tokens * total(patches) + Math.min(CHUNK, GROUP * tokens) * total(chunk));
  }

  /** out = a row for each of the picture's tokens. It yields the fraction that is done. */
  *encode(backend: Backend, out: Tensor, picture: Picture, arena: Arena, load: Loader): Generator<number, void, void> {
    const { config, exit } = this;
    const { vt_num_attention_heads: heads, qkv_hidden_size: inner } = config;
    const [dim, patches] = [inner / heads, GROUP * out.rows];
    const allocate = <Name extends string>(rows: number, widths: Record<Name, number>) =>
      Object.fromEntries(
        Object.entries<number>(widths).map(([name, cols]) => [name, Tensor.allocate(arena, rows, cols)]),
      ) as Record<Name, Tensor>;
    const all = allocate(patches, this.widths.patches);
    const scratch = allocate(Math.min(CHUNK, patches), this.widths.chunk);
    const cache = cacheOver(all.cache.reshape(2 * dim), heads);
    const shape: AttentionShape = {
      heads,
      keyDim: dim,
      valueOffset: dim,
      valueDim: dim,
      scale: dim ** -0.5,
      isBidirectional: true,
    };
    const chunks = range(Math.ceil(patches / CHUNK)).map((index) => {
      const [first, rows] = [index * CHUNK, Math.min(CHUNK, patches - index * CHUNK)];
      const views = Object.entries(scratch).map(([name, tensor]) => [name, tensor.view(0, rows)]);
      const own = { x: all.x.view(first, rows), q: all.q.view(first, rows), angles: all.angles.view(first, rows) };
      return { first, ...(Object.fromEntries(views) as typeof scratch), ...own };
    });

    load(this.stages[0]);
    for (const { first, x, angles, pixels, y } of chunks) {
      for (let row = 0; row < x.rows; row++) {
        const place = placeOf(first + row, picture, config);
        fillPatch(pixels.row(row), picture, place.x, place.y, config);
        addPosition(x.row(row), this.table.floats.floats(), place, config);
        fillAngles(angles.row(row), place, config);
      }
      this.embed(backend, y, pixels);
      backend.add(x, y);
      yield 0;
    }
    for (const [index, w] of this.blocks.entries()) {
      load(this.stages[1 + index]);
      for (const { first, x, y, qkv, q, angles } of chunks) {
        w.norm0(backend, y, x);
        const width = qkv.cols / w.qkv.length;
        for (const [part, project] of w.qkv.entries()) project(backend, qkv.columns(part * width, width), y);
        backend.rotate(qkv.columns(0, 2 * inner), angles, { width: dim, from: 0, isInterleaved: !this.isSplit });
        backend.copy(q, qkv.columns(0, inner));
        backend.appendToCache(cache, first, qkv.columns(inner, inner), qkv.columns(2 * inner, inner));
        yield index / this.blocks.length;
      }
      for (const { x, y, q, mixed, wide } of chunks) {
        backend.attend(mixed, q, cache, 0, shape);
        w.out(backend, y, mixed);
        backend.add(x, y);
        w.norm1(backend, y, x);
        w.up(backend, wide, y);
        backend.gelu(wide, "tanh");
        w.down(backend, y, wide);
        backend.add(x, y);
        yield (index + 0.5) / this.blocks.length;
      }
    }
    load(this.stages[1 + this.blocks.length]);
    for (const { first, x, y } of chunks) {
      const [merged, between] = [x, y].map((tensor) => tensor.reshape(GROUP * x.cols));
      const rows = out.view(first / GROUP, merged.rows);
      exit.norm(backend, x, x);
      exit.pre?.(backend, x, x);
      exit.first(backend, between, merged);
      backend.gelu(between, "erf");
      exit.second(backend, rows, between);
      exit.post?.(backend, rows, rows);
      yield 1;
    }
  }
}

/** The two weights that containers store in more than one shape, and that are therefore turned into floats. */
export const isReshaped = ({ role }: Weight): boolean => role === "embedding";

export function fitsTower(weight: Weight, shape: number[]): boolean {
  return isReshaped(weight) ? product(shape) === product(weight.shape) : String(shape) === String(weight.shape);
}
