// Sets of strings, as deterministic automata over code points, with bounds on their length beside them.

import { type StepBudget, UNLIMITED } from "./budget.ts";
import { ANY_CHARACTER, hasCode, intersect, type Ranges, subtract, without } from "./ranges.ts";

export interface LanguageState {
  isFinal: boolean;
  edges: { chars: Ranges; to: number }[];
}

/** A DFA whose start is state 0. Every state can reach a final one, so the empty language has no states. */
export type Language = LanguageState[];

/** The strings of a language that have from `min` to `max` characters. */
export interface TextSet {
  language: Language;
  min: number;
  max: number;
}

export const ANY_TEXT: Language = [{ isFinal: true, edges: [{ chars: ANY_CHARACTER, to: 0 }] }];
export const anyLength = (language: Language): TextSet => ({ language, min: 0, max: Number.POSITIVE_INFINITY });

/** Builds a DFA by exploring from `start`. Places with the same key become one state, and dead states are dropped. */
export function buildLanguage<Place>(
  start: Place,
  keyOf: (place: Place) => string | number,
  explore: (place: Place) => { isFinal: boolean; edges: { chars: Ranges; to: Place }[] },
  budget: StepBudget,
): Language {
  const [places, ids, sources] = [[start], new Map([[keyOf(start), 0]]), [[]] as number[][]];
  const states: Language = [];
  for (const place of places) {
    const { isFinal, edges } = explore(place);
    budget.spend(edges.reduce((sum, { chars }) => sum + 2 + chars.length / 4, 4));
    const numbered = edges
      .filter(({ chars }) => chars.length > 0)
      .map(({ chars, to }) => {
        const id = ids.getOrInsertComputed(keyOf(to), () => places.push(to) - 1);
        sources[id] ??= [];
        sources[id].push(states.length);
        return { chars, to: id };
      });
    states.push({ isFinal, edges: numbered });
  }
  const live = new Set(states.flatMap(({ isFinal }, id) => (isFinal ? id : [])));
  for (const id of live) for (const source of sources[id]) live.add(source);
  const kept = new Map([...live].sort((a, b) => a - b).map((id, at) => [id, at]));
  return [...kept.keys()].map((id) => ({
    isFinal: states[id].isFinal,
    edges: states[id].edges.filter(({ to }) => live.has(to)).map(({ chars, to }) => ({ chars, to: kept.get(to) ?? 0 })),
  }));
}

const intersections = new WeakMap<Language, WeakMap<Language, Language>>();

export function intersection(a: Language, b: Language, budget: StepBudget): Language {
  if (a === ANY_TEXT || a === b || b.length === 0) return b;
  if (b === ANY_TEXT || a.length === 0) return a;
  const explore = ([i, j]: number[]) => ({
    isFinal: a[i].isFinal && b[j].isFinal,
    edges: a[i].edges.flatMap((x) => b[j].edges.map((y) => ({ chars: intersect(x.chars, y.chars), to: [x.to, y.to] }))),
  });
  return intersections
    .getOrInsertComputed(a, () => new WeakMap())
    .getOrInsertComputed(b, () => buildLanguage([0, 0], ([i, j]) => i * b.length + j, explore, budget));
}

const complements = new WeakMap<Language, Language>();

export function complement(language: Language, budget: StepBudget): Language {
  if (language.length === 0) return ANY_TEXT;
  const explore = (id: number): LanguageState => {
    const { isFinal = false, edges = [] } = language[id] ?? {};
    const taken = edges.flatMap(({ chars }) => chars);
    return { isFinal: !isFinal, edges: [...edges, { chars: subtract(ANY_CHARACTER, taken), to: language.length }] };
  };
  return complements.getOrInsertComputed(language, () => buildLanguage(0, (id) => id, explore, budget));
}

/** Groups texts by their first code point, and keeps the rest of each. */
export function byFirstCharacter(texts: readonly string[]): Map<number, string[]> {
  const groups = new Map<number, string[]>();
  for (const text of texts) {
    const code = text.codePointAt(0);
    if (code !== undefined) groups.getOrInsert(code, []).push(text.slice(code > 0xffff ? 2 : 1));
  }
  return groups;
}

export function languageOfTexts(texts: readonly string[], budget: StepBudget): Language {
  let count = 0;
  const explore = (rests: readonly string[]) => ({
    isFinal: rests.includes(""),
    edges: [...byFirstCharacter(rests)].map(([code, to]) => ({ chars: [[code, code]] as Ranges, to })),
  });
  return buildLanguage(texts, () => count++, explore, budget);
}

export function languageOfLengths(min: number, max: number, budget: StepBudget): Language {
  const last = Number.isFinite(max) ? max : min;
  const explore = (count: number): LanguageState => ({
    isFinal: count >= min,
    edges: count < max ? [{ chars: ANY_CHARACTER, to: Math.min(count + 1, last) }] : [],
  });
  return buildLanguage(0, (count) => count, explore, budget);
}

export function hasText({ language, min, max }: TextSet, text: string): boolean {
  let [state, count]: [LanguageState | undefined, number] = [language[0], 0];
  for (const character of text) {
    const code = character.codePointAt(0) as number;
    state = language[state?.edges.find(({ chars }) => hasCode(chars, code))?.to ?? -1];
    count++;
  }
  return state?.isFinal === true && min <= count && count <= max;
}

/** Row `n` has, for each state, the length of its shortest ending that has at least `n` characters. */
const endings = new WeakMap<Language, number[][]>();

function shortestEnding(language: Language, state: number, least: number, budget: StepBudget): number {
  if (language.length === 1 && language[0].edges.length > 0) return least;
  const rows = endings.getOrInsertComputed(language, () => {
    const sources = language.map((): number[] => []);
    for (const [id, { edges }] of language.entries()) for (const { to } of edges) sources[to].push(id);
    const lengths = new Map(language.flatMap(({ isFinal }, id) => (isFinal ? [[id, 0]] : [])));
    for (const [id, length] of lengths) for (const source of sources[id]) lengths.getOrInsert(source, length + 1);
    return [language.map((_, id) => lengths.get(id) as number)];
  });
  while (rows.length <= least) {
    budget.spend(language.length);
    const last = rows[rows.length - 1];
    rows.push(language.map(({ edges }) => edges.reduce((best, { to }) => Math.min(best, last[to] + 1), Infinity)));
  }
  return rows[least][state];
}

/** A position in a string: after `count` characters, in this DFA state. `barred` are endings that it must not have. */
export interface TextCursor {
  state: number;
  count: number;
  barred: readonly string[];
}

export const textStart = (barred: readonly string[] = []): TextCursor => ({ state: 0, count: 0, barred });

export const mayEndText = ({ language, min }: TextSet, { state, count, barred }: TextCursor): boolean =>
  language[state].isFinal && count >= min && !barred.includes("");

/** The characters after which the string can still be finished, each with the place that it leads to. */
export function* nextCharacters(set: TextSet, at: TextCursor): Generator<{ chars: Ranges; to: TextCursor }> {
  const [count, groups] = [at.count + 1, byFirstCharacter(at.barred)];
  for (const { chars, to: state } of set.language[at.state].edges) {
    const to = { state, count, barred: [] };
    if (!canFinishText(set, to)) continue;
    const free = groups.size > 0 ? without(chars, [...groups.keys()]) : chars;
    if (free.length > 0) yield { chars: free, to };
    for (const [code, barred] of groups)
      if (hasCode(chars, code) && canFinishText(set, { ...to, barred }))
        yield { chars: [[code, code]], to: { ...to, barred } };
  }
}

export function canFinishText(set: TextSet, at: TextCursor, budget: StepBudget = UNLIMITED): boolean {
  if (set.language.length === 0) return false;
  const length = at.count + shortestEnding(set.language, at.state, Math.max(0, set.min - at.count), budget);
  if (length > set.max || !Number.isFinite(length)) return false;
  return at.barred.length === 0 || mayEndText(set, at) || !nextCharacters(set, at).next().done;
}

/** All the strings of a set but the barred ones, or undefined if there are more than `most`. */
export function fewTexts(
  set: TextSet,
  barred: readonly string[],
  most: number,
  budget: StepBudget,
): string[] | undefined {
  const found: string[] = [];
  // Each prefix leads to at least one string that no other does.
  const begun = canFinishText(set, textStart(barred), budget) ? [{ text: "", at: textStart(barred) }] : [];
  for (const [index, { text, at }] of begun.entries()) {
    if (mayEndText(set, at)) found.push(text);
    for (const { chars, to } of nextCharacters(set, at))
      for (const [low, high] of chars)
        for (let code = low; code <= high; code++) {
          budget.spend(2);
          begun.push({ text: text + String.fromCodePoint(code), at: to });
          if (found.length + begun.length - index - 1 > most) return undefined;
        }
  }
  return found.length > most ? undefined : found;
}
