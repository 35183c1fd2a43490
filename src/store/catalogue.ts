// The models that waste knows by a short name, with enough of their plans to choose among them without the network.

import { GIB } from "../util/units.ts";

/** Sizes are bytes, for the default formats and context. */
export interface KnownModel {
  name: string;
  /** The makers' FP8 release where there is one, as it is half the download. */
  hub: string;
  disk: number;
  minimum: number;
  floor: number;
  trunk: number;
  /** The size of the experts that one token uses. */
  workingSet: number;
}

/** From the smallest up, in GiB: on disk, the minimum, the floor, the trunk, the working set. */
const ROWS: [string, string, number[]][] = [
  ["smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct", [0.106, 0.445, 0.472, 0.0675, 0.0467]],
  ["qwen3-0.6b", "Qwen/Qwen3-0.6B-FP8", [0.47, 1.28, 1.43, 0.323, 0.155]],
  ["granite-1b", "ibm-granite/granite-3.1-1b-a400m-instruct", [0.833, 0.715, 0.781, 0.13, 0.177]],
  ["olmoe-7b", "allenai/OLMoE-1B-7B-0125-Instruct", [2.62, 1.37, 1.51, 0.263, 0.283]],
  ["gpt-oss-20b", "openai/gpt-oss-20b", [10.9, 1.17, 1.47, 0.916, 1.18]],
  ["qwen3-30b-a3b", "Qwen/Qwen3-30B-A3B-FP8", [11.2, 1.35, 1.79, 0.776, 0.636]],
  ["qwen3.5-35b-a3b", "Qwen/Qwen3.5-35B-A3B-FP8", [13.1, 1.06, 1.82, 1.32, 0.354]],
  ["kimi-linear", "moonshotai/Kimi-Linear-48B-A3B-Instruct", [18, 0.912, 1.53, 1.11, 0.517]],
  ["qwen3.5-122b-a10b", "Qwen/Qwen3.5-122B-A10B-FP8", [44.7, 1.58, 4.03, 3.34, 1.27]],
  ["gpt-oss-120b", "openai/gpt-oss-120b", [58.5, 1.41, 1.87, 1.22, 1.77]],
  ["minimax-m2.7", "MiniMaxAI/MiniMax-M2.7", [81.3, 2.97, 4.33, 2.05, 2.46]],
  ["qwen3-235b-a22b", "Qwen/Qwen3-235B-A22B-FP8", [84, 2.57, 5.81, 3.97, 4.97]],
  ["deepseek-v4-flash", "deepseek-ai/DeepSeek-V4-Flash", [102, 1.42, 4.6, 4.08, 2.27]],
  ["glm-5.3-flash", "zai-org/GLM-5.3-Flash", [112, 1.88, 5.7, 4.95, 2.96]],
  ["qwen3.5-397b-a17b", "Qwen/Qwen3.5-397B-A17B-FP8", [142, 2.08, 6.15, 5.33, 2.65]],
  ["qwen3-coder-480b", "Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8", [171, 3.61, 8.5, 6.01, 8.19]],
  ["deepseek-v3", "deepseek-ai/DeepSeek-V3", [239, 2.82, 10.3, 9.14, 7.15]],
  ["deepseek-v3.2", "deepseek-ai/DeepSeek-V3.2", [239, 3.05, 10.9, 9.68, 7.15]],
  ["glm-5.2", "zai-org/GLM-5.2-FP8", [264, 2.81, 11.3, 9.99, 7.92]],
  ["glm-5.1", "zai-org/GLM-5.1-FP8", [265, 2.98, 11.7, 10.3, 7.92]],
  ["kimi-k2", "moonshotai/Kimi-K2-Instruct", [362, 2.93, 7.47, 6.36, 7.39]],
  ["kimi-k2.5", "moonshotai/Kimi-K2.5", [362, 2.93, 7.47, 6.36, 7.39]],
  ["deepseek-v4-pro", "deepseek-ai/DeepSeek-V4-Pro", [556, 2.67, 14.8, 14, 8.45]],
  ["k3", "moonshotai/Kimi-K3", [984, 4.36, 31.8, 30.4, 17]],
];

export const KNOWN_MODELS: KnownModel[] = ROWS.map(([name, hub, sizes]) => {
  const [disk, minimum, floor, trunk, workingSet] = sizes.map((size) => Math.round(size * GIB));
  return { name, hub, disk, minimum, floor, trunk, workingSet };
});
