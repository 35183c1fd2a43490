// Gives the test run a folder of its own, and removes it at the end.

import { afterAll } from "bun:test";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

// The temporary folder is behind a link on macOS, and may have a short name on Windows.
const folder = fs.mkdtempSync(path.join(fs.realpathSync.native(os.tmpdir()), "waste-test-"));
process.env.WASTE_TEST_FOLDER = folder;
process.env.WASTE_HOME = path.join(folder, "home");
// On Windows a process that has just been killed may still hold its files.
afterAll(() => fs.rmSync(folder, { recursive: true, force: true, maxRetries: 10 }));
