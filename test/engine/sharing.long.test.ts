// Nobody waits for somebody else: not for a long prompt, a snapshot's file, or a thread that has died.

import { describe, expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { Scheduler } from "../../src/engine/scheduler.ts";
import { Model, ModelFiles } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { KIMI, LLAMA, WIDE_KIMI } from "../support/checkpoints.ts";
import { allLogits, computeTo, freshPath, randomContainer, randomTokens, withEngine } from "../support/helpers.ts";

const DEEP = {
  ...WIDE_KIMI,
  num_hidden_layers: 8,
  attn_res_block_size: 3,
  linear_attn_config: { ...WIDE_KIMI.linear_attn_config, kda_layers: [1, 2, 3, 5, 6, 7], full_attn_layers: [4, 8] },
};
/** Its recurrent state has over a mebibyte. */
const LARGE_STATE = { ...KIMI, linear_attn_config: { ...KIMI.linear_attn_config, num_heads: 10, head_dim: 128 } };

/** Has the threads of one kind load a script first. The engine must run on this thread. */
function preloading(name, script) {
  const [file, Real] = [`${freshPath()}.ts`, Worker];
  fs.writeFileSync(file, `import fs from "node:fs";\n${script}`);
  globalThis.Worker = class extends Real {
    constructor(url, options) {
      super(url, { ...options, preload: url.includes(`${name}-worker`) ? [file] : [] });
    }
  };
  return { [Symbol.dispose]: () => Object.assign(globalThis, { Worker: Real }) };
}

test.each(["everything", "floor", "minimum"])(
  "replies go on during a long prompt, with a budget for %s, and no logit changes",
  async (size) => {
    const folder = await randomContainer(DEEP);
    const [prompt, ...replies] = [1500, 400, 400].map((length, seed) => randomTokens(length, 512, seed));
    const options = { exact: true, batch: 1500, context: 2048, threads: 2 };
    const [last, ...expected] = await withEngine(folder, options, (engine) =>
      [prompt, ...replies].map((tokens) => allLogits(engine, tokens)),
    );
    const { plan } = new ModelFiles(folder, { ...options, snapshots: false, context: 16384 });
    await withEngine(folder, { ...options, context: 16384, budget: plan[size] }, (engine) => {
      expect(engine.plan.streaming.layers.length > 0).toBe(size === "minimum");
      // Time is counted in positions that go through a sublayer.
      let clock = 0;
      const { residual } = engine.network;
      const { add } = residual;
      residual.add = (cpu, stream, output) => {
        clock += output.rows;
        add(cpu, stream, output);
      };
      const scheduler = new Scheduler(engine.scheduler.parts, () => clock);
      const times = [[], []];
      const advance = (sequence, i, length) =>
        scheduler.add({ sequence, target: replies[i].slice(0, length), isDecodeStep: length > 1 }, (error) => {
          expect([error, sequence.state.logits.row(0)]).toEqual([undefined, expected[i][length - 1]]);
          times[i].push(clock);
          if (length < 400) advance(sequence, i, length + 1);
        });
      for (const i of [0, 1]) advance(engine.newSequence(), i, 1);
      while (times[0].length < 3) scheduler.step();

      const [sequence, started, outcome] = [engine.newSequence(), clock, []];
      scheduler.add({ sequence, target: prompt }, (error) => outcome.push(error));
      while (outcome.length === 0) scheduler.step();
      expect([outcome[0], sequence.state.logits.row(0)]).toEqual([undefined, last.at(-1)]);
      const alone = 3 * 8 * prompt.length;
      expect(clock - started).toBeWithin(0.9 * alone, 1.15 * alone);
      for (const own of times) {
        const pauses = [...own, clock].slice(1).map((time, i) => time - own[i]);
        expect(Math.max(...pauses)).toBeLessThan(alone / 40);
      }
      scheduler.abortPasses();
    });
  },
);

describe("a large snapshot", () => {
  const tokens = randomTokens(20, 512);
  const written = (folder) => fs.readdirSync(folder).filter((name) => name.endsWith(".state"));
  const reuses = async (folder, stateCache) => {
    await using model = await Model.open(folder, { exact: true, stateCache });
    await model.session().eval(tokens);
    return (await model.statistics()).tokens === 0;
  };

  test("is written by another thread, and can be used meanwhile", async () => {
    const [folder, stateCache] = [await randomContainer(LARGE_STATE), { folder: freshPath() }];
    await withEngine(folder, { stateCache }, async (engine) => {
      using writes = spyOn(fs, "writeSync");
      const logits = computeTo(engine, engine.newSequence(), tokens, { cacheBreakpoints: [] });
      expect([written(stateCache.folder), engine.memory.loans > 2 ** 20]).toEqual([[], true]);
      expect([computeTo(engine, engine.newSequence(), tokens), engine.scheduler.tokens]).toEqual([logits, 20]);
      await engine.writer.flush();
      expect([
        written(stateCache.folder).length,
        engine.memory.loans,
        writes.mock.calls.map((call) => call[3]),
      ]).toEqual([1, 0, []]);
    });
    expect(await reuses(folder, stateCache)).toBe(true);
  });

  test("gives its memory back when a sequence needs it", async () => {
    const [folder, stateCache] = [await randomContainer(LARGE_STATE), { folder: freshPath() }];
    await withEngine(folder, { stateCache }, (engine) => {
      const { room } = engine.memory;
      computeTo(engine, engine.newSequence(), tokens, { cacheBreakpoints: [] });
      expect([engine.scheduler.makeRoom(room), engine.memory.room, written(stateCache.folder).length]).toEqual([
        true,
        room,
        1,
      ]);
    });
  });

  test.each(["throw new Error('full')", "process.exit(1)"])(
    "is not lost if that thread's write does %s",
    async (fault) => {
      const [folder, stateCache] = [await randomContainer(LARGE_STATE), { folder: freshPath() }];
      using _ = preloading("writer", `fs.writeSync = () => { ${fault} };`);
      await withEngine(folder, { stateCache }, (engine) =>
        computeTo(engine, engine.newSequence(), tokens, { cacheBreakpoints: [] }),
      );
      expect(await reuses(folder, stateCache)).toBe(true);
    },
  );

  test("is saved to a user's file, and loads", async () => {
    await using model = await Model.open(await randomContainer(LARGE_STATE), { snapshots: false });
    const [first, second, file] = [model.session(), model.session(), freshPath()];
    await first.eval(tokens);
    await first.save(file);
    expect(await second.load(file)).toEqual(tokens);
    expect(await second.eval([...tokens, 1])).toEqual(await first.eval([...tokens, 1]));
  });
});

describe("a thread that dies gives an error", () => {
  const DEATHS = ["process.exit(1)", "throw new Error('broken')"];

  test.each(DEATHS)("a reader, by %s", async (death) => {
    const folder = await randomContainer(KIMI);
    using _ = preloading(
      "reader",
      `import { Reader } from ${JSON.stringify(path.join(import.meta.dir, "../../src/experts/io/reader.ts"))};
      const { complete } = Reader.prototype;
      Reader.prototype.complete = function (read, result) { if (read.file.path.includes("experts-")) ${death}; complete.call(this, read, result); };`,
    );
    await withEngine(folder, {}, (engine) =>
      expect(() => allLogits(engine, [1, 2])).toThrow("the reader thread failed"),
    );
  });

  test.each(DEATHS)("one of the pool, in mid-task, by %s", async (death) => {
    const folder = await randomContainer(WIDE_KIMI);
    using _ = preloading(
      "pool",
      `import { JobQueue } from ${JSON.stringify(path.join(import.meta.dir, "../../src/native/pool/job-queue.ts"))};
      const { drain } = JobQueue.prototype;
      JobQueue.prototype.drain = function () { this.call = () => { ${death}; }; drain.call(this); };`,
    );
    await withEngine(folder, { threads: 2 }, (engine) =>
      expect(() => range(200).map(() => allLogits(engine, randomTokens(200, 512)))).toThrow("the pool thread failed"),
    );
  });

  test("the engine's own", async () => {
    const folder = await randomContainer(LLAMA);
    using _ = preloading(
      "engine",
      `import { Service } from ${JSON.stringify(path.join(import.meta.dir, "../../src/engine/service.ts"))};
      Service.prototype.evaluate = () => process.exit(1);`,
    );
    await using model = await Model.open(folder);
    await expect(model.session().eval([1])).rejects.toThrow("the engine thread failed");
    await expect(model.statistics()).rejects.toThrow();
  });
});
