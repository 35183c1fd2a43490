// Jobs that wait for a reader, as a linked list for each priority in shared memory. The caller holds the queue's lock.

export const NONE = -1;

export interface ListMemory {
  /** For each job, and then for each list's own head. A list is a ring through its head. */
  before: Int32Array;
  after: Int32Array;
}

export class JobLists {
  private readonly before: Int32Array;
  private readonly after: Int32Array;

  constructor(
    { before, after }: ListMemory,
    private readonly jobs: number,
  ) {
    this.before = before;
    this.after = after;
  }

  static create(ints: (count: number) => Int32Array, jobs: number, lists: number): ListMemory {
    const [before, after] = [ints(jobs + lists), ints(jobs + lists)];
    for (let node = 0; node < jobs + lists; node++) before[node] = after[node] = node;
    return { before, after };
  }

  has(job: number): boolean {
    return this.after[job] !== job;
  }

  first(list: number): number {
    return this.next(this.jobs + list);
  }

  next(job: number): number {
    return this.after[job] < this.jobs ? this.after[job] : NONE;
  }

  add(job: number, list: number, goesFirst: boolean): void {
    const { before, after } = this;
    const previous = goesFirst ? this.jobs + list : before[this.jobs + list];
    before[job] = previous;
    after[job] = after[previous];
    before[after[job]] = after[previous] = job;
  }

  remove(job: number): void {
    const { before, after } = this;
    after[before[job]] = after[job];
    before[after[job]] = before[job];
    before[job] = after[job] = job;
  }
}
