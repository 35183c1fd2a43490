// Where drafts come from. Every source sees every token of the reply, so it learns how often it is right whether or not
// its drafts are computed.

/** Tokens that may come next, each with the chance that it is right if those before it are. */
export interface Draft {
  tokens: number[];
  chances: number[];
}

export interface DraftSource {
  propose(most: number): Draft;
  /** Takes the reply's next token, and learns from it if it `counts`. */
  see(token: number, counts: boolean): void;
}

/** Each outcome multiplies the weight of the earlier ones by this. */
const DECAY = 0.96;
/** The prior counts as this many outcomes. */
const PRIOR_WEIGHT = 3;

/** How often a source's draft tokens have been right of late. */
export class AcceptanceRate {
  tries = 0;
  private right = 0;

  constructor(private readonly prior: number) {}

  get chance(): number {
    return (this.right + PRIOR_WEIGHT * this.prior) / (this.tries + PRIOR_WEIGHT);
  }

  count(isRight: boolean): void {
    this.tries = DECAY * this.tries + 1;
    this.right = DECAY * this.right + Number(isRight);
  }
}

/** Drafts that the caller's thread hands in: what a grammar forces, or what a small model writes. */
export class ExternalDrafts implements DraftSource {
  private tokens: number[] = [];

  constructor(private readonly acceptance: AcceptanceRate) {}

  /** They start with the reply's next token. */
  offer(tokens: readonly number[]): void {
    this.tokens = [...tokens];
  }

  propose(most: number): Draft {
    const tokens = this.tokens.slice(0, most);
    return { tokens, chances: tokens.map(() => this.acceptance.chance) };
  }

  see(token: number, counts: boolean): void {
    if (this.tokens.length === 0) return;
    const isRight = this.tokens.shift() === token;
    if (counts) this.acceptance.count(isRight);
    if (!isRight) this.tokens = [];
  }
}
