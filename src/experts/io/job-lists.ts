// Jobs that wait for a reader, as a linked list for each priority in shared memory. The caller holds the queue's lock.

export const NONE = -1;

export class JobLists {
  /** The links have a node for each job, and then one for each list's head. A list is a ring through its head. */
  constructor(
    private readonly before: Int32Array,
    private readonly after: Int32Array,
    private readonly jobs: number,
  ) {}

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
