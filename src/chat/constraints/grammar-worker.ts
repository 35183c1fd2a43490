// The thread that finds the tokens which a schema allows. That is a walk over the vocabulary for each token of a reply.

import { collector } from "../../util/concurrency/collector.ts";
import type { Shape } from "../schemas/schema.ts";
import type { State } from "./automaton.ts";
import { Grammar } from "./grammar.ts";
import type { GrammarReply, GrammarRequest } from "./grammars.ts";
import type { Mask } from "./masks.ts";
import { SortedVocabulary } from "./vocabulary.ts";

const MOST_EXPECTED_BYTES = 256;

const scope = globalThis as unknown as Worker;
/** Inside a string, most tokens leave the state as it was, so the last mask is kept. */
const matchers = new Map<number, { grammar: Grammar; state: State; text: Buffer; mask?: Mask }>();
const collect = collector(64);
let vocabulary: SortedVocabulary;

function serve(request: GrammarRequest): GrammarReply {
  if ("vocabulary" in request) vocabulary = new SortedVocabulary(request.vocabulary);
  if ("forget" in request) matchers.delete(request.forget);
  if (!("matcher" in request)) return {};
  const matcher = matchers.getOrInsertComputed(request.matcher, () => {
    const grammar = new Grammar(request.shape as Shape);
    return { grammar, state: grammar.stateAt([grammar.start(request.style)]), text: Buffer.alloc(0) };
  });
  const { grammar, state: before } = matcher;
  grammar.tidy();
  const { length: known } = matcher.text;
  matcher.text = Buffer.concat([matcher.text, ...request.tokens.map((token) => vocabulary.bytesOf(token))]);
  for (let at = known; at < matcher.text.length; at++) {
    const next = grammar.step(matcher.state, matcher.text[at]);
    if (!next) throw new Error("a token was written that the schema does not allow");
    matcher.state = grammar.recalled(next, matcher.text.subarray(0, at + 1));
  }
  const { mask, dependsOnText } =
    matcher.mask && matcher.state === before
      ? { mask: matcher.mask, dependsOnText: false }
      : vocabulary.allowed(grammar, matcher.state, matcher.text);
  matcher.mask = dependsOnText ? undefined : mask;
  const expected = Buffer.from(grammar.expected(matcher.state, MOST_EXPECTED_BYTES)).toString();
  return { mask, isComplete: matcher.state.isComplete, expected };
}

scope.onmessage = ({ data }: MessageEvent<GrammarRequest>) => {
  try {
    scope.postMessage(serve(data));
  } catch (error) {
    scope.postMessage({ failure: (error as Error).message });
  }
  collect();
};
