// Calls into the operating system that Bun does not offer.

import { darwin } from "./os/darwin.ts";
import { linux } from "./os/linux.ts";
import type { System } from "./os/system.ts";
import { windows } from "./os/windows.ts";

let opened: System | undefined;

export function system(): System {
  try {
    opened ??= { linux, darwin, win32: windows }[process.platform as "linux"]();
  } catch {
    opened = {};
  }
  return opened;
}
