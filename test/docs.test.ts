// The manual's examples, on a tiny K3, and its links.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { expectExamplesToRun } from "./support/examples.ts";
import { ROOT, waste } from "./support/helpers.ts";

const read = (page) => fs.readFileSync(path.join(ROOT, page), "utf8");
const PAGES = [
  "README.md",
  ...fs
    .readdirSync(path.join(ROOT, "docs"))
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];

test("the library's examples run", () => expectExamplesToRun(path.join(ROOT, "docs/library.md")));

test("links lead to a page and a heading, and every flag exists", async () => {
  const flags = (await waste(["completions", "fish"])).out;
  for (const page of PAGES) {
    for (const [, file, anchor] of read(page).matchAll(/\]\(([\w/]*\.md)?(?:#([\w-]+))?\)/g)) {
      const headings = read(file ? path.join(path.dirname(page), file) : page).match(/(?<=^#+ ).*/gm);
      if (anchor)
        expect(
          headings.map((heading) =>
            heading
              .toLowerCase()
              .replace(/[^\w ]/g, "")
              .replaceAll(" ", "-"),
          ),
        ).toContain(anchor);
    }
    for (const [line] of read(page).matchAll(/waste [a-z]+ [^`\n]*/g))
      for (const [, flag] of line.matchAll(/ --(?!help)([\w-]+)/g)) expect(flags).toContain(`-l ${flag} `);
  }
});
