// The thread that finds the tokens which a schema allows. That is a walk over the vocabulary for each token of a reply.

import { collector } from "../../util/concurrency/collector.ts";
import type { Shape } from "../schemas/schema.ts";
import type { State } from "./automaton.ts";
import { Grammar, type Style } from "./grammar.ts";
import type { GrammarReply, GrammarRequest } from "./grammars.ts";
import type { Mask } from "./masks.ts";
import { SortedVocabulary } from "./vocabulary.ts";

const MOST_EXPECTED_BYTES = 256;

const scope = globalThis as unknown as Worker;
const matchers = new Map<number, { text: Buffer; exact: Walk; plain: Walk }>();
const collect = collector(64);
let vocabulary: SortedVocabulary;

/** A reply's way through one grammar. */
class Walk {
  /** Null once the reply has left the grammar. */
  state: State | null;
  /** Inside a string, most tokens leave the state as it was, so the last mask is kept. */
  private last: { state: State; mask: Mask } | undefined;

  constructor(
    readonly grammar: Grammar,
    style: Style,
  ) {
    this.state = grammar.stateAt([grammar.start(style)]);
  }

  /** Takes the bytes of `text` from `from` on, and gives the tokens that may follow. */
  advance(text: Buffer, from: number): Mask | undefined {
    const { grammar } = this;
    grammar.tidy();
    for (let at = from; this.state && at < text.length; at++) {
      const next = grammar.step(this.state, text[at]);
      this.state = next && grammar.recalled(next, text.subarray(0, at + 1));
    }
    const { state, last } = this;
    if (!state) return undefined;
    if (last?.state === state) return last.mask;
    const { mask, dependsOnText } = vocabulary.allowed(grammar, state, text);
    this.last = dependsOnText ? undefined : { state, mask };
    return mask;
  }
}

function serve(request: GrammarRequest): GrammarReply {
  if ("vocabulary" in request) vocabulary = new SortedVocabulary(request.vocabulary);
  if ("forget" in request) matchers.delete(request.forget);
  if (!("matcher" in request)) return {};
  const walk = (isPlain: boolean): Walk => new Walk(new Grammar(request.shape as Shape, isPlain), request.style);
  const matcher = matchers.getOrInsertComputed(request.matcher, () => ({
    text: Buffer.alloc(0),
    exact: walk(false),
    plain: walk(true),
  }));
  const { exact, plain, text: before } = matcher;
  matcher.text = Buffer.concat([before, ...request.tokens.map((token) => vocabulary.bytesOf(token))]);
  const [mask, preferred] = [exact, plain].map((each) => each.advance(matcher.text, before.length));
  if (!exact.state) throw new Error("a token was written that the schema does not allow");
  const likely = plain.state ? plain : exact;
  const expected = Buffer.from(likely.grammar.expected(likely.state as State, MOST_EXPECTED_BYTES)).toString();
  return { mask, preferred, isComplete: exact.state.isComplete, expected };
}

scope.onmessage = ({ data }: MessageEvent<GrammarRequest>) => {
  try {
    scope.postMessage(serve(data));
  } catch (error) {
    scope.postMessage({ failure: (error as Error).message });
  }
  collect();
};
