// Matrix products: picks a method for each, and runs those of one method as a single job.

import { range, roundUp } from "../../util/units.ts";
import { CODE_BLOCK, GROUP } from "../formats/formats.ts";
import type { Matrix } from "../formats/matrix.ts";
import { FLOAT_TILES, type Method, type PackedMethod } from "../formats/methods.ts";
import type { Dispatcher } from "../pool/dispatcher.ts";
import { type Tensor, within } from "../tensor.ts";
import { Lookups } from "./lookups.ts";
import { bytesPerTask, type Picks, Product } from "./product.ts";

// As in c/products/product.h.
const MAX_TOKENS = 256;
const PACK_TOKENS = 16;
const HEADER_FIELDS = 2;
const PRODUCT_FIELDS = 18;
const MAX_PRODUCTS = 256;

function chooseMethod(
  { exact, batchInvariant, kernels: { lanes } }: Dispatcher,
  { rows, cols, storage }: Matrix,
  tokens: number,
): Method {
  if (exact) return FLOAT_TILES;
  const hasPairedBooks = storage.books?.arePaired === true;
  return storage.format.method({ lanes, tokens: batchInvariant ? 1 : tokens, rows, cols, hasPairedBooks });
}

/** A reusable queue of matmuls that run together. Their matrices have one width, and if they are RVQ, one height. */
export class MatmulBatch {
  private readonly list: Product[] = range(MAX_PRODUCTS).map(() => new Product());
  readonly lookups: Lookups;
  private count = 0;
  /** What has been written for the next job. */
  private readonly job = {
    products: 0,
    lastPacked: 0,
    packedBytes: 0,
    mostTokens: 0,
    mostRows: 0,
    rowBytes: 0,
    weightBytes: 0,
  };

  constructor(private readonly cpu: Dispatcher) {
    this.lookups = new Lookups(cpu);
  }

  /** Adds out[outRow + t] = W x[first + t], or W x[picks[first + t]]. The caller may narrow the result's columns. */
  add(out: Tensor, outRow: number, w: Matrix, x: Tensor, first: number, tokens: number, picks?: Picks): Product {
    if (this.count === MAX_PRODUCTS) this.run();
    const p = this.list[this.count++];
    p.w = w;
    p.from = p.outCol = p.xCol = 0;
    p.rows = w.rows;
    p.out = out;
    p.outRow = outRow;
    p.x = x;
    p.first = first;
    p.picks = picks;
    p.tokens = tokens;
    p.method = chooseMethod(this.cpu, w, tokens);
    return p;
  }

  run(): void {
    const { list, count } = this;
    this.count = 0;
    for (let i = 0; i < count; i++) check(list[i], list[0]);
    for (let i = 0; i < count; i++) {
      const { method } = list[i];
      if (method?.kind === "lookup") this.lookups.run(method, list, count);
      else if (method) this.runMethod(method, count);
      for (let j = i; j < count; j++) if (list[j].method === method) list[j].method = undefined;
    }
  }

  private runMethod(method: PackedMethod, count: number): void {
    const { args, workspace, kernels } = this.cpu;
    const { job } = this;
    const stride = method.packedBytes(roundUp(this.list[0].w.cols, GROUP), kernels.lanes);
    const most = Math.min(MAX_TOKENS, Math.floor(workspace.length / stride / PACK_TOKENS) * PACK_TOKENS);
    let packed = 0;
    let previous: Product | undefined;
    for (let i = 0; i < count; i++) {
      const p = this.list[i];
      if (p.method !== method) continue;
      for (let t = 0; t < p.tokens; t += most) {
        const part = Math.min(most, p.tokens - t);
        const bytes = stride * (method.interleaves ? roundUp(part, PACK_TOKENS) : part);
        if (job.products === MAX_PRODUCTS || job.packedBytes + bytes > workspace.length) this.dispatch(method);
        const shares = job.products > 0 && p.tokens <= most && sameInput(p, previous);
        if (!shares) {
          packed = workspace.address + job.packedBytes;
          job.packedBytes += bytes;
          job.lastPacked = job.products;
        }
        args.at(HEADER_FIELDS + PRODUCT_FIELDS * job.products++).matrix(p.w, p.from, p.rows);
        args.rows(p.out, p.outRow + t, p.outCol).rows(p.x, p.picks ? 0 : p.first + t, p.xCol);
        args.int(p.picks ? p.picks.block.address + 4 * (p.first + t) : 0).int(part);
        args.int(packed).int(stride).int(Number(shares));
        job.mostTokens = Math.max(job.mostTokens, part);
        job.mostRows = Math.max(job.mostRows, p.rows);
        job.rowBytes = p.w.storage.bytes.row;
        job.weightBytes += p.rows * job.rowBytes;
      }
      previous = p;
    }
    this.dispatch(method);
  }

  private dispatch(method: PackedMethod): void {
    const { cpu, job } = this;
    const packTasks = Math.ceil(job.mostTokens / PACK_TOKENS);
    cpu.args.at().int(packTasks);
    cpu.run(method.pack, (job.lastPacked + 1) * packTasks);

    const bytes = bytesPerTask(job.weightBytes, cpu.threads);
    const evenly = job.mostRows / Math.ceil((job.mostRows * job.rowBytes) / bytes);
    const rowsPerTask = method.streams ? roundUp(evenly, 4) : CODE_BLOCK;
    const tasks = Math.ceil(job.mostRows / rowsPerTask);
    cpu.args.at().int(tasks).int(rowsPerTask);
    cpu.run(method.multiply, job.products * tasks);
    job.products = job.packedBytes = job.mostTokens = job.mostRows = job.weightBytes = 0;
  }
}

function sameInput(p: Product, q: Product | undefined): boolean {
  return p.x === q?.x && p.xCol === q.xCol && p.first === q.first && p.picks === q.picks && p.tokens === q.tokens;
}

function check(p: Product, model: Product): void {
  const alike = p.w.cols === model.w.cols && (p.rows === model.rows || p.method?.kind !== "lookup");
  if (!alike) throw new RangeError("the products of a job differ in shape");
  within(p.outRow, p.tokens, p.out.rows, "rows");
  within(p.outCol, p.rows, p.out.cols, "columns");
  within(p.xCol, p.w.cols, p.x.cols, "columns");
  for (let t = 0; t < p.tokens; t++) within(p.sourceRow(t), 1, p.x.rows, "rows");
}
