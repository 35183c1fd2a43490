// Drafts that a pass has computed after a sequence's tokens. They become its tokens one at a time, as the sampler picks
// them. The pass has left the recurrent state before them, so taking the rest back costs nothing.

import type { ExpertCache } from "../../experts/cache.ts";
import type { Screened } from "../../models/forward/decoder.ts";
import type { Drafted, Network } from "../../models/network.ts";
import type { Compute } from "../../native/compute.ts";
import { largest } from "../../native/ops/rowwise.ts";
import type { Tensor } from "../../native/tensor.ts";
import type { State } from "../state/state.ts";

export const blockBytes = ({ draftInputWidth, vocab, hidden }: Network, drafts: number): number =>
  4 * drafts * (draftInputWidth + vocab + hidden);

export interface BlockParts {
  cpu: Compute;
  network: Network;
  cache: ExpertCache;
}

export class DraftBlock implements Drafted {
  readonly inputs: Tensor;
  readonly routes: Int32Array[] = [];
  /** After each draft. */
  private readonly logits: Tensor;
  private readonly headInputs: Tensor;
  private readonly screened: (Screened | undefined)[] = [];
  private accepted = 0;

  constructor(
    private readonly parts: BlockParts,
    private readonly state: State,
    readonly position: number,
    readonly tokens: readonly number[],
  ) {
    const { draftInputWidth, vocab, hidden } = parts.network;
    const memory = state.draftMemory(tokens.length, draftInputWidth + vocab + hidden);
    this.inputs = memory.columns(0, draftInputWidth);
    this.logits = memory.columns(draftInputWidth, vocab);
    this.headInputs = memory.columns(draftInputWidth + vocab, hidden);
  }

  setLogits(draft: number, logits: Float32Array, screened: Screened | undefined): void {
    const input = this.headInputs.row(draft);
    this.logits.row(draft).set(logits);
    if (screened) input.set(screened.input);
    this.screened[draft] = screened && { ...screened, input };
  }

  /** If `token` is the next draft, gives the state its logits. Logits that are not finite are left for a pass to report. */
  accept(token: number): boolean {
    if (token !== this.tokens[this.accepted]) return false;
    const logits = this.logits.view(this.accepted, 1);
    if (Number.isNaN(largest(this.parts.cpu, logits))) return false;
    this.state.setLogits(logits.row(0), this.screened[this.accepted]);
    this.accepted++;
    return true;
  }

  /** Advances the recurrent state, and the experts' use counts, past the accepted draft tokens. */
  commit(): void {
    const { cpu, network, cache } = this.parts;
    const { accepted } = this;
    if (accepted === 0) return;
    const inputs = this.inputs.view(0, accepted);
    const backend = cpu.with({ isAsync: true });
    for (const commit of network.draftCommits) commit(backend, this.state, inputs, this.position);
    backend.finish();
    for (const [bank, routes] of this.routes.entries()) cache.observeAccepted(bank, routes, accepted);
  }
}
