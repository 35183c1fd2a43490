// RVQ matmuls in two jobs (c/products/rvq_tables.h): one builds each token's lookup tables, and one looks the codes up.
// Matrices that have the same codebooks and the same input share the tables.

import { clamp, roundUp } from "../../util/units.ts";
import { CODE_BLOCK, VECTOR_DIM } from "../formats/formats.ts";
import { type LookupMethod, SPAN } from "../formats/methods.ts";
import type { Dispatcher, LookupTables } from "../pool/dispatcher.ts";
import { bytesPerTask, type Product } from "./product.ts";

/** The table cache holds one token's tables for gate and for up. */
const CACHED_TABLES = 2;
// As in c/products/rvq_tables.h.
const MAX_ITEMS = 512;
const RUNS_FIELD = 11;

/** One token of one product. */
interface Item {
  product: Product;
  token: number;
  tables: LookupTables;
}

/**
 * With an `inputKey`, the tables of x's first row stay in the table cache from call to call. In decode, experts that
 * arrive from the disk one by one would otherwise each build them again.
 */
export function multiplyByLookup(cpu: Dispatcher, method: LookupMethod, products: Product[], inputKey?: symbol): void {
  const { workspace, tableCache } = cpu;
  const { w } = products[0];
  const spanBytes = method.spanBytes(w.storage.format.stages, cpu.kernels.lanes);
  const spans = Math.ceil(w.cols / VECTOR_DIM / SPAN);
  const bytes = spans * spanBytes;
  if (bytes > workspace.length) throw new RangeError(`an RVQ matrix of ${w.cols} columns does not fit the workspace`);
  if (inputKey && inputKey !== tableCache.inputKey) Object.assign(tableCache, { inputKey, tables: [] });
  const cached = inputKey && CACHED_TABLES * bytes <= tableCache.memory.length ? tableCache.tables : undefined;
  const items: Item[] = [];
  const toBuild: LookupTables[] = [];
  const launch = (): void => {
    const args = cpu.args.at().matrix(w).int(spanBytes).int(method.taskSpans);
    for (const { input, books, address } of toBuild) args.int(input).int(books).int(address);
    cpu.run(method.build, toBuild.length * Math.ceil(spans / method.taskSpans));
    lookUp(cpu, method, items, spanBytes);
    items.length = toBuild.length = 0;
  };

  for (const product of products) {
    const { gather } = product;
    const books = product.w.storage.books?.block.address ?? 0;
    for (let token = 0; token < product.out.rows; token++) {
      const row = gather ? gather.block.ints()[gather.first + token] : token;
      const input = cpu.args.addressOf(product.x, row);
      if (items.length === MAX_ITEMS) launch();
      let tables = (cached && findTables(cached, input, books)) ?? findTables(toBuild, input, books);
      if (!tables) {
        if ((toBuild.length + 1) * bytes > workspace.length) launch();
        tables = { input, books, address: workspace.address + toBuild.length * bytes };
        toBuild.push(tables);
        if (row === 0 && cached && cached.length < CACHED_TABLES) {
          tables.address = tableCache.memory.address + (cached.length * tableCache.memory.length) / CACHED_TABLES;
          cached.push(tables);
        }
      }
      items.push({ product, token, tables });
    }
  }
  if (items.length > 0) launch();
}

function findTables(list: LookupTables[], input: number, books: number): LookupTables | undefined {
  for (let i = 0; i < list.length; i++) if (list[i].input === input && list[i].books === books) return list[i];
}

function lookUp(cpu: Dispatcher, method: LookupMethod, items: Item[], spanBytes: number): void {
  const { w } = items[0].product;
  const args = cpu.args.at(RUNS_FIELD);
  // A run is the consecutive tokens of one product that share one reading of its codes.
  let runs = 0;
  for (let i = 0, start = 0; i < items.length; i++) {
    if (i > 0 && items[i].product === items[start].product && i - start < method.tokens) continue;
    start = i;
    args.int(start);
    runs++;
  }
  args.int(items.length);
  const blocks = Math.ceil(w.rows / CODE_BLOCK);
  const [fewest, most] = method.taskBlocks;
  const share = (runs * blocks) / cpu.threads;
  const blockBytes = (CODE_BLOCK * w.cols * w.storage.bytes.row) / VECTOR_DIM;
  const wanted = clamp(bytesPerTask(runs * blocks * blockBytes, cpu.threads) / blockBytes, fewest, most);
  // A task takes its blocks two at a time, and a matrix's tasks should be alike.
  const evenly = roundUp(blocks / Math.ceil(blocks / wanted), 2);
  const taskBlocks = share < 2 * fewest ? Math.ceil(share / 4) : Math.min(evenly, most);
  args.at().matrix(w).int(spanBytes).int(taskBlocks);
  args.at(RUNS_FIELD + MAX_ITEMS + 1);
  for (const { product, token, tables } of items) {
    args.pointer(product.w.storage.data).pointer(product.w.storage.scales);
    args.int(args.addressOf(product.out, token)).int(tables.address);
  }
  cpu.run(method.multiply, runs * Math.ceil(blocks / taskBlocks));
}
