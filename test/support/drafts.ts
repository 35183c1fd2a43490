// Drafts that depend on no clock, to compare with plain decoding.

import { expect } from "bun:test";
import { DraftModel } from "../../src/api/draft-model.ts";
import { SessionOf } from "../../src/api/session.ts";
import { Service } from "../../src/engine/service.ts";
import { Model, ModelFiles } from "../../src/index.ts";
import { loadKernels } from "../../src/native/kernels.ts";
import { computeTo } from "./helpers.ts";

/** A window's ring has room for drafts, and what it holds there is never read. */
const stateOf = ({ network }, { state, tokens }) => ({
  tokens: [...tokens],
  logits: state.logits.row(0).slice(),
  recurrent:
    network.states.length === network.draftCommits.length && state.recurrentBytes.map((bytes) => Bun.hash(bytes)),
  caches: state.cacheBytes(0, tokens.length).map((bytes) => Bun.hash(bytes)),
});

/**
 * After `start` tokens of the text, each block is `[drafts, right]`: that many drafts, of which the first `right` are the
 * text's. The text needs 32 tokens more than that.
 */
export function expectPlainState(engine, text, start, blocks) {
  const [plain, drafting] = [engine.newSequence(), engine.newSequence()];
  const advance = (sequence, drafts) =>
    computeTo(engine, sequence, text.slice(0, sequence.tokens.length + 1), { isDecodeStep: true, draft: () => drafts });
  for (const sequence of [plain, drafting]) computeTo(engine, sequence, text.slice(0, start));
  for (const [count, right] of blocks) {
    const [from, before] = [drafting.tokens.length + 1, engine.speculation.drafted];
    const wrong = (token, i) => (i === right ? (token + 1) % engine.network.vocab : token);
    expect(advance(drafting, text.slice(from, from + count).map(wrong))).toEqual(advance(plain, []));
    expect(engine.speculation.drafted - before).toBe(count);
    while (drafting.acceptDraft(text[drafting.tokens.length]))
      expect(drafting.state.logits.row(0)).toEqual(advance(plain, []));
    expect(drafting.tokens.length - from).toBe(Math.min(count, right));
    drafting.commitDrafts();
    expect(stateOf(engine, drafting)).toEqual(stateOf(engine, plain));
  }
  for (const sequence of [plain, drafting]) engine.scheduler.release(sequence);
}

/** A block that goes wrong at each of its positions, and one that does not. */
export const everyMiss = (count) => Array.from({ length: count + 1 }, (_, right) => [count, right]);

/**
 * A model whose engine is on this thread, and whose gate believes that a pass takes an hour and a draft adds next to
 * nothing. It keeps no snapshots unless it is told to.
 */
export async function eagerModel(folder, { speculate = true, stateCache, ...options } = {}) {
  const files = new ModelFiles(folder, { snapshots: false, exact: true, threads: 1, ...options });
  const { source, plan, info, tokenizer } = files;
  const small = files.draft && (await Model.open(files.draft, { exact: plan.exact, speculate: false }));
  const [service, notices] = [new Service(() => {}), []];
  await service.load({}, { source, plan, kernels: loadKernels(), stateCache, draftSize: small && 0.001 });
  const { engine } = service;
  Object.assign(engine.speculation.gate, {
    logPassMilliseconds: Math.log(3.6e6),
    time() {},
    cost: (drafts) => 1 + drafts / 100,
  });
  const client = { call: async (method, args, caller = {}) => service[method](caller, ...structuredClone(args)) };
  const side = ({ info, tokenizer }) => ({ vocab: info.vocab, tokenizer });
  const notify = (notice) => notices.push(notice);
  const writer = small && new DraftModel(small.session(), small.plan.maxContext, side(small), side(files), notify);
  let sessions = 0;
  const model = {
    ...{ files, plan, info, tokenizer, service, engine, small, writer, notices },
    session: () => new SessionOf(model, client, { id: ++sessions, scope: {} }, { isOn: speculate, model: writer }),
    async [Symbol.asyncDispose]() {
      client.call = async () => {};
      await Promise.all([service.close(), small?.close()]);
    },
  };
  return model;
}
