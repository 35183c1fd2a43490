// The types of GGUF's tensors, by their numbers: those that waste runs, and the names of the others, for refusing them.

import { BLOCK_TYPES, type BlockFormat } from "../native/formats/block-types.ts";
import { WasteError } from "../util/errors.ts";
import { quoted, type TensorInfo } from "./header.ts";

export type TensorType = "F32" | "F16" | "BF16" | "I32" | BlockFormat;

const TYPES = new Map<number, TensorType>([
  [0, "F32"],
  [1, "F16"],
  [26, "I32"],
  [30, "BF16"],
  ...Object.entries(BLOCK_TYPES).map(([name, { id }]): [number, TensorType] => [id, name as BlockFormat]),
]);

/** Each run of names has consecutive numbers, from its key on. */
const named = (runs: Record<number, string>): Map<number, string> =>
  new Map(
    Object.entries(runs).flatMap(([id, run]) => run.split(" ").map((name, i) => [Number(id) + i, name] as const)),
  );

const LLAMA_CPP_TYPES = named({
  9: "Q8_1",
  15: "Q8_K",
  19: "IQ1_S",
  24: "I8 I16",
  27: "I64 F64 IQ1_M",
  31: "Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 TQ1_0 TQ2_0",
  40: "NVFP4 Q1_0 Q2_0 F8_E4M3",
});

/** ik_llama.cpp numbers its own types from 133 on. Those from 200 on have their rows interleaved. */
const FIRST_IK_TYPE = 133;
const IK_TYPES = named({
  133: "Q6_0 IQ1_BN IQ2_BN",
  137: "IQ2_K IQ3_K IQ4_K IQ5_K IQ6_K",
  144: "IQ4_KS IQ2_KS IQ4_KSS",
  152: "IQ5_KS IQ2_KT IQ3_KT IQ4_KT IQ3_KS IQ2_KL IQ1_KT",
});

/** It throws for a type that waste cannot run. */
export function typeOf({ name, type }: TensorInfo, source: string): TensorType {
  const known = TYPES.get(type);
  if (known) return known;
  const title = LLAMA_CPP_TYPES.get(type) ?? IK_TYPES.get(type) ?? `number ${type}`;
  const whose = type >= FIRST_IK_TYPE && type < 400 ? "which only ik_llama.cpp runs" : "which waste does not run";
  throw new WasteError(
    "unsupported",
    `${source}: the tensor ${quoted(name)} has the type ${title}, ${whose}: choose another quantisation, such as Q4_K_M`,
  );
}
