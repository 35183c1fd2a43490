import { expect, test } from "bun:test";
import { Compute } from "../../src/native/compute.ts";
import { Arena } from "../../src/native/memory.ts";
import { Tensor } from "../../src/native/tensor.ts";
import { GumbelNoise } from "../../src/sampling/gumbel.ts";
import { checkSampling } from "../../src/sampling/options.ts";
import { Sampler, TokenHistory } from "../../src/sampling/sampler.ts";
import { Random } from "../../src/util/random.ts";
import { largestDifference, TIERS } from "../support/helpers.ts";

const cpu = new Compute(TIERS[0], { threads: 1, exact: true });

function shares(probabilities, options, draws = 20000) {
  const history = new TokenHistory([0]);
  for (const token of options.reply ?? []) history.add(token);
  const logits = Tensor.allocate(new Arena(), 1, probabilities.length);
  logits.row(0).set(probabilities.map(Math.log));
  const [sampler, random, counts] = [new Sampler(cpu, logits.cols), new Random(1), probabilities.map(() => 0)];
  for (let i = 0; i < draws; i++)
    counts[sampler.sample(logits, checkSampling(options, 4), random, history, options.allowed)]++;
  return counts.map((count) => count / draws);
}

const P = [0.1, 0.4, 0.2, 0.3];

test.each([
  [{}, [0, 1, 0, 0]],
  [{ temperature: 1e-40 }, [0, 1, 0, 0]],
  [{ temperature: 1 }, P],
  [{ temperature: 0.5 }, P.map((p) => (p * p) / 0.3)],
  [{ temperature: 1, topK: 2 }, [0, 4 / 7, 0, 3 / 7]],
  [{ temperature: 1, topP: 0.75 }, [0, 4 / 9, 2 / 9, 3 / 9]],
  [{ temperature: 1, topP: 0.01 }, [0, 1, 0, 0]],
  [{ temperature: 1, topK: 3, topP: 0.75 }, [0, 4 / 7, 0, 3 / 7]],
  [{ temperature: 1, minP: 0.6 }, [0, 4 / 7, 0, 3 / 7]],
  [{ temperature: 1, logitBias: { 0: Math.log(11), 2: -100 } }, [11 / 18, 4 / 18, 0, 3 / 18]],
  [{ temperature: 1, reply: [1, 1], presencePenalty: Math.log(4) }, [1 / 7, 1 / 7, 2 / 7, 3 / 7]],
  [{ temperature: 1, reply: [1, 1], frequencyPenalty: Math.log(2) }, [1 / 7, 1 / 7, 2 / 7, 3 / 7]],
  [{ temperature: 1, reply: [1], repetitionPenalty: 2 }, [1 / 67, 16 / 67, 20 / 67, 30 / 67]],
  [{ temperature: 1000, allowed: [0b0101] }, [0.5, 0, 0.5, 0]],
  [{ allowed: [0b0101], logitBias: { 1: 100 } }, [0, 0, 1, 0]],
])("%j", (options, expected) => {
  const found = shares(P, options);
  expect(largestDifference(found, expected)).toBeLessThan(0.012);
  expect(found.map((share) => share > 0)).toEqual(expected.map((share) => share > 0));
});

test.each(TIERS.map((kernels) => [kernels.tier, kernels]))(
  "%s: passing over blocks of tokens finds what scoring every token does",
  async (_, kernels) => {
    await using cpu = await Compute.start(kernels, { threads: 1, exact: true });
    const random = new Random(2);
    const logits = Tensor.allocate(new Arena(), 1, 9001);
    const values = logits.row(0);
    for (const temperature of [0, 1e-9, 0.05, 1, 1, 1, 50]) {
      values.set(values.map(() => 4 * random.next()));
      const noise = new GumbelNoise(cpu, temperature, random.next());
      const scores = Array.from(values, (_, id) => noise.score(values, id));
      const floor = scores.toSorted((a, b) => b - a)[40];
      expect(noise.winner(logits)).toBe(scores.indexOf(Math.max(...scores)));
      expect(noise.reaching(logits, floor)).toEqual(scores.flatMap((score, id) => (score >= floor ? id : [])));
    }
  },
);

test("ties go to the lower id", () => {
  expect(shares([0.1, 0.3, 0.3, 0.3], {}, 1)).toEqual([0, 1, 0, 0]);
  expect(shares([0.1, 0.3, 0.3, 0.3], { temperature: 1, topK: 2 }).map((share) => share > 0)).toEqual([
    false,
    true,
    true,
    false,
  ]);
});

test.each([{ temperature: -1 }, { temperature: NaN }, { topP: 2 }, { topK: 1.5 }, { seed: 0.5 }])(
  "%j is refused",
  (options) => {
    expect(() => checkSampling(options, 4)).toThrow("must be");
  },
);
