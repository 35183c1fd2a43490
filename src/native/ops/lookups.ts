// RVQ products through tables (c/rvq_tables.h). Matrices that meet the same input share its tables.

import { roundUp } from "../../units.ts";
import type { Compute } from "../compute.ts";
import { CODE_BLOCK, type Matrix, VECTOR_DIM } from "../matrix.ts";
import type { Tensor } from "../tensor.ts";
import type { Product } from "./products.ts";

const SPAN = 16;
const HEADER_FIELDS = 11;
const GROUP_FIELDS = 6;
const ITEM_FIELDS = 4;
/** Gate and up. */
const KEPT_SETS = 2;
const MAX_ITEMS = 128;
const BLOCKS_PER_TASK = 16;

export class Lookups {
  // An item is one token of one product.
  private readonly products: Product[] = [];
  private readonly tokens = new Int32Array(MAX_ITEMS);
  private readonly inputs = new Float64Array(MAX_ITEMS);
  private readonly books = new Float64Array(MAX_ITEMS);
  private readonly leaders = new Int32Array(MAX_ITEMS);

  /** The input whose tables are kept, and the codebooks for which they have been built. */
  private keptInput = 0;
  private readonly keptBooks = new Float64Array(KEPT_SETS);

  constructor(private readonly cpu: Compute) {}

  /**
   * Keeps the tables of x's first row from job to job, which must then not change until the next call. Experts that
   * arrive one by one would otherwise each build them again.
   */
  keepTables(x: Tensor | undefined): void {
    this.keptInput = x?.address ?? 0;
    this.keptBooks.fill(0);
  }

  run(list: Product[], count: number): void {
    const { w } = list[0];
    const most = Math.min(MAX_ITEMS, Math.floor(this.cpu.workspace.length / partialBytes(w)));
    if (most === 0) throw new RangeError(`an RVQ matrix of ${w.rows}x${w.cols} does not fit the workspace`);
    let items = 0;
    for (let i = 0; i < count; i++) {
      const p = list[i];
      for (let t = 0; t < p.tokens && p.method === "lookup"; t++) {
        if (items === most) {
          this.dispatch(items);
          items = 0;
        }
        this.products[items] = p;
        this.tokens[items] = t;
        this.inputs[items] = p.x.address + 4 * (p.sourceRow(t) * p.x.stride + p.xCol);
        this.books[items++] = p.w.storage.books?.block.address ?? 0;
      }
    }
    this.dispatch(items);
  }

  private writeKept(input: number, books: number, w: Matrix): void {
    const { args, keptTables } = this.cpu;
    const room = keptTables.length / KEPT_SETS;
    const built = this.keptBooks.indexOf(books);
    const set = built < 0 ? this.keptBooks.indexOf(0) : built;
    const keeps =
      input === this.keptInput && set >= 0 && spans(w) * (SPAN * (w.storage.books?.stages ?? 0) * 256 + 1024) <= room;
    if (keeps) this.keptBooks[set] = books;
    args.int(keeps ? keptTables.address + set * room : 0).int(Number(keeps && built >= 0));
  }

  private dispatch(items: number): void {
    const { cpu, inputs, books, leaders } = this;
    const { w } = this.products[0];
    let groups = 0;
    for (let i = 0; i < items; i++) {
      let leader = 0;
      while (inputs[leader] !== inputs[i] || books[leader] !== books[i]) leader++;
      leaders[i] = leader;
      if (leader === i) groups++;
    }
    cpu.args.at().matrix(w).int(BLOCKS_PER_TASK).int(groups);
    for (let leader = 0, group = 0, placed = 0; leader < items; leader++) {
      if (leaders[leader] !== leader) continue;
      const first = placed;
      cpu.args.at(HEADER_FIELDS + GROUP_FIELDS * groups + ITEM_FIELDS * first);
      for (let i = leader; i < items; i++) {
        if (leaders[i] !== leader) continue;
        const { w, out, outRow, outCol } = this.products[i];
        cpu.args.pointer(w.storage.data).pointer(w.storage.scales);
        cpu.args.int(out.address + 4 * ((outRow + this.tokens[i]) * out.stride + outCol));
        cpu.args.int(cpu.workspace.address + partialBytes(w) * placed++);
      }
      cpu.args
        .at(HEADER_FIELDS + GROUP_FIELDS * group++)
        .int(inputs[leader])
        .int(books[leader]);
      cpu.args.int(first).int(placed - first);
      this.writeKept(inputs[leader], books[leader], w);
    }
    cpu.run("rvq_lookup", groups * spans(w));
    cpu.run("rvq_reduce", items * Math.ceil(w.rows / CODE_BLOCK / BLOCKS_PER_TASK));
  }
}

const spans = (w: Matrix): number => Math.ceil(w.cols / VECTOR_DIM / SPAN);
const partialBytes = (w: Matrix): number => 4 * spans(w) * roundUp(w.rows, CODE_BLOCK);
