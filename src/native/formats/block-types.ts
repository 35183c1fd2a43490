// GGUF's quantised types, whose blocks hold their own scales. c/gguf/types.h has the same list, and unpacks each.

export interface BlockType {
  /** The type's number in a GGUF file. */
  id: number;
  /** The weights in a block, and its bytes. */
  columns: number;
  bytes: number;
  /** Whether its levels take a whole signed byte. */
  hasByteLevels?: boolean;
}

/** MXFP4_BLOCKS is what GGUF calls MXFP4. It differs from a checkpoint's in the order of its bytes. */
export const BLOCK_TYPES = {
  Q4_0: { id: 2, columns: 32, bytes: 18 },
  Q4_1: { id: 3, columns: 32, bytes: 20 },
  Q5_0: { id: 6, columns: 32, bytes: 22 },
  Q5_1: { id: 7, columns: 32, bytes: 24 },
  Q8_0: { id: 8, columns: 32, bytes: 34, hasByteLevels: true },
  Q2_K: { id: 10, columns: 256, bytes: 84 },
  Q3_K: { id: 11, columns: 256, bytes: 110 },
  Q4_K: { id: 12, columns: 256, bytes: 144 },
  Q5_K: { id: 13, columns: 256, bytes: 176 },
  Q6_K: { id: 14, columns: 256, bytes: 210 },
  IQ2_XXS: { id: 16, columns: 256, bytes: 66 },
  IQ2_XS: { id: 17, columns: 256, bytes: 74 },
  IQ3_XXS: { id: 18, columns: 256, bytes: 98 },
  IQ4_NL: { id: 20, columns: 32, bytes: 18, hasByteLevels: true },
  IQ3_S: { id: 21, columns: 256, bytes: 110 },
  IQ2_S: { id: 22, columns: 256, bytes: 82 },
  IQ4_XS: { id: 23, columns: 256, bytes: 136, hasByteLevels: true },
  MXFP4_BLOCKS: { id: 39, columns: 32, bytes: 17 },
} as const satisfies Record<string, BlockType>;

export type BlockFormat = keyof typeof BLOCK_TYPES;

export const isBlockFormat = (format: string): format is BlockFormat => Object.hasOwn(BLOCK_TYPES, format);
