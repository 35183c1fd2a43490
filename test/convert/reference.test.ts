import { expect, test } from "bun:test";
import { Reference } from "../../src/convert/calibrate/reference.ts";
import { Walk } from "../../src/convert/calibrate/walk.ts";
import { defineNetwork } from "../../src/models/families/registry.ts";
import { Compute } from "../../src/native/compute.ts";
import { Arena } from "../../src/native/memory.ts";
import { Tensor } from "../../src/native/tensor.ts";
import { LLAMA } from "../support/checkpoints.ts";
import { freshPath, TIERS } from "../support/helpers.ts";

test("a first token is lost only if its activations were large and are gone", () => {
  const probes = [[1, 2, 3], [10], [11], [12], [13]];
  const cpu = new Compute(TIERS[0], { threads: 1, exact: true });
  const corpus = { samples: [], firsts: [], starts: [], probes };
  using walk = new Walk(cpu, defineNetwork(LLAMA, ""), corpus, async () => {});
  const filled = (values) => {
    const x = Tensor.allocate(new Arena(), values.length, LLAMA.hidden_size);
    for (const [row, value] of values.entries()) x.row(row).fill(value);
    return x;
  };
  const reference = new Reference(walk, corpus, 1, freshPath(), "");
  reference.begin(filled([1, 2, 1, 500, 500, 2, 500]));
  reference.compare(filled([1.3, 2, 0.7, 400, 3, 0, Number.NaN]));
  expect(reference.error).toEqual({ layers: [0.2], first_tokens: 4, lost: [11, 13] });
});
