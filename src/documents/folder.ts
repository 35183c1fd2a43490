// The files in and below a folder.

import fs from "node:fs";
import path from "node:path";
import { attempt, messageWithFlags, type Notify } from "../util/errors.ts";
import { listFolder } from "../util/files.ts";
import { type IgnoreRules, inheritedRules, isIgnored, rulesInside } from "./gitignore.ts";

/** The notice for a skipped file. Most errors start with the file's name, which is not repeated. */
export function skipping(name: string, error: unknown): string {
  const reason = messageWithFlags(error);
  return `skipping ${name}: ${reason.startsWith(`${name} `) ? `it${reason.slice(name.length)}` : reason}`;
}

const MAX_NAMED_FILES = 5;

/**
 * Lists the files' paths relative to `root`, sorted, without hidden files and those that git would ignore. `skip` gets a
 * notice for each file that cannot be opened, and `notify` gets one for all that are ignored.
 */
export function filesBelow(root: string, skip: Notify, notify: Notify = skip): string[] {
  const ignored: string[] = [];
  /** `above` has the real paths of the enclosing folders, to detect a cycle of links. */
  const walk = (top: string, folder: string, outerRules: IgnoreRules, above: string[]): string[] => {
    const real = fs.realpathSync(path.join(top, folder));
    if (above.includes(real)) return [];
    const rules = rulesInside(outerRules, path.join(top, folder));
    return listFolder(real).flatMap((entry) => {
      if (entry.startsWith(".")) return [];
      const name = path.join(folder, entry);
      try {
        const stats = fs.statSync(path.join(top, name));
        if (isIgnored(rules, path.join(top, name), stats.isDirectory())) ignored.push(name);
        else if (stats.isDirectory()) return walk(top, name, rules, [...above, real]);
        // Opening a pipe would wait for ever.
        else if (stats.isFile()) return name;
        else skip(`skipping ${name}: it is not a file`);
      } catch (error) {
        skip(skipping(name, error));
      }
      return [];
    });
  };
  const names = attempt(`open ${root}`, () => {
    const top = fs.realpathSync(root);
    return walk(top, "", inheritedRules(top), []);
  });
  const more = ignored.length > MAX_NAMED_FILES ? ` and ${ignored.length - MAX_NAMED_FILES} more` : "";
  if (ignored.length > 0)
    notify(`leaving out what git ignores: ${ignored.sort().slice(0, MAX_NAMED_FILES).join(", ")}${more}`);
  return names.sort();
}
