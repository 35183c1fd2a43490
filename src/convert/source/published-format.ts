// How a checkpoint is quantised, as far as its config tells, and whether that can be converted. `plan` and `convert` both
// ask here, before they read a shard.

import { z } from "zod";
import type { Config } from "../../container/manifest.ts";
import { MX_GROUP, VECTOR_DIM } from "../../native/formats/formats.ts";
import { WasteError } from "../../util/errors.ts";
import type { Source } from "./source.ts";
import { FP8_ROW_GROUP, type SourceEncoding } from "./source-tensor.ts";

const USUAL_FP8_BLOCK = [128, 128];
const USUAL_INT4_GROUP = 32;

/** Tools that describe their work in a file of its own, and may leave the config as it was. */
const QUANTIZER_FILES = {
  "hf_quant_config.json": "modelopt",
  "quantize_config.json": "gptq",
  "quant_config.json": "awq",
};

/** A key that is null, or of another type, counts as absent. */
const optional = <Schema extends z.ZodType>(schema: Schema) => schema.optional().catch(undefined);
const block = optional(z.array(z.int().min(1)).length(2));

/** One of the `config_groups` of compressed-tensors. */
const schemeSchema = z.object({
  format: optional(z.string()),
  weights: optional(
    z.object({
      type: optional(z.string()),
      num_bits: optional(z.number()),
      symmetric: optional(z.boolean()),
      strategy: optional(z.string()),
      group_size: optional(z.int().min(1)),
      block_structure: block,
      actorder: z.unknown().optional(),
    }),
  ),
  input_activations: optional(z.object({ dynamic: z.unknown().optional() })),
});

const schema = z.looseObject({
  quant_method: optional(z.string()),
  quant_algo: optional(z.string()),
  format: optional(z.string()),
  fmt: optional(z.string()),
  weight_block_size: block,
  config_groups: z.record(z.string(), schemeSchema.catch({})).catch({}),
});

type Quantization = z.output<typeof schema>;
/** A string names what cannot be converted, in words that can follow "quantised". */
type EncodingOrRefusal = SourceEncoding | string;

function quantizationIn(config: Config): Quantization | undefined {
  const keys: Config = { ...config, ...Object(config.text_config) };
  const found = keys.quantization_config ?? config.quantization_config ?? keys.compression_config;
  return Object.keys(Object(found)).length > 0 ? schema.safeParse(found).data : undefined;
}

/** The rows and columns that share a scale, if the weights are FP8 in blocks. */
export function fp8Block(config: Config): number[] {
  const q = quantizationIn(config);
  const blocks = Object.values(q?.config_groups ?? {}).map(({ weights }) => weights?.block_structure);
  return q?.weight_block_size ?? blocks.find(Boolean) ?? USUAL_FP8_BLOCK;
}

function classifyScheme({ format, weights = {}, input_activations }: z.output<typeof schemeSchema>): EncodingOrRefusal {
  const { num_bits: bits, strategy, group_size: group, block_structure, symmetric, actorder } = weights;
  if (format?.startsWith("nvfp4") || (weights.type === "float" && bits === 4 && group === 16)) return "as NVFP4";
  if (symmetric === false) return `as INT${bits ?? 4} with zero points`;
  if (actorder === true || actorder === "group" || actorder === "dynamic") return "with reordered columns (actorder)";
  if (format === "int-quantized") return `as INT${bits ?? 8} (int-quantized)`;
  if (input_activations && !input_activations.dynamic) return "with static activation scales";
  if (format === "mxfp4-pack-quantized" && (group ?? MX_GROUP) === MX_GROUP) return { format: "MXFP4" };
  if (format === "pack-quantized")
    return (bits ?? 4) === 4 ? { format: "INT4", group: group ?? USUAL_INT4_GROUP } : `as INT${bits}`;
  const isFp8 = (format === "float-quantized" || format === "naive-quantized") && weights.type !== "int";
  if (!isFp8) return `by compressed-tensors in the format ${format ?? "dense"}`;
  if (strategy === "group" || strategy === "tensor_group") return "as FP8 with groups of scales, such as MXFP8";
  return { format: "FP8", group: block_structure?.[1] ?? FP8_ROW_GROUP };
}

function classifyCompressedTensors(q: Quantization): EncodingOrRefusal {
  const sparsity = Object(q.sparsity_config).format ?? "dense";
  if (sparsity !== "dense") return `with ${sparsity} sparsity`;
  if (Object.keys(Object(q.transform_config)).length > 0) return "with rotated weights (transform_config)";
  const schemes = Object.values(q.config_groups);
  const verdicts = (schemes.length > 0 ? schemes : [{}]).map((scheme) =>
    classifyScheme({ ...scheme, format: Object(scheme).format ?? q.format }),
  );
  const refused = verdicts.find((verdict) => typeof verdict === "string");
  return refused ?? (q.kv_cache_scheme ? "with scales for the KV cache (kv_cache_scheme)" : verdicts[0]);
}

function classify(config: Config, { sizes }: Source): EncodingOrRefusal {
  const keys: Config = { ...config, ...Object(config.text_config) };
  const q = quantizationIn(config);
  if (Object(keys.quantization).bits || (q?.bits && q.group_size && !q.quant_method)) return "by MLX";
  if (!q) {
    const tool = Object.entries(QUANTIZER_FILES).find(([file]) => sizes.has(file));
    if (tool) return `by ${tool[1]} (${tool[0]})`;
    return { format: (keys.dtype ?? keys.torch_dtype) === "float32" ? "F32" : "BF16" };
  }
  const implied = q.load_in_4bit || q.load_in_8bit ? "bitsandbytes" : q.weight_block_size && "fp8";
  const method = q.quant_method ?? implied ?? Object(q.producer).name;
  if (method === "compressed-tensors") return classifyCompressedTensors(q);
  if (method === "mxfp4") return { format: "MXFP4" };
  if (method !== "fp8") return `by ${method ?? "an unnamed method"}${q.quant_algo ? ` as ${q.quant_algo}` : ""}`;
  if (q.fmt && !/e4m3(fn)?$/i.test(q.fmt)) return `as FP8 in the format ${q.fmt}`;
  if (q.activation_scheme === "static") return "as FP8 with static activation scales";
  return { format: "FP8", group: q.weight_block_size?.[1] ?? FP8_ROW_GROUP };
}

/** The format of the experts. Only the checkpoint's tensors can settle it. */
export function publishedFormat(config: Config, source: Source): SourceEncoding {
  let verdict = classify(config, source);
  if (typeof verdict !== "string" && (verdict.group ?? 0) % VECTOR_DIM !== 0)
    verdict = `with a scale for every ${verdict.group} columns, which is no multiple of ${VECTOR_DIM},`;
  if (typeof verdict === "string")
    throw new WasteError(
      "unsupported",
      `${source.name}/config.json: a checkpoint quantised ${verdict} is not supported: use the makers' own release, in BF16, F16, F32, FP8, MXFP4 or symmetric INT4`,
    );
  return (Object(config.text_config).expert_dtype ?? config.expert_dtype) === "fp4" ? { format: "MXFP4" } : verdict;
}
