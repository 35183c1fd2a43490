// The `loop` variable of a `for` block.

import { type Callable, equals, Instance, type Value } from "./python/values.ts";

/** Items are read no further ahead than an attribute needs, since a loop's condition may depend on its body. */
export class Loop {
  readonly variable: Instance;
  private readonly items: Value[] = [];
  private index = -1;
  private lastSeen: Value[] | undefined;

  /** `recurse` is what calling `loop` does. */
  constructor(
    private readonly source: Iterator<Value>,
    private readonly depth: number,
    recurse: Callable,
  ) {
    this.variable = new Instance("loop", (name) => this.attribute(name), recurse);
  }

  get item(): Value {
    return this.items[this.index];
  }

  /** Goes to the next item, if there is one. */
  advance(): boolean {
    return this.has(++this.index);
  }

  private has(index: number): boolean {
    while (this.items.length <= index) {
      const { done, value } = this.source.next();
      if (done) return false;
      this.items.push(value);
    }
    return true;
  }

  private get length(): number {
    this.has(Number.POSITIVE_INFINITY);
    return this.items.length;
  }

  private attribute(name: string): Value {
    const { index, items, depth } = this;
    switch (name) {
      case "index":
        return BigInt(index + 1);
      case "index0":
        return BigInt(index);
      case "revindex":
        return BigInt(this.length - index);
      case "revindex0":
        return BigInt(this.length - index - 1);
      case "length":
        return BigInt(this.length);
      case "depth":
        return BigInt(depth + 1);
      case "depth0":
        return BigInt(depth);
      case "first":
        return index === 0;
      case "last":
        return !this.has(index + 1);
      case "previtem":
        return items[index - 1];
      case "nextitem":
        return this.has(index + 1) ? items[index + 1] : undefined;
      case "cycle":
        return (args) => {
          if (args.length === 0) throw new Error("there is nothing to cycle through");
          return args[this.index % args.length];
        };
      case "changed":
        return (args) => {
          const before = this.lastSeen;
          this.lastSeen = args;
          return !equals(before, args);
        };
      default:
        return undefined;
    }
  }
}
