import { expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import { ModelFiles } from "../../src/index.ts";
import { cacheRig } from "../support/cache-rig.ts";
import { KIMI } from "../support/checkpoints.ts";
import { editJson, LOSSLESS, randomContainer } from "../support/helpers.ts";

test.skipIf(process.platform !== "linux")(
  "a model's digest reads its banks and trunk past the page cache",
  async () => {
    const folder = await randomContainer(KIMI, { ...LOSSLESS, calibrate: false });
    editJson(folder, "manifest.json", ({ trunk }) => {
      for (const entry of trunk) delete entry.crc32;
    });
    const files = new ModelFiles(folder);
    using open = spyOn(fs, "openSync");
    expect(files.digest).toHaveLength(16);
    // A filesystem that refuses direct I/O is asked a second time.
    const firstFlags = new Map(open.mock.calls.toReversed().map(([file, flags]) => [file, flags]));
    const weights = [...firstFlags].filter(([file]) => /(trunk|experts-L\d+)\.bin$/.test(file));
    expect(weights.map(([, flags]) => flags & fs.constants.O_DIRECT)).toEqual(Array(3).fill(fs.constants.O_DIRECT));
  },
);

test("a mirror that stands in for a record which it read together with the container says so", () => {
  const rig = cacheRig({ width: 1016, mirrors: [[1]], tamper: ({ drive }) => (drive === 0 ? "io" : undefined) });
  const notices = [];
  rig.use(1, [5]);
  rig.readers.reportFailures((notice) => notices.push(notice));
  expect(notices).toEqual([expect.stringMatching(/^expert 5 .*a mirror's copy is used/)]);
});
