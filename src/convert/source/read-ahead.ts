// Keeps reads running ahead of the work that uses them.

export interface DeferredRead<T> {
  cost: number;
  read(): Promise<T>;
}

const MAX_CONCURRENT_READS = 16;

/** Yields the results in order. The reads in flight cost at most `limit` together, unless there is only one. */
export async function* readAhead<T>(reads: Iterable<DeferredRead<T>>, limit: number): AsyncGenerator<T, void, void> {
  const started: { cost: number; result: Promise<T> }[] = [];
  let total = 0;
  for (const { cost, read } of reads) {
    while (started.length > 0 && (total + cost > limit || started.length === MAX_CONCURRENT_READS)) {
      total -= started[0].cost;
      yield await (started.shift()?.result as Promise<T>);
    }
    const result = read();
    result.catch(() => {}); // a failure is reported when its turn comes
    started.push({ cost, result });
    total += cost;
  }
  for (const { result } of started) yield await result;
}
