// Formats counts, a request's progress and the end of a reply for the reader.

import { formatDuration } from "../util/units.ts";
import type { Ending, RequestStage } from "./wire.ts";

export const count = (value: number): string => value.toLocaleString("en");
export const counted = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part: number, whole: number): string =>
  whole > 0 ? `${Math.floor((100 * part) / whole)}%` : "–";
export const rate = (perSecond: number): string => perSecond.toFixed(perSecond > 0 && perSecond < 1 ? 2 : 1);

const joined = (...facts: (string | number | false | undefined)[]): string => facts.filter(Boolean).join(" · ");
const speed = (perSecond: number | undefined): string => (perSecond ? `${rate(perSecond)} tokens/s` : "");

export function stageWords({ phase, ahead, done, total, secondsLeft, tokens, tokensPerSecond }: RequestStage): string {
  if (phase === "waiting") return ahead ? `Waiting behind ${counted(ahead, "request")}` : "Waiting";
  if (phase === "decode") return joined("Writing", counted(tokens, "token"), speed(tokensPerSecond));
  const left =
    secondsLeft !== undefined && `${formatDuration(Math.max(1, secondsLeft))} left`.replaceAll(" ", "\u00a0");
  return joined("Reading the prompt", `${count(done)} of ${counted(total, "token")}`, left);
}

const REASONS: Record<Ending["reason"], string> = {
  stop: "",
  length: "Cut short at the server's --max-tokens",
  context: "Cut short: the context is full",
  stopped: "Stopped",
  error: "Failed",
};

export function endingWords({
  reason,
  error,
  tokens,
  tokensPerSecond,
  promptTokens = 0,
  reusedTokens,
}: Ending): string {
  if (error) return `${REASONS[reason]}: ${error}`;
  const reuse = reusedTokens && `${count(reusedTokens)} of ${count(promptTokens)} prompt tokens reused`;
  return joined(REASONS[reason], tokens && counted(tokens, "token"), speed(tokensPerSecond), reuse);
}
