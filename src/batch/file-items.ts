// The items of a folder: its text files, PDFs and DOCX files, each with one instruction after it.

import path from "node:path";
import { filesBelow, skipping } from "../documents/folder.ts";
import { documentKind, readDocument } from "../documents/read.ts";
import { BODY_COPIES, SMALL_BODY } from "../server/body.ts";
import type { Notify } from "../util/errors.ts";
import { readPart, readSmallFile, sizeOf } from "../util/files.ts";
import { checkIsText, documentText } from "../util/text-input.ts";
import { PAGE, sum } from "../util/units.ts";
import {
  digestOf,
  type Item,
  type ItemMemory,
  type ItemOptions,
  type Items,
  itemMemory,
  requestOf,
  tooLarge,
  UNREAD,
} from "./items.ts";
import { LEDGER_BYTES, Ledger } from "./ledger.ts";

export class FileItems implements Items {
  readonly memory: number;
  readonly ledger: Ledger;
  skipped = 0;
  private names: string[];
  private options!: ItemOptions;
  private room = 0;

  constructor(
    private readonly folder: string,
    isOutput: (file: string) => boolean,
    private readonly notify: Notify,
  ) {
    this.names = filesBelow(folder, (notice) => this.skip(notice), notify).filter(
      (name) => !isOutput(path.join(folder, name)),
    );
    this.ledger = new Ledger(this.names.length);
    this.memory = sum(this.names.map(({ length }) => LEDGER_BYTES + 64 + 2 * length));
  }

  get count(): number {
    return this.names.length;
  }

  scan(options: ItemOptions, room: number): void {
    [this.options, this.room] = [options, room];
    const all = this.names;
    this.names = [];
    for (const name of all) {
      try {
        const { digest } = this.examine(name);
        this.ledger.name(this.count, name);
        this.ledger.setDigest(this.count, digest);
        this.names.push(name);
      } catch (error) {
        this.skip(skipping(name, error));
      }
    }
  }

  memoryFor(item: number): ItemMemory | undefined {
    const size = sizeOf(path.join(this.folder, this.names[item]));
    return size <= SMALL_BODY || BODY_COPIES * size > this.room ? undefined : itemMemory(size);
  }

  item(index: number): Item {
    const name = this.names[index];
    const take: Item["take"] = async (model, reservation) => {
      const { bytes } = this.examine(name);
      if (!bytes) throw tooLarge(sizeOf(path.join(this.folder, name)));
      const text = await readDocument(bytes, name, { model, reservation, onNotice: this.notify });
      return requestOf({ prompt: this.promptFor(text) }, this.options);
    };
    return { index, id: name, where: name, digest: this.ledger.digestOf(index), isOpenAi: false, take };
  }

  [Symbol.dispose](): void {
    this.names = [];
  }

  private skip(notice: string): void {
    this.skipped++;
    this.notify(notice);
  }

  private promptFor(text: string): string {
    return `${text}\n\n${this.options.prompt}`;
  }

  /** The text of a PDF or DOCX takes time to get, so its bytes stand for it until its turn. */
  private examine(name: string): { bytes?: Uint8Array; digest: string } {
    const file = path.join(this.folder, name);
    if (BODY_COPIES * sizeOf(file) > this.room) {
      if (!/\.(pdf|docx)$/i.test(name)) checkIsText(readPart(file, 0, PAGE), name);
      return { digest: UNREAD };
    }
    const bytes = readSmallFile(file);
    const content = documentKind(bytes) ? Bun.SHA256.hash(bytes, "hex") : documentText(bytes, name);
    return { bytes, digest: digestOf(this.promptFor(content), this.options) };
  }
}
