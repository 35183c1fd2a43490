// The layout that docs/architecture.md describes. Imports of types count like any others.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import * as library from "../src/index.ts";
import { ROOT } from "./support/helpers.ts";

const SRC = path.join(ROOT, "src");
const files = [...new Bun.Glob("**/*.ts").scanSync(SRC)].sort();
const importsOf = new Map(
  files.map((file) => [
    file,
    [...fs.readFileSync(path.join(SRC, file), "utf8").matchAll(/(?:from |import\()"(\.[^"]*\.ts)"/g)].map(([, to]) =>
      path.join(path.dirname(file), to),
    ),
  ]),
);
const edges = files.flatMap((file) => importsOf.get(file).map((to) => [file, to]));
const topOf = (file) => file.split(path.sep)[0];

/** From the top down, as the manual's table has them. */
const LAYERS = [
  ...fs.readFileSync(path.join(ROOT, "docs/architecture.md"), "utf8").matchAll(/^\| `src\/([\w.]+)/gm),
].map(([, name]) => name);

test("the manual lists every folder, and imports point down its table", () => {
  expect(LAYERS.toSorted()).toEqual([...new Set(files.map(topOf))].sort());
  expect(edges.length).toBeGreaterThan(files.length);
  expect(edges.filter(([from, to]) => LAYERS.indexOf(topOf(to)) < LAYERS.indexOf(topOf(from)))).toEqual([]);
});

const isFrontEnd = (file) => LAYERS.indexOf(topOf(file)) < LAYERS.indexOf("index.ts");

test("front ends run models only through the library", () => {
  const isInner = (file) => ["api", "engine", "models"].includes(topOf(file));
  expect(edges.filter(([from, to]) => isFrontEnd(from) && isInner(to))).toEqual([]);
});

test("front ends convert and check models only through the library, though they may look up a name or a size", async () => {
  const isLookup = (value) => !/^(async|class)\b/.test(String(value));
  const imported = [];
  for (const file of files.filter(isFrontEnd)) {
    const source = fs.readFileSync(path.join(SRC, file), "utf8");
    for (const [, names, to] of source.matchAll(
      /import \{([^}]*)\} from "([./]+\/(?:convert|maintain|synth)\/[^"]*)"/g,
    )) {
      const exported = await import(path.join(SRC, path.dirname(file), to));
      for (const name of names.match(/\w+/g)) imported.push({ file, name, value: exported[name] });
    }
  }
  expect(imported.length).toBeGreaterThan(0);
  expect(imported.filter(({ value }) => !isLookup(value)).map(({ file, name }) => `${file}: ${name}`)).toEqual([]);
});

test("the library exports what its manual gives a signature for, and nothing else", () => {
  const manual = fs.readFileSync(path.join(ROOT, "docs/library.md"), "utf8");
  const reference = manual.slice(manual.indexOf("## Reference"));
  expect(Object.keys(library).sort()).toEqual(reference.match(/(?<=^(class|function|const) )\w+/gm).sort());
});

test("no files import each other in a cycle", () => {
  const [finished, cycles] = [new Set(), []];
  const visit = (file, trail) => {
    if (trail.includes(file)) return cycles.push([...trail.slice(trail.indexOf(file)), file].join(" > "));
    if (finished.has(file)) return;
    for (const to of importsOf.get(file)) visit(to, [...trail, file]);
    finished.add(file);
  };
  for (const file of files) visit(file, []);
  expect(cycles).toEqual([]);
});

test("no folder of source holds more than 15 files", () => {
  const all = ["src/**/*", "c/**/*"].flatMap((pattern) => [...new Bun.Glob(pattern).scanSync(ROOT)]);
  expect(all.length).toBeGreaterThan(files.length);
  expect([...Map.groupBy(all, (file) => path.dirname(file))].filter(([, members]) => members.length > 15)).toEqual([]);
});

test("the files that the manual and the source's comments name exist", () => {
  const pages = [
    "README.md",
    ...["docs/*", "src/**/*.ts", "c/**/*"].flatMap((pattern) => [...new Bun.Glob(pattern).scanSync(ROOT)]),
  ];
  const named = pages.flatMap(
    (page) =>
      fs.readFileSync(path.join(ROOT, page), "utf8").match(/(?<![\w/.])(src|c|test|scripts|docs)\/[\w/.-]+\.\w+/g) ??
      [],
  );
  expect(named.length).toBeGreaterThan(20);
  expect(named.filter((file) => !fs.existsSync(path.join(ROOT, file)))).toEqual([]);
});

test("what runs a model knows it as a list of tensors, and not as a container", () => {
  const runsModels = (file) => ["plan", "engine", "experts", "tokenizer", "chat", "image"].includes(topOf(file));
  // One file opens a model of either format, records may have checks of their own, and snapshots ask for free space.
  const isAllowed = ([from, to]) => from.endsWith("model-source.ts") || /(record-checks|folder)\.ts$/.test(to);
  const uses = edges.filter(([from, to]) => runsModels(from) && topOf(to) === "container");
  expect(uses.filter((edge) => !isAllowed(edge))).toEqual([]);
});
