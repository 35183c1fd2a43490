// A chat format turns messages into a prompt. Whatever a message spells, it stays text.

export interface Message {
  role: "system" | "user" | "assistant";
  content: string;
}

export interface ChatFormat {
  /** The conversation so far, and the opening of the model's turn. */
  prompt(messages: readonly Message[]): number[];
  /** Tokens and text that end the model's turn, besides the model's own end tokens. */
  stopTokens: number[];
  stop: string[];
}
