// Hit rates against cache size for a recorded routing, from a cold start and with no prefetch.

import fs from "node:fs";
import readline from "node:readline";
import { EvictionPolicy } from "../experts/eviction-policy.ts";
import { Ranking } from "../experts/ranking.ts";
import { attempt, WasteError } from "../util/errors.ts";

/** For each token, for each layer, its experts. */
export type Trace = number[][][];

export interface Replayed {
  share: number;
  slots: number;
  waste: number;
  lru: number;
  clairvoyant: number;
}

const SHARES = [0.01, 0.03, 0.06, 0.12, 0.24, 0.48, 0.75];
const MAX_USES = 2 ** 25;

export async function readTrace(path: string): Promise<Trace> {
  const fd = attempt(`read ${path}`, () => fs.openSync(path, "r"));
  if (fs.fstatSync(fd).isDirectory()) throw new WasteError("argument", `${path} is a folder, and a trace is a file`);
  const trace: Trace = [];
  let [number, uses] = [0, 0];
  for await (const line of readline.createInterface({
    input: fs.createReadStream("", { fd }),
    crlfDelay: Number.POSITIVE_INFINITY,
  })) {
    number++;
    if (line.trim() === "") continue;
    const { layers } = Object(Bun.JSONL.parseChunk(line.trim()).values[0]);
    const isLayer = (ids: unknown): boolean =>
      Array.isArray(ids) && ids.length > 0 && ids.every((id) => Number.isInteger(id) && id >= 0 && id < 8192);
    if (
      !Array.isArray(layers) ||
      layers.length !== (trace[0]?.length ?? Math.min(1024, layers.length || 1)) ||
      !layers.every(isLayer)
    )
      throw new WasteError("malformed", `${path}: line ${number} has no "layers" with the experts of each layer`);
    uses += layers.flat().length;
    if (uses > MAX_USES)
      throw new WasteError("unsupported", `${path} has over ${MAX_USES} uses of experts: replay a part of it`);
    trace.push(layers);
  }
  if (trace.length === 0) throw new WasteError("malformed", `${path} is empty`);
  return trace;
}

/** An eviction policy. At each step it may re-rank the cache, and returns a function that scores each expert used. */
type Rule = (step: number, ranking: Ranking) => (key: number) => number;

/** A layer's experts cannot evict each other. */
function hitRate(steps: number[][], keys: number, slots: number, weigh: Rule): number {
  const [ranking, cached] = [new Ranking(keys), new Set<number>()];
  let [hits, uses] = [0, 0];
  for (const [step, wanted] of steps.entries()) {
    const worthOf = weigh(step, ranking);
    for (const key of wanted) {
      hits += Number(cached.has(key));
      cached.add(key);
      ranking.set(key, Number.POSITIVE_INFINITY);
    }
    for (let over = cached.size - Math.max(slots, wanted.length); over > 0; over--) {
      cached.delete(ranking.least as number);
      ranking.set(ranking.least as number, Number.POSITIVE_INFINITY);
    }
    for (const key of wanted) ranking.set(key, worthOf(key));
    uses += wanted.length;
  }
  return hits / uses;
}

/** The experts in a layer are taken to be those up to the highest id that the trace has. */
export function replay(trace: Trace): { layers: number; experts: number; points: Replayed[] } {
  const layers = trace[0].length;
  const experts = 1 + trace.reduce((most, token) => Math.max(most, ...token.flat()), 0);
  const keys = layers * experts;
  const steps = trace.flatMap((token) => token.map((ids, layer) => ids.map((id) => layer * experts + id)));
  const upcoming = new Int32Array(keys).fill(steps.length);
  const nextUses = steps.toReversed().flatMap((wanted, back) =>
    wanted.toReversed().map((key) => {
      const next = upcoming[key];
      upcoming[key] = steps.length - 1 - back;
      return next;
    }),
  );
  const points = SHARES.map((share) => {
    const [slots, policy] = [Math.round(share * keys), new EvictionPolicy(layers, experts)];
    let left = nextUses.length;
    const counted: Rule = (step, ranking) => {
      const layer = step % layers;
      policy.observe(layer, trace[Math.floor(step / layers)][layer], [0]);
      for (let key = layer * experts; key < (layer + 1) * experts; key++)
        if (Number.isFinite(ranking.worths[key])) ranking.worths[key] = policy.worth(key);
      ranking.refresh(layer * experts, experts);
      return (key) => policy.worth(key);
    };
    const rules: Rule[] = [counted, (step) => () => step, () => () => -nextUses[--left]];
    const [waste, lru, clairvoyant] = rules.map((rule) => hitRate(steps, keys, slots, rule));
    return { share, slots, waste, lru, clairvoyant };
  });
  return { layers, experts, points };
}
