// What `verify` finds.

/** A whole file, or with `tensor` or `layer` and `expert`, a part of a large one. */
export interface Damage {
  file: string;
  tensor?: string;
  layer?: number;
  expert?: number;
  /** One line that names it and says what is wrong. */
  message: string;
}

export interface Verdict {
  tensors: number;
  records: number;
  /** Only for a GGUF model, which has no records: the number of its shards. */
  files?: number;
  bytes: number;
  /** Whether the trunk, or each GGUF file, has checksums. Without them, only truncation, zeros and values that are not finite show. */
  hasChecksums: boolean;
  damage: Damage[];
}
