// Documents as people have them, and questions on them.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { guessDocumentEnd } from "../../src/chat/documents.ts";
import { readDocument } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { chatModel, FORMATS } from "../support/chats.ts";
import { docxOf, encodedPdf, pdfOf } from "../support/documents.ts";
import { freshPath, waste } from "../support/helpers.ts";
import { post, startServer } from "../support/server.ts";

function folderOf(files) {
  const folder = freshPath("documents");
  for (const [name, bytes] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), bytes);
  }
  return folder;
}

test("a PDF gives its pages, and says if some have no text", async () => {
  const notices = [];
  const text = await readDocument(await pdfOf("Año uno\nline two", "", "last"), "a.pdf", {
    onNotice: (notice) => notices.push(notice),
  });
  expect([text, notices]).toEqual([
    "[Page 1]\n\nAño uno line two\n\n[Page 2]\n\n[Page 3]\n\nlast",
    [expect.stringContaining("a.pdf has no text on page 2")],
  ]);
});

test("a DOCX keeps its lines, rows, lists and notes, and its text stays text", async () => {
  expect(await readDocument(await docxOf("a <p> &lt; 日本"), "a.docx")).toBe(
    "a <p> &lt; 日本[^1]\nnext line\n\n| item | price |\n| oak | 12 |\n\n- a point\n\n[^1]: a note",
  );
});

test.each([
  ["scan.pdf", () => pdfOf("", ""), "scan.pdf has no text: if it is a scan"],
  ["cut.pdf", async () => (await pdfOf("x")).subarray(0, 200), "cut.pdf cannot be read as a PDF: it is damaged"],
  ["cut.docx", async () => (await docxOf("x")).subarray(0, -300), "cut.docx cannot be read as a DOCX: it is damaged"],
  ["old.doc", () => Buffer.from("d0cf11e0a1b11ae1", "hex"), "old.doc is an office document in an old format"],
])("%s is refused by name", async (name, make, message) => {
  await expect(readDocument(await make(), name)).rejects.toThrow(message);
});

test("--file takes a folder, names its files, and skips what it cannot read", async () => {
  const folder = folderOf({
    "b/two.pdf": await encodedPdf("GBK-EUC-H", "GB1", "B5DAB6FE"),
    "a.txt": "first\r\n",
    "scan.pdf": await pdfOf(""),
    ".hidden": "no",
    "c.bin": new Uint8Array(99),
  });
  const { out, err } = await waste(["run", await chatModel("jinja"), "Why?", "--file", folder, "--raw", "-n", "1"]);
  expect(out).toStartWith(`File: a.txt\n\nfirst\n\nFile: ${path.join("b", "two.pdf")}\n\n第二\n\nWhy?`);
  expect(err.match(/skipping \S+/g)).toEqual(["skipping c.bin:", "skipping scan.pdf:"]);
  const empty = await waste([
    "run",
    await chatModel("jinja"),
    "Why?",
    "--file",
    folderOf({ "c.bin": new Uint8Array(99) }),
  ]);
  expect([empty.code, empty.err]).toEqual([2, expect.stringContaining("has no text file or document")]);
});

test("waste read prints what the model gets, and the library reads a path", async () => {
  const folder = folderOf({ "a.pdf": await pdfOf("one", ""), "b.html": "<p>two</p>" });
  const [file, page] = ["a.pdf", "b.html"].map((name) => path.join(folder, name));
  const { text, notices } = (await waste(["read", folder, "--json"])).json;
  expect(text).toBe(`File: a.pdf\n\n${await readDocument(file)}\n\nFile: b.html\n\n<p>two</p>`);
  expect(notices).toEqual([expect.stringContaining("a.pdf has no text on page 2")]);
  expect((await waste(["read", page])).out).toBe("two\n");
  expect((await waste(["read"], { input: "<p>two</p>" })).out).toBe("<p>two</p>\n");
});

test.each([
  [300, /does not fit the context of 100 \(b.txt takes 300 tokens, a.txt takes 5 tokens\)/],
  [900_000, /does not fit the context of 100 \(b.txt takes about \d+ tokens or more, a.txt takes 5 tokens\)/],
])(
  "a prompt that a file of %i characters makes too long names its files, and points to batch",
  async (length, message) => {
    const folder = folderOf({ "a.txt": "short", "b.txt": "x".repeat(length) });
    const { err } = await waste(["run", await chatModel("kimi-linear"), "Why?", "--file", folder, "--ctx", "100"]);
    expect([err, err]).toEqual([expect.stringMatching(message), expect.stringContaining("waste batch")]);
  },
);

describe("a second question on a document of 3,000 tokens computes fewer than 64", () => {
  const DOCUMENT = range(100)
    .map((i) => `Line ${String(i).padStart(3, "0")} of this long document.`)
    .join("\n");

  test.each(["run", "chat"])("in %s, in a new process", async (command) => {
    const [model, file] = [await chatModel("kimi-linear"), path.join(folderOf({ "long.txt": DOCUMENT }), "long.txt")];
    const env = { WASTE_HOME: freshPath() };
    const ask = (question) =>
      waste([command, model, ...(command === "run" ? [question] : []), "--file", file, "-n", "2", "--json"], {
        env,
        input: command === "chat" ? `${question}\n` : undefined,
      });
    await ask(
      command === "run" ? "A first question.\n\nIt has a second paragraph, and is far longer than the next." : "First?",
    );
    const { out, err } = await ask("And then?");
    const { prompt_tokens: all, reused_tokens: reused } = JSON.parse(out);
    expect([all > 3000, all - reused < 64]).toEqual([true, true]);
    expect(err).toContain(`prompt ${all - reused} new + ${reused} reused`);
  });

  test.each(FORMATS)("in the server, with %s, where the client does not say where it ends", async (format) => {
    using server = await startServer(await chatModel(format));
    const ask = async (question) => {
      const body = { messages: [{ role: "user", content: `${DOCUMENT}\n\n${question}` }], max_tokens: 1 };
      return (await (await post(server.url, "/v1/chat/completions", body)).json()).usage;
    };
    await ask("What is it?");
    const { prompt_tokens: all, prompt_tokens_details: details } = await ask("Who?");
    expect(all).toBeGreaterThan(3000);
    expect(all - details.cached_tokens).toBeLessThan(64);
  });

  test("without a blank line, the question is the last line or sentence", () => {
    const texts = ["One. Two\n\nWhy?\nOr how?\n", "One. Two\nWhy?", "One. Two. Why?", "Why?"];
    expect(texts.map((text) => text.slice(0, guessDocumentEnd(text)))).toEqual([
      "One. Two",
      "One. Two",
      "One. Two",
      "",
    ]);
  });
});

describe("--schema", () => {
  const SCHEMA = {
    type: "object",
    properties: { ok: { type: "boolean" } },
    required: ["ok"],
    additionalProperties: false,
  };
  const fileOf = (text) => path.join(folderOf({ "schema.json": text }), "schema.json");

  test("run follows a schema as Windows saves it, and refuses a broken one", async () => {
    const run = async (bytes) => waste(["run", await chatModel("jinja"), "Well?", "--schema", fileOf(bytes)]);
    expect(JSON.parse((await run(Buffer.from(`\ufeff${JSON.stringify(SCHEMA)}\r\n`, "utf16le"))).out)).toEqual({
      ok: expect.any(Boolean),
    });
    for (const text of ["{", '{"type": "thing"}'])
      expect(await run(text)).toMatchObject({ code: 2, err: expect.stringContaining("schema.json") });
  });

  test("a batch takes PDF and DOCX, and counts what was skipped, cut short or empty, also of an earlier run", async () => {
    const input = folderOf({
      "a.pdf": await pdfOf("one"),
      "b.docx": await docxOf("two"),
      "c.bin": new Uint8Array(99),
      "scan.pdf": await pdfOf(""),
    });
    const batch = async (file, ...flags) => {
      const { out } = await waste([
        "batch",
        await chatModel("kimi-linear"),
        input,
        "--prompt",
        "Well?",
        "--out",
        file,
        "--json",
        ...flags,
      ]);
      return JSON.parse(out);
    };
    const [whole, cut] = [freshPath(), freshPath()];
    expect(await batch(whole, "--schema", fileOf(JSON.stringify(SCHEMA)))).toMatchObject({
      items: 3,
      errors: 1,
      skipped: 1,
      cut_short: 0,
      empty: 0,
    });
    const results = Object.fromEntries(Bun.JSONL.parse(fs.readFileSync(whole, "utf8")).map((line) => [line.id, line]));
    expect(["a.pdf", "b.docx"].map((id) => Object.keys(JSON.parse(results[id].text)))).toEqual([["ok"], ["ok"]]);
    expect(results["scan.pdf"].error.message).toContain("scan.pdf has no text");
    for (const resumed of [0, 3])
      expect(await batch(cut, "-n", "2", "--logit-bias", "32=100")).toMatchObject({ resumed, cut_short: 2, empty: 2 });
  });
});
