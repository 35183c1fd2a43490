// Compiles a regular expression into a DFA for the strings in which it finds a match.

import { type AST, RegExpParser, visitRegExpAST } from "@eslint-community/regexpp";
import { range } from "../../util/units.ts";
import { SchemaRefusal, type StepBudget } from "./budget.ts";
import { buildLanguage, complement, intersection, type Language } from "./languages.ts";
import { ANY_CHARACTER, intersect, type Ranges, subtract, unite } from "./ranges.ts";

const MAX_PATTERN_LENGTH = 16_384;

const BLOCK_CHARACTERS = 0x800;
let everyCharacter: [number, string][] | undefined;

/** All characters, in blocks, each with its first code point. */
function characterBlocks(): [number, string][] {
  everyCharacter ??= range(0x110000 / BLOCK_CHARACTERS)
    .map((index) => index * BLOCK_CHARACTERS)
    .filter((start) => start !== 0xd800)
    .map((start) => [start, String.fromCodePoint(...range(BLOCK_CHARACTERS).map((i) => start + i))]);
  return everyCharacter;
}

/** Cached sets: the dot, escapes such as `\w`, and Unicode properties. Their number is bounded. */
const namedSets = new Map<string, Ranges>();
/** What a search through all characters costs. It is charged even if the set is known, so that a refusal repeats. */
const PROPERTY_STEPS = 20_000;

/** Finds the characters of a set by running JavaScript's own regular expression over all of Unicode. */
function namedSet(raw: string): Ranges {
  return namedSets.getOrInsertComputed(raw, () => {
    const runs = new RegExp(`${raw}+`, "gu");
    const found = characterBlocks().flatMap(([start, text]) => {
      const width = start > 0xffff ? 2 : 1;
      return [...text.matchAll(runs)].map(({ 0: run, index }): [number, number] => [
        start + index / width,
        start + (index + run.length) / width - 1,
      ]);
    });
    return unite(found);
  });
}

function charactersOf(node: AST.Node): Ranges {
  if (node.type === "Character") return intersect([[node.value, node.value]], ANY_CHARACTER);
  if (node.type === "CharacterClassRange") return intersect([[node.min.value, node.max.value]], ANY_CHARACTER);
  if (node.type !== "CharacterClass") return namedSet(node.raw);
  const members = node.elements.flatMap(charactersOf);
  return node.negate ? subtract(ANY_CHARACTER, members) : unite(members);
}

/** Many schemas have patterns that only the older, laxer syntax takes, such as `[\w-.]` or `\_`. */
function parse(source: string): AST.Pattern {
  const read = (text: string, unicode: boolean): AST.Pattern =>
    new RegExpParser().parsePattern(text, 0, text.length, { unicode });
  try {
    return read(
      source.replace(/\\([_ !"#%&',:;<=>@`~])|\\./g, (all, mark?: string) =>
        mark ? `\\x${mark.charCodeAt(0).toString(16)}` : all,
      ),
      true,
    );
  } catch (error) {
    const pattern = read(source, false);
    visitRegExpAST(pattern, {
      // That syntax would take `\A` or `\p{L}` for plain letters, and an emoji for two characters.
      onCharacterEnter({ raw, value }) {
        if (/^\\[^\W\d_tnvfrb]$/.test(raw) || (value >= 0xd800 && value < 0xe000)) throw error;
      },
    });
    return pattern;
  }
}

/** A state of the nondeterministic automaton. Without `chars`, it goes on without taking a character. */
interface NfaState {
  id: number;
  chars?: Ranges;
  anchor?: "start" | "end";
  next: NfaState[];
}

function buildNfa(alternatives: AST.Element[][], last: NfaState, budget: StepBudget): NfaState {
  let count = last.id;
  const make = (fields: Omit<NfaState, "id">): NfaState => {
    budget.spend(4);
    return { id: ++count, ...fields };
  };
  const sets = new Map<string, Ranges>();
  const either = (options: AST.Element[][], next: NfaState): NfaState =>
    make({ next: options.map((elements) => elements.reduceRight((after, each) => build(each, after), next)) });
  const build = (node: AST.Element, next: NfaState): NfaState => {
    switch (node.type) {
      case "CapturingGroup":
      case "Group":
        if (node.type === "Group" && node.modifiers) throw new SyntaxError("flags cannot be enforced");
        return either(elementsOf(node), next);
      case "Character":
      case "CharacterClass":
      case "CharacterSet": {
        if (!sets.has(node.raw)) budget.spend(PROPERTY_STEPS * (node.raw.match(/\\p/gi)?.length ?? 0));
        return make({ chars: sets.getOrInsertComputed(node.raw, () => charactersOf(node)), next: [next] });
      }
      case "Quantifier": {
        const isEndless = node.max === Number.POSITIVE_INFINITY;
        let rest = make({ next: [next] });
        if (isEndless) rest.next.push(build(node.element, rest));
        for (let i = node.min; !isEndless && i < node.max; i++)
          rest = make({ next: [build(node.element, rest), next] });
        for (let i = 0; i < node.min; i++) rest = build(node.element, rest);
        return rest;
      }
      default:
        if (node.type === "Assertion" && (node.kind === "start" || node.kind === "end"))
          return make({ anchor: node.kind, next: [next] });
        throw new SyntaxError("lookaround, back-references and word boundaries cannot be enforced");
    }
  };
  return either(alternatives, last);
}

const elementsOf = ({ alternatives }: { alternatives: AST.Alternative[] }): AST.Element[][] =>
  alternatives.map(({ elements }) => elements);

/** A DFA state: the NFA states that wait for a character, and whether the text matches if it ends here. */
interface Subset {
  waiting: NfaState[];
  isFinal: boolean;
}

/** The subset construction. A match may start at any character, and once there is one, any text may follow. */
function search(alternatives: AST.Element[][], budget: StepBudget): Language {
  const last: NfaState = { id: 0, next: [] };
  const first = buildNfa(alternatives, last, budget);
  const matched: Subset = { waiting: [{ id: -1, chars: ANY_CHARACTER, next: [last] }], isFinal: true };
  const subsetOf = (starts: NfaState[], isAtStart: boolean): Subset => {
    const reached = new Set([first, ...starts]);
    const spread = (isAtEnd: boolean): void => {
      for (const { chars, anchor, next } of reached)
        if (!chars && (anchor !== "start" || isAtStart) && (anchor !== "end" || isAtEnd))
          for (const nfaState of next) reached.add(nfaState);
    };
    spread(false);
    if (reached.has(last)) return matched;
    const waiting = [...reached].filter(({ chars }) => chars).sort((a, b) => a.id - b.id);
    spread(true);
    budget.spend(4 + reached.size);
    return { waiting, isFinal: reached.has(last) };
  };
  const explore = ({ waiting, isFinal }: Subset) => {
    let parts = [{ chars: ANY_CHARACTER, next: [] as NfaState[] }];
    for (const [chars = [], nfaStates] of Map.groupBy(waiting, (nfaState) => nfaState.chars)) {
      budget.spend(parts.length * (1 + chars.length / 8));
      parts = parts.flatMap((part) => {
        const inside = intersect(part.chars, chars);
        if (inside.length === 0) return part;
        const [outside, next] = [subtract(part.chars, inside), [...part.next, ...nfaStates.map(({ next }) => next[0])]];
        return [{ chars: inside, next }, ...(outside.length > 0 ? [{ ...part, chars: outside }] : [])];
      });
    }
    return { isFinal, edges: parts.map(({ chars, next }) => ({ chars, to: subsetOf(next, false) })) };
  };
  const keyOf = ({ waiting, isFinal }: Subset): string => `${isFinal} ${waiting.map(({ id }) => id)}`;
  return buildLanguage(subsetOf([], true), keyOf, explore, budget);
}

/** A lookahead right after the only `^` is one more pattern for the same string. */
function languageOf(alternatives: AST.Element[][], budget: StepBudget): Language {
  const [[start, ahead, ...rest], ...others] = alternatives;
  if (others.length > 0 || start?.raw !== "^" || ahead?.type !== "Assertion" || ahead.kind !== "lookahead")
    return search(alternatives, budget);
  const wanted = search(
    elementsOf(ahead).map((elements) => [start, ...elements]),
    budget,
  );
  return intersection(
    ahead.negate ? complement(wanted, budget) : wanted,
    languageOf([[start, ...rest]], budget),
    budget,
  );
}

export function compilePattern(source: string, budget: StepBudget): Language {
  if (source.length > MAX_PATTERN_LENGTH)
    throw new SchemaRefusal(`has a pattern over ${MAX_PATTERN_LENGTH} characters`);
  try {
    return languageOf(elementsOf(parse(source)), budget);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    throw new SchemaRefusal(
      `has the pattern ${JSON.stringify(source.slice(0, 200))} (${error.message.split(": ").at(-1)})`,
    );
  }
}
