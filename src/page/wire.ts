// What the server and the page say to each other.

/** How far a request has come. */
export interface Stage {
  phase: "waiting" | "prefill" | "decode";
  /** While waiting: the requests that will run before it. */
  ahead?: number;
  /** Of the prompt's tokens that have to be computed. */
  done: number;
  total: number;
  secondsLeft?: number;
  /** Of the reply. */
  tokens: number;
  /** In this phase. */
  tokensPerSecond?: number;
}

export interface Ending {
  reason: "stop" | "length" | "context" | "stopped" | "error";
  error?: string;
  promptTokens?: number;
  reusedTokens?: number;
  tokens?: number;
  tokensPerSecond?: number;
}

/** The texts start where the page said that it has them up to. */
export interface ReplyUpdate {
  text: string;
  reasoning: string;
  stage?: Stage;
  ending?: Ending;
}

export interface ModelSummary {
  id: string;
  context: number;
  thinks: boolean;
  seesImages: boolean;
}

export interface EngineStatus {
  /** The server's clock, against which the totals give rates. */
  seconds: number;
  parallel: number;
  requests: (Stage & { number: number; route: string })[];
  totals: Record<"generated" | "bytesRead" | "drafted" | "accepted" | "expertsHit" | "expertsMissed", number>;
  memory: { resident: number; planned: number };
  /** A digit for each expert: 0 if it is only on disk, and otherwise from 1 to 9 by how much it is used. */
  layers: { layer: number; experts: string }[];
}

export interface DocumentText {
  text: string;
  tokens: number;
  /** Such as that some pages have no text. */
  notice?: string;
}
