// Drafts that a pass has computed after a sequence's tokens. They become its tokens one at a time, as the sampler picks
// them. The pass has left the recurrent state before them, so taking the rest back costs nothing.

import type { ExpertCache } from "../../experts/cache.ts";
import type { Drafted, Network } from "../../models/network.ts";
import type { Compute } from "../../native/compute.ts";
import { largest } from "../../native/ops/rowwise.ts";
import type { Tensor } from "../../native/tensor.ts";
import type { State } from "../state/state.ts";

export const blockBytes = ({ replayWidth, vocab }: Network, drafts: number): number =>
  4 * drafts * (replayWidth + vocab);

export interface BlockParts {
  cpu: Compute;
  network: Network;
  cache: ExpertCache;
}

export class DraftBlock implements Drafted {
  readonly inputs: Tensor;
  /** After each draft. */
  readonly logits: Tensor;
  readonly routes: Int32Array[] = [];
  private accepted = 0;

  constructor(
    private readonly parts: BlockParts,
    private readonly state: State,
    readonly position: number,
    readonly tokens: readonly number[],
  ) {
    const { replayWidth, vocab } = parts.network;
    const memory = state.draftMemory(tokens.length, replayWidth + vocab);
    this.inputs = memory.columns(0, replayWidth);
    this.logits = memory.columns(replayWidth, vocab);
  }

  /** If `token` is the next draft, gives the state its logits. Logits that are not finite are left for a pass to report. */
  accept(token: number): boolean {
    if (token !== this.tokens[this.accepted]) return false;
    const logits = this.logits.view(this.accepted, 1);
    if (Number.isNaN(largest(this.parts.cpu, logits))) return false;
    this.state.logits.row(0).set(logits.row(0));
    this.accepted++;
    return true;
  }

  /** Takes the recurrent state, and the cache's counts of uses, over the drafts that were accepted. */
  commit(): void {
    const { cpu, network, cache } = this.parts;
    const { accepted } = this;
    if (accepted === 0) return;
    const inputs = this.inputs.view(0, accepted);
    const backend = cpu.with({ isAsync: true });
    for (const replay of network.replays) replay(backend, this.state, inputs, this.position);
    backend.finish();
    for (const [bank, routes] of this.routes.entries()) cache.observeAccepted(bank, routes, accepted);
  }
}
