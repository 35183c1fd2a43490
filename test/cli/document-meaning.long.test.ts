// What a person sees on the page reaches the model once, in reading order and with its structure, or the user is told.

import { describe, expect, test } from "bun:test";
import { deflateSync } from "node:zlib";
import { strToU8, zipSync } from "fflate";
import { clip, degrees, endPath, grayscale, PDFDocument, PDFString, rectangle } from "pdf-lib";
import { readDocument } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { cell, odfOf, paragraph, pdfOf, placedPdf, run, wordOf, workbookOf } from "../support/documents.ts";

async function read(bytes, name = "it", options = {}) {
  const notices = [];
  const text = await readDocument(await bytes, name, { ...options, onNotice: (notice) => notices.push(notice) });
  return { text, notices };
}
const expectText = async (bytes, text, name) => expect(await read(bytes, name)).toEqual({ text, notices: [] });

describe.concurrent("a PDF", () => {
  const row = (y, ...cells) => cells.flatMap((text, i) => (text ? [[text, 50 + 150 * i, y]] : []));

  test.each([
    [["900", ""], 680, "| Rent | 900 |  |"],
    [["", "900"], 680, "| Rent |  | 900 |"],
    [["", "900"], 686, "| Rent |  | 900 |"],
  ])("puts the amounts %j under their columns, in a table of two rows", (amounts, y, line) =>
    expectText(
      placedPdf([...row(700, "Item", "Debit", "Credit"), ...row(y, "Rent", ...amounts)]),
      `| Item | Debit | Credit |\n${line}`,
    ),
  );

  test.each([
    [90, 90],
    [270, 270],
    [90, 0],
    [0, 90],
    [180, 180],
  ])("keeps the table of a page whose text is turned by %i degrees, and the page by %i", async (angle, pageAngle) => {
    const upright = await placedPdf([...row(700, "Item", "Debit", "Credit"), ...row(680, "Rent", "", "900")]);
    const pdf = await PDFDocument.create();
    const [page, [table]] = [pdf.addPage([2000, 2000]), await pdf.embedPdf(upright)];
    page.drawPage(table, { x: 1000, y: 1000, rotate: degrees(angle) });
    page.setRotation(degrees(pageAngle));
    pdf.addPage().drawText("An upright page", { x: 50, y: 400, size: 12 });
    await expectText(
      pdf.save(),
      "[Page 1]\n\n| Item | Debit | Credit |\n| Rent |  | 900 |\n\n[Page 2]\n\nAn upright page",
    );
  });

  test("reads a mirrored page from its first line", async () => {
    const lines = range(3).map((i) => [`This is line ${i}`, 50, 700 - 14 * i]);
    const pdf = await PDFDocument.create();
    const [mirrored] = await pdf.embedPdf(await placedPdf(lines));
    pdf.addPage().drawPage(mirrored, { x: 500, xScale: -1 });
    expect((await read(pdf.save())).text.match(/\d/g)).toEqual(["0", "1", "2"]);
  });

  test("tells paid in from paid out in a statement", async () => {
    const rows = [
      ["Date", "Paid out", "Paid in", "Balance"],
      ["01 Mar", "", "", "1,000.00"],
      ["02 Mar", "", "250.00", "1,250.00"],
      ["03 Mar", "250.00", "", "1,000.00"],
    ];
    const table = rows.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
    await expectText(placedPdf(rows.flatMap((cells, i) => row(700 - 18 * i, ...cells))), table);
  });

  describe("with right-aligned amounts", () => {
    const HEADER = ["Date", "Description", "Paid out", "Paid in", "Balance"];
    const ROWS = [
      ["01 Mar", "Rent", "950.00", "", "1,050.00"],
      ["02 Mar", "Salary", "", "2,400.00", "3,450.00"],
      ["03 Mar", "Shop", "4.20", "", "3,445.80"],
      ["04 Mar", "Refund", "", "1.10", "3,446.90"],
    ];
    const tableOf = (rows) => rows.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
    async function statementOf(leading, ...pages) {
      const pdf = await PDFDocument.create();
      const font = await pdf.embedFont("Helvetica");
      for (const rows of pages) {
        const page = pdf.addPage();
        for (const [line, cells] of rows.entries())
          for (const [i, text] of cells.entries()) {
            const x = [50, 120, 360, 440, 520][i] - (i > 1 ? font.widthOfTextAtSize(text, 10) : 0);
            if (text) page.drawText(text, { x, y: 700 - leading * line, size: 10, font });
          }
      }
      return pdf.save();
    }

    test.each([1, 3])("keeps its columns on a next page that has %i credits and no header", (count) => {
      const credits = range(count).map((i) => [`1${i} Mar`, "Gift", "", `${5 * 10 ** i}.00`, "3,500.00"]);
      const expected = `[Page 1]\n\n${tableOf([HEADER, ...ROWS])}\n\n[Page 2]\n\n${tableOf(credits)}`;
      return expectText(statementOf(16, [HEADER, ...ROWS], credits), expected);
    });

    test.each([12, 16])("keeps its columns where descriptions have two lines, %i points apart", (leading) => {
      const rows = [HEADER, ...ROWS.flatMap((cells) => [cells, ["", "Ref flat", "", "", ""]])];
      return expectText(statementOf(leading, rows), tableOf(rows));
    });
  });

  test("reads a line from the left, whatever the order in which it was drawn", () =>
    expectText(placedPdf(row(700, "Pears", "12", "340.50").reverse()), "Pears 12 340.50"));

  test("marks a raised digit", () =>
    expectText(
      placedPdf([
        ["Dose 10", 50, 700],
        ["6", 94.7, 705, 8],
      ]),
      "Dose 10^{6}",
    ));

  describe("with lines drawn over its text", () => {
    const TEXT = "Will pay 10080 a month";
    /** `draw` gets the page, and where any word of the text begins. */
    async function drawnOn(draw) {
      const pdf = await PDFDocument.create();
      const [page, font] = [pdf.addPage(), await pdf.embedFont("Helvetica")];
      page.drawText(TEXT, { x: 50, y: 700, size: 12, font });
      draw(page, (word) =>
        [...TEXT.slice(0, TEXT.indexOf(word))].reduce((x, c) => x + font.widthOfTextAtSize(c, 12), 50),
      );
      return pdf.save();
    }
    const line = (page, from, to, y = 703.5, style = {}) =>
      page.drawLine({ start: { x: from, y }, end: { x: to, y }, ...style });
    const annotation = (page, from, to) => {
      const { context } = page.doc;
      const QuadPoints = [from, 710, to, 710, from, 697, to, 697];
      page.node.addAnnot(
        context.register(context.obj({ Subtype: "StrikeOut", Rect: [from, 697, to, 710], QuadPoints })),
      );
    };

    test.each([
      ["a stroke", line],
      ["a thin box", (page, x, to) => page.drawRectangle({ x, y: 703, width: to - x, height: 0.6 })],
      [
        "a line in pieces",
        (page, from, to) => range(10).map((i) => line(page, from + 2 * i, Math.min(to, from + 2 * i + 2))),
      ],
      ["dashes", (page, from) => range(4).map((i) => line(page, from + 5 * i, from + 5 * i + 2.5))],
      ["an annotation", annotation],
    ])("marks just the digits that %s strikes out", (_, strike) =>
      expectText(
        drawnOn((page, at) => strike(page, at("100"), at("80"))),
        "Will pay ~~100~~80 a month",
      ),
    );

    test.each([
      ["an underline", (page, at) => line(page, at("100"), at("80"), 698.5)],
      ["a white line", (page, at) => line(page, at("100"), at("80"), 703.5, { color: grayscale(1) })],
      ["a transparent line", (page, at) => line(page, at("100"), at("80"), 703.5, { opacity: 0 })],
      ["a marker pen", (page, at) => line(page, at("100"), at("80"), 703.5, { thickness: 14, opacity: 0.3 })],
      [
        "a clipped line",
        (page, at) => [page.pushOperators(rectangle(0, 0, 9, 9), clip(), endPath()), line(page, at("100"), at("80"))],
      ],
      ["a bar above it", (page, at) => line(page, at("100"), at("80"), 710)],
      ["a highlight", (page, at) => page.drawRectangle({ x: at("100"), y: 697, width: 20, height: 13, opacity: 0.3 })],
      [
        "a letter's outline",
        (page, at) => page.drawSvgPath("M0 0H6Z M0 0C0 -4 6 -4 6 0", { x: at("a m"), y: 703.5, borderWidth: 1 }),
      ],
    ])("does not take %s for striking out", (_, draw) => expectText(drawnOn(draw), TEXT));

    test("marks it on a rotated page", async () => {
      const pdf = await PDFDocument.create();
      const page = pdf.addPage();
      page.setRotation(degrees(90));
      page.drawText("10080", { x: 100, y: 100, size: 12, rotate: degrees(90) });
      page.drawLine({ start: { x: 96.5, y: 100 }, end: { x: 96.5, y: 120 } });
      await expectText(pdf.save(), "~~100~~80");
    });

    test("does not mark a label whose background covers a line", async () => {
      const pdf = await PDFDocument.create();
      const page = pdf.addPage();
      line(page, 45, 75);
      page.drawRectangle({ x: 49, y: 697, width: 22, height: 13, color: grayscale(1) });
      page.drawText("100", { x: 50, y: 700, size: 12 });
      expect((await read(pdf.save())).text).toBe("100");
    });

    test("reads a page with too many lines to look through, and says so", async () => {
      const strokes = ({ node, doc: { context } }) =>
        node.addContentStream(context.register(context.flateStream("9 9 m 20 9 l S\n".repeat(600_000))));
      expect(await read(drawnOn(strokes), "a.pdf")).toEqual({
        text: TEXT,
        notices: ["a.pdf has too many or damaged graphics on page 1, so any struck-out text there is not marked"],
      });
    });

    test("tells of a line that runs on past the text, and leaves the text as it is", async () =>
      expect(
        await read(
          drawnOn((page) => line(page, 10, 500)),
          "a.pdf",
        ),
      ).toEqual({
        text: TEXT,
        notices: ["a.pdf has a line through text on page 1, which may be struck out but is not marked"],
      }));
  });

  test("keeps apart the numbers of a narrow column", async () => {
    const numbers = ["0", "7", "14", "21", "29", "36"];
    const { text } = await read(
      placedPdf(numbers.map((number, i) => [number, 70 - 6.7 * number.length, 700 - 14 * i])),
    );
    expect(text.split(/\s+/)).toEqual(numbers);
  });

  test("reads two columns of prose one after the other", async () => {
    const lines = (side) => range(8).map((i) => `the ${side} column goes on and on in its line ${i}`);
    const column = (side, x) => lines(side).map((text, i) => [text, x, 700 - 14 * i]);
    const { text } = await read(placedPdf([...column("right", 320), ...column("left", 40)]));
    expect(text.replace(/\s+/g, " ")).toBe([...lines("left"), ...lines("right")].join(" "));
  });

  describe("with columns across a narrow gutter, whose lines are seldom level", () => {
    const TITLE = range(8).map((i) => [`Title ${i} of this page lies right across both columns`, 140, 800 - 14 * i]);
    const linesOf = (name, count) =>
      range(count).map(
        (i) => `${i ? "ge" : "an"} ${name} side goes on in line ${10 + i} of the ${i < count - 1 ? "pa-" : "end"}`,
      );
    const column = (name, count, x, y, leading) => linesOf(name, count).map((text, i) => [text, x, y - leading * i]);
    const said = (name, count) => linesOf(name, count).join("\n").replaceAll("-\n", "");
    async function expectBlocks(texts, blocks) {
      const pdf = await PDFDocument.create();
      const [page, font] = [pdf.addPage(), await pdf.embedFont("Courier")];
      for (const [text, x, y] of [...TITLE, ...texts]) page.drawText(text, { x, y, size: 10, font });
      const { text } = await read(pdf.save());
      expect(text.split("\n\n").filter((block) => !block.startsWith("Title"))).toEqual(blocks);
    }

    test("reads one after the other", () =>
      expectBlocks(
        [...column("west", 24, 40, 640, 12), ...column("east", 24, 304, 640, 13.5)],
        [said("west", 24), said("east", 24)],
      ));

    test("keeps each section on its side of a short heading", () =>
      expectBlocks(
        [
          ...[column("west", 12, 40, 640, 12), column("east", 11, 304, 640, 13.5), [["Second", 40, 484]]],
          ...[column("left", 12, 40, 464, 12), column("next", 11, 304, 464, 13.5)],
        ].flat(),
        [said("west", 12), said("east", 11), "Second", said("left", 12), said("next", 11)],
      ));

    test("keeps a table within one of them", () => {
      const rows = [
        ["Item", "Debit", "Credit"],
        ["Rent", "900.00", ""],
        ["Salary", "", "2,500.00"],
      ];
      const cells = rows.flatMap((texts, line) => texts.map((text, i) => [text, 40 + 90 * i, 370 - 14 * line]));
      return expectBlocks(
        [...column("west", 22, 40, 640, 12), ...cells, ...column("east", 24, 304, 640, 13.5)],
        [said("west", 22), rows.map((texts) => `| ${texts.join(" | ")} |`).join("\n"), said("east", 24)],
      );
    });
  });

  test("keeps an amount under its column, however far below the header", () =>
    expectText(
      placedPdf([...row(700, "Item", "Debit", "Credit"), ...row(500, "Rent", "", "900")]),
      "| Item | Debit | Credit |\n| Rent |  | 900 |",
    ));

  test("does not take prose at the foot of a page for rows under the page's number", async () => {
    const left = [
      ["The first column has", 50, 120],
      ["two short lines and", 50, 106],
    ];
    const right = [
      ["the second column", 300, 120],
      ["has two more", 300, 106],
    ];
    const { text } = await read(placedPdf([...row(800, "47706", "A running head"), ...left, ...right]));
    expect(text.replace(/\s+/g, " ")).toEndWith([...left, ...right].map(([words]) => words).join(" "));
  });

  test("keeps a narrow space between two fonts", async () => {
    const pdf = await PDFDocument.create();
    const [page, plain, slanted] = [
      pdf.addPage(),
      await pdf.embedFont("Helvetica"),
      await pdf.embedFont("Helvetica-Oblique"),
    ];
    page.drawText("National Strategy", {
      x: 52 + plain.widthOfTextAtSize("issued the", 10),
      y: 700,
      size: 10,
      font: slanted,
    });
    page.drawText("issued the", { x: 50, y: 700, size: 10, font: plain });
    await expectText(pdf.save(), "issued the National Strategy");
  });

  test("names a page whose text is damaged", async () => {
    const pdf = await PDFDocument.load(await pdfOf("whole"));
    const [page, { context }] = [pdf.addPage(), pdf];
    const font = page.node.newFontDictionary("F", (await pdf.embedFont("Helvetica")).ref);
    const lines = range(40).map((i) => `BT ${font} 12 Tf 50 ${780 - 14 * i} Td (line ${i}) Tj ET\n`);
    // A full flush ends a block, and the next one's length does not match its complement.
    const start = deflateSync(lines.slice(0, 10).join(""), { finishFlush: 3 });
    const stream = context.stream(Buffer.concat([start, Buffer.from([0, 9, 9, 9, 9, 1, 2, 3])]), {
      Filter: "FlateDecode",
    });
    page.node.addContentStream(context.register(stream));
    const { text, notices } = await read(pdf.save(), "a.pdf");
    expect(text).toContain("line 9");
    expect(notices).toEqual(["a.pdf is damaged on page 2, where text is missing"]);
  });

  test("gives its comments", async () => {
    const pdf = await PDFDocument.load(await pdfOf("Total 12"));
    const note = { Type: "Annot", Subtype: "Text", Rect: [9, 9, 30, 30], Contents: PDFString.of("It was 13") };
    pdf.getPage(0).node.addAnnot(pdf.context.register(pdf.context.obj(note)));
    await expectText(pdf.save(), "Total 12\n\n[Comment: It was 13]");
  });
});

describe.concurrent("a DOCX", () => {
  test("keeps numbers apart that are raised, struck out or on two pages", () =>
    expectText(
      wordOf(
        paragraph(run("Dose 10") + run("6", '<w:vertAlign w:val="superscript"/>')) +
          paragraph(run("Price ") + run("1", "<w:strike/>") + run("00", "<w:strike/>") + run("80")) +
          paragraph(`${run("Sum 12")}<w:r><w:br w:type="page"/></w:r>${run("34")}`),
      ),
      "Dose 10^{6}\n\nPrice ~~100~~80\n\nSum 12\n34",
    ));

  test("keeps cells in their columns beside merged ones", () => {
    const rows = [
      cell("Region") + cell("Debit") + cell("Credit"),
      cell("North", '<w:vMerge w:val="restart"/>') + cell("11") + cell("12"),
      cell("", "<w:vMerge/>") + cell("21") + cell("a|b"),
      cell("Total", '<w:gridSpan w:val="2"/>') + cell("34"),
    ];
    return expectText(
      wordOf(`<w:tbl>${rows.map((cells) => `<w:tr>${cells}</w:tr>`).join("")}</w:tbl>`),
      "| Region | Debit | Credit |\n| North | 11 | 12 |\n|  | 21 | a\\|b |\n| Total |  | 34 |",
    );
  });

  test("numbers its clauses as Word does, directly or through their styles", () => {
    const level = (i, start, format, text) =>
      `<w:lvl w:ilvl="${i}"><w:start w:val="${start}"/><w:numFmt w:val="${format}"/><w:lvlText w:val="${text}"/></w:lvl>`;
    const list = (numId, more = "") => `<w:numPr>${more}<w:numId w:val="${numId}"/></w:numPr>`;
    const style = (id, inner) => `<w:style w:type="paragraph" w:styleId="${id}">${inner}</w:style>`;
    const styled = (text, id, more = "") => paragraph(run(text), `<w:pStyle w:val="${id}"/>${more}`);
    const parts = {
      numbering: `<w:abstractNum w:abstractNumId="0">${level(0, 6, "decimal", "%1.")}${level(1, 1, "lowerLetter", "%1(%2)")}</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>`,
      styles:
        style("Clause", `<w:pPr>${list(1)}</w:pPr>`) +
        style("Sub", '<w:basedOn w:val="Clause"/><w:pPr><w:numPr><w:ilvl w:val="1"/></w:numPr></w:pPr>'),
    };
    const body =
      paragraph(run("Rent"), list(1)) +
      styled("Notice", "Clause") +
      styled("in writing", "Sub") +
      styled("No number", "Clause", list(0));
    return expectText(wordOf(body, parts), "6. Rent\n7. Notice\n  7(a) in writing\n\nNo number");
  });

  test("marks its header, footer, comments and tracked changes for what they are", () => {
    const changes = `<w:del w:id="1"><w:r><w:delText>5,000</w:delText></w:r></w:del><w:ins w:id="2">${run("9,000")}</w:ins>`;
    const references =
      '<w:headerReference w:type="default" r:id="header1"/><w:footerReference w:type="default" r:id="footer1"/>';
    const body = `${paragraph(`${run("The fee is ")}${changes}<w:r><w:commentReference w:id="0"/></w:r>`)}<w:sectPr>${references}</w:sectPr>`;
    const parts = {
      header1: paragraph(run("Draft 3")),
      footer1: paragraph(run("Valid until June")),
      comments: `<w:comment w:id="0" w:author="Ann">${paragraph(run("Never agreed"))}</w:comment>`,
    };
    return expectText(
      wordOf(body, parts),
      "[Page header: Draft 3]\n\nThe fee is [deleted: 5,000][inserted: 9,000] [Comment by Ann: Never agreed]\n\n[Page footer: Valid until June]",
    );
  });

  test("gives equations, ticked boxes, fields and words with ruby", () => {
    const math = (text) => `<m:r><m:t>${text}</m:t></m:r>`;
    const box = (sign) => `<w:sdt><w:sdtPr/><w:sdtContent>${run(sign)}</w:sdtContent></w:sdt>`;
    const lines = [
      `${run("The speed is ")}<m:oMath>${math("v=")}<m:f><m:num>${math(340)}</m:num><m:den>${math(17)}</m:den></m:f></m:oMath>`,
      run("Smoker: ") + box("☒") + run(" yes ") + box("☐") + run(" no"),
      `${run("Client: ")}<w:fldSimple w:instr="DOCPROPERTY Client">${run("Acme")}</w:fldSimple>`,
      `${run("Name: ")}<w:r><w:ruby><w:rubyPr/><w:rt>${run("yamada")}</w:rt><w:rubyBase>${run("山田")}</w:rubyBase></w:ruby></w:r>`,
    ];
    return expectText(
      wordOf(lines.map((line) => paragraph(line)).join("")),
      "The speed is $v=\\frac{340}{17}$\n\nSmoker: ☒ yes ☐ no\n\nClient: Acme\n\nName: 山田(yamada)",
    );
  });

  test("keeps a row in place that starts in a later column, and reads a raised digit and a ticked symbol", () => {
    const late = `<w:trPr><w:gridBefore w:val="1"/></w:trPr>${cell("77")}`;
    const signs = `${run("10")}${run("6", '<w:position w:val="8"/>')}<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>`;
    return expectText(
      wordOf(`<w:tbl><w:tr>${cell("Debit")}${cell("Credit")}</w:tr><w:tr>${late}</w:tr></w:tbl>${paragraph(signs)}`),
      "| Debit | Credit |\n|  | 77 |\n\n10^{6}☑",
    );
  });

  test("leaves out hidden text, and says so", async () => {
    expect(await read(wordOf(paragraph(run("Pay 10") + run("0", "<w:vanish/>"))))).toEqual({
      text: "Pay 10",
      notices: ["it has hidden text, which was left out"],
    });
  });
});

describe.concurrent("other formats", () => {
  test("a workbook gives each sheet with its cells' addresses, and numbers as they are shown", () =>
    expectText(
      workbookOf({
        Costs: '<row r="2"><c r="B2" t="inlineStr"><is><t>Rate</t></is></c><c r="AA2" s="1"><v>0.19</v></c></row>',
      }),
      "[Sheet: Costs]\n\n|  | B | AA |\n| 2 | Rate | 19% |",
    ));

  test("a cell keeps its raised and struck-out digits apart", () => {
    const runs =
      '<r><rPr><strike/></rPr><t>100</t></r><r><t>10</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>6</t></r>';
    const row = `<row r="1"><c r="A1" t="inlineStr"><is>${runs}</is></c></row>`;
    return expectText(workbookOf({ S: row }), "[Sheet: S]\n\n|  | A |\n| 1 | ~~100~~10^{6} |");
  });

  test("an RTF list keeps its first number", () => {
    const list = String.raw`{\*\listtable{\list{\listlevel\levelnfc0\levelstartat6}\listid1}}`;
    return expectText(
      Buffer.from(String.raw`{\rtf1${list}{\listtext\pard 6.\tab}\pard\ls1\ilvl0 Rent\par}`),
      "6.\tRent",
    );
  });

  test("a web form gives its values, inside a table that is only for layout", async () => {
    const form = '<tr><td><input type="checkbox" checked>yes</td><td><input value="450.00"></td></tr>';
    const page = `<table><tr><td><table>${form}</table></td></tr></table><p hidden>secret</p>`;
    expect(await read(Buffer.from(page), "a.html")).toEqual({
      text: "| ☒ yes | 450.00 |",
      notices: ["a.html has hidden text, which was left out"],
    });
  });

  test("a note that starts like a mail's headers is text", () =>
    expectText(
      Buffer.from("Received: from Acme\nPaid: 450\n\nCall them."),
      "Received: from Acme\nPaid: 450\n\nCall them.",
    ));

  test("OpenDocument marks slides, and tells of tracked changes", async () => {
    const slide = (text) =>
      `<draw:page><draw:frame><draw:text-box><text:p>${text}</text:p></draw:text-box></draw:frame></draw:page>`;
    await expectText(odfOf("presentation", slide("One") + slide("Two")), "[Slide 1]\n\nOne\n\n[Slide 2]\n\nTwo");
    const changes = '<text:tracked-changes><text:changed-region text:id="a"/></text:tracked-changes>';
    expect(await read(odfOf("text", `${changes}<text:p>Fee</text:p>`))).toEqual({
      text: "Fee",
      notices: [expect.stringContaining("has tracked changes")],
    });
  });

  test("RTF and EPUB give their text", async () => {
    await expectText(Buffer.from(String.raw`{\rtf1\ansi Caf\'e9 10{\super 3}\par}`), "Café 10^{3}");
    const book = {
      mimetype: "application/epub+zip",
      "META-INF/container.xml": '<container><rootfiles><rootfile full-path="a.opf"/></rootfiles></container>',
      "a.opf":
        '<package><manifest><item id="c" href="c.xhtml" media-type="application/xhtml+xml"/></manifest><spine><itemref idref="c"/></spine></package>',
      "c.xhtml": "<html><body><h1>One</h1><p>It began.</p></body></html>",
    };
    const files = Object.entries(book).map(([name, text]) => [name, strToU8(text)]);
    await expectText(zipSync(Object.fromEntries(files), { level: 0 }), "# One\n\nIt began.");
  });

  const PAGE =
    '<html><head><meta charset="windows-1252"><style>p{color:red}</style><script>go()</script></head><body><p>Café <a href="/a">Home</a><a href="/b">Shop</a> 2*3_4</p></body></html>';

  test("a web page gives what it shows, and HTML in a folder stays source unless a browser saved it", async () => {
    await expectText(Buffer.from(PAGE, "latin1"), "Café Home Shop 2*3_4", "a.html");
    expect((await read(Buffer.from(PAGE), "a.html", { isInFolder: true })).text).toBe(PAGE);
    const saved = Buffer.from(`<!-- saved from url=(0014)about:internet -->\n${PAGE}`, "latin1");
    expect((await read(saved, "a.html", { isInFolder: true })).text).toBe("Café Home Shop 2*3_4");
  });

  test("a mail gives its headers and its text, and names its attachments", async () => {
    const mail = [
      "Received: from a relay\r\nFrom: Ann <ann@example.com>\r\nSubject: =?utf-8?Q?Caf=C3=A9?=\r\nMIME-Version: 1.0",
      'Content-Type: multipart/mixed; boundary="b"\r\n\r\n--b\r\nContent-Type: text/plain\r\n\r\nSee the file.\r\n--b',
      'Content-Type: application/zip\r\nContent-Disposition: attachment; filename="a.zip"\r\nContent-Transfer-Encoding: base64',
      `\r\n${"QUJD".repeat(50_000)}\r\n--b--`,
    ];
    expect(await read(Buffer.from(mail.join("\r\n")))).toEqual({
      text: "From: Ann <ann@example.com>\nSubject: Café\n\nSee the file.\n\n[Attachment, not included: a.zip]",
      notices: ["it has attachments, which were left out: a.zip"],
    });
  });
});
