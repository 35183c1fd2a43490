// The experts that a pass needs in one layer, and how far each has come.

/** Not pinned yet. */
export const WAITING = 0;
/** Pinned in a slot that it already had. Its read may still be in progress. */
export const PINNED_EXISTING = 1;
/** Pinned in a slot that was allocated for this demand. */
export const PINNED_NEW = 2;
/** Computed and unpinned. */
export const RELEASED = 3;

/** The experts are in ascending order. The cache's methods take an index into the list. */
export class RequiredExperts {
  bank = 0;
  count = 0;
  readonly experts: Int32Array;
  readonly states: Uint8Array;
  /** Whether each expert has been counted as a hit or a miss. */
  readonly counted: Uint8Array;

  constructor(maxExperts: number) {
    this.experts = new Int32Array(maxExperts);
    this.states = new Uint8Array(maxExperts);
    this.counted = new Uint8Array(maxExperts);
  }
}
