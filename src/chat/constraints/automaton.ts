// A nondeterministic automaton over bytes, made deterministic as it is walked. Nodes are built lazily, so the automaton need
// not be finite: a node stands for a place in a text together with everything that must follow it.

import { intersect, type Ranges, windowOf } from "../schemas/ranges.ts";

export interface Node {
  id: number;
  /** A node either consumes this byte and goes on to `next`, or consumes nothing and goes on to any of its `options`. */
  byte?: number;
  next?: Node;
  options?: Node[] | (() => Node[]);
  /** A sub-grammar, which `enter` builds to end in `next`. Calls with the same key at one position share their nodes. */
  call?: { key: string; enter: (next: Node) => Node[] };
  /** Builds the following nodes from the text so far, for rules such as `uniqueItems`. */
  recall?: (text: Buffer) => Node[];
  /** The model is likely to choose this byte, so `expected` predicts it. */
  isUsual?: boolean;
}

/** A state of the deterministic automaton: the set of nodes that a text may have led to. */
export interface DfaState {
  nodes: Node[];
  /** `nodes` by the byte that they consume, filled in at the first step. */
  byByte?: Map<number, Node[]>;
  /** Nodes that need the text. The state is incomplete until `recalled` has resolved them. */
  recalls: Node[];
  isComplete: boolean;
  /** Cached transitions by byte. Null means that the byte is not allowed. */
  after: (DfaState | null | undefined)[];
}

const MAX_CACHED_STATES = 2048;
const MAX_CACHED_NODES = 1024;
/** For each length of UTF-8: its code points, and the bits that its first byte starts with. */
const ENCODINGS: [Ranges, number][] = [
  [[[0, 0x7f]], 0],
  [[[0x80, 0x7ff]], 0xc0],
  [[[0x800, 0xffff]], 0xe0],
  [[[0x10000, 0x10ffff]], 0xf0],
];

/** No UTF-8 has this byte, so a control token is walked as its spelling between two of them, which no text can imitate. */
export const CONTROL_BYTE = 0xff;
export const controlBytes = (spelling: string | Uint8Array): Uint8Array =>
  Uint8Array.of(CONTROL_BYTE, ...Buffer.from(spelling), CONTROL_BYTE);

export class Automaton {
  private count = 0;
  readonly end: Node = this.either([]);
  private readonly named = new Map<string, Node>();
  private readonly states = new Map<string, DfaState>();

  /** A choice. If `options` is a function, it is called when the node is first reached. */
  either(options: Node[] | (() => Node[])): Node {
    return { id: this.count++, options };
  }

  /** A choice that is cached by key, and whose options are built when it is first reached. */
  lazy(key: string, options: () => Node[]): Node {
    return this.named.getOrInsertComputed(key, () => ({ id: this.count++, options }));
  }

  call(key: string, enter: (next: Node) => Node[], next: Node): Node {
    return { id: this.count++, call: { key, enter }, next };
  }

  recall(recall: (text: Buffer) => Node[]): Node {
    return { id: this.count++, recall };
  }

  literal(text: string, next: Node): Node {
    return Buffer.from(text).reduceRight((after, byte) => this.byte(byte, after), next);
  }

  /** One character, in UTF-8. */
  character(chars: Ranges, next: Node): Node[] {
    return ENCODINGS.flatMap(([codes, lead], more) => this.bytes(intersect(chars, codes), lead, more, next));
  }

  stateAt(starts: Node[]): DfaState {
    const reached = new Set<Node>();
    const [nodes, recalls]: Node[][] = [[], []];
    for (let fresh = starts; fresh.length > 0; ) {
      const [found, calls] = [new Set(fresh), [] as Node[]];
      for (const node of found) {
        if (reached.has(node)) continue;
        reached.add(node);
        if (typeof node.options === "function") node.options = node.options();
        if (node.options) for (const option of node.options) found.add(option);
        else (node.call ? calls : node.recall ? recalls : nodes).push(node);
      }
      fresh = [...Map.groupBy(calls, ({ call }) => call?.key).values()].map((group) => this.entered(group));
    }
    const isComplete = reached.has(this.end);
    const key = `${isComplete} ${Bun.hash(Float64Array.from([...nodes, ...recalls], ({ id }) => id).sort())}`;
    if (this.states.size > MAX_CACHED_STATES) this.forgetStates();
    return this.states.getOrInsertComputed(key, () => ({
      nodes,
      recalls,
      isComplete,
      after: Array(256).fill(undefined),
    }));
  }

  /** Resolves the nodes of `state` that need the text so far. */
  recalled(state: DfaState, text: Buffer): DfaState {
    if (state.recalls.length === 0) return state;
    const more = state.recalls.flatMap(({ recall }) => recall?.(text) ?? []);
    return this.stateAt([...state.nodes, ...more, ...(state.isComplete ? [this.end] : [])]);
  }

  step(state: DfaState, byte: number): DfaState | null {
    if (state.after[byte] !== undefined) return state.after[byte];
    state.byByte ??= Map.groupBy(state.nodes, (node) => node.byte as number);
    const nexts = state.byByte.get(byte)?.map(({ next }) => next as Node) ?? [];
    // Most bytes of a string lead to the same place as the one before.
    const key = nexts.map(({ id }) => id).join();
    const next = nexts.length === 0 ? null : (this.states.get(key) ?? this.stateAt(nexts));
    if (next) this.states.set(key, next);
    state.after[byte] = next;
    return next;
  }

  /** The forced or likely next bytes, up to an open choice or a control token. They serve as a draft. */
  expected(start: DfaState, most: number): number[] {
    const bytes: number[] = [];
    for (let state = start; bytes.length < most && !state.isComplete && state.recalls.length === 0; ) {
      const usual = state.nodes.find(({ isUsual }) => isUsual);
      const byte = (usual ?? state.nodes[0])?.byte;
      if (byte === undefined || byte === CONTROL_BYTE) break;
      if (!usual && state.nodes.some((node) => node.byte !== byte)) break;
      bytes.push(byte);
      state = this.step(state, byte) as DfaState;
    }
    return bytes;
  }

  /** Bounds the cache of nodes. Call it between two tokens. Dropped nodes are built again if they are needed. */
  tidy(): void {
    if (this.named.size > MAX_CACHED_NODES) this.named.clear();
  }

  /** Overlapping branches share the walk through a value that they have in common. They would multiply at each level otherwise. */
  private entered(calls: Node[]): Node {
    const { key, enter } = calls[0].call as NonNullable<Node["call"]>;
    const nexts = [...new Set(calls.map(({ next }) => next as Node))];
    return this.lazy(`call ${key} ${nexts.map(({ id }) => id).sort()}`, () => enter(this.either(nexts)));
  }

  private forgetStates(): void {
    for (const state of this.states.values()) state.after.fill(undefined);
    this.states.clear();
  }

  protected byte(byte: number, next: Node): Node {
    return { id: this.count++, byte, next };
  }

  /** A byte that starts with `lead`, and `more` after it. `chars` count from the first code point that they can spell. */
  private bytes(chars: Ranges, lead: number, more: number, next: Node): Node[] {
    const size = 64 ** more;
    const nodes: Node[] = [];
    let first = 0;
    for (const [low, high] of chars)
      for (first = Math.max(first, Math.floor(low / size)); first * size <= high; first++) {
        if (more === 0) {
          nodes.push(this.byte(lead + first, next));
          continue;
        }
        const rest = windowOf(chars, first * size, size);
        const after = this.lazy(`u${more} ${rest} ${next.id}`, () => this.bytes(rest, 0x80, more - 1, next));
        nodes.push(this.byte(lead + first, after));
      }
    return nodes;
  }
}
