// The hash that tells whether a stored state fits a model: it covers the weights, the arithmetic and the state's layout.

import type { ModelOnDisk } from "../../tensors/stored-model.ts";

/** Raise it when a kernel lays its state out differently, or a result is corrected. Saved sessions then lose their state. */
const STATE_LAYOUT = 1;

/** `arithmetic` is everything else that changes a result. */
export const stateIdentity = (stored: ModelOnDisk, arithmetic: unknown): string =>
  stored.fingerprint(JSON.stringify([STATE_LAYOUT, arithmetic]));
