// Gives the test run a folder of its own, and removes it at the end.

import { afterAll } from "bun:test";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

const folder = fs.mkdtempSync(path.join(os.tmpdir(), "waste-test-"));
process.env.WASTE_TEST_FOLDER = folder;
process.env.WASTE_HOME = path.join(folder, "home");
afterAll(() => fs.rmSync(folder, { recursive: true, force: true }));
