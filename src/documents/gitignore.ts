// Which files git would leave out of a folder. They are where people keep secrets, dependencies and build outputs.

import fs from "node:fs";
import path from "node:path";
import ignore, { type Ignore } from "ignore";
import { decodeText, readSmallFile } from "../util/files.ts";

/** The patterns of one file, which are relative to `base`. */
interface Patterns {
  base: string;
  matcher: Ignore;
}

/** The patterns that apply in a folder, the nearest file's first. */
export type IgnoreRules = readonly Patterns[];

function patternsIn(base: string, name: string): Patterns[] {
  const file = path.join(base, name);
  if (!fs.existsSync(file) || !fs.statSync(file).isFile()) return [];
  // Git follows the file system here, which ignores case on macOS and Windows.
  const matcher = ignore({ ignorecase: process.platform !== "linux", allowRelativePaths: true });
  return [{ base, matcher: matcher.add(decodeText(readSmallFile(file), file)) }];
}

const relativeTo = ({ base }: Patterns, file: string, isFolder: boolean): string =>
  path.relative(base, file).replaceAll(path.sep, "/") + (isFolder ? "/" : "");

export function isIgnored(rules: IgnoreRules, file: string, isFolder: boolean): boolean {
  const verdicts = rules.map((patterns) => patterns.matcher.test(relativeTo(patterns, file, isFolder)));
  return verdicts.find(({ ignored, unignored }) => ignored || unignored)?.ignored === true;
}

/** The rules inside a folder. A folder that the user named is exempted, or everything in it would be ignored too. */
export function rulesInside(outer: IgnoreRules, folder: string): IgnoreRules {
  for (const patterns of outer) {
    const name = relativeTo(patterns, folder, true);
    if (patterns.matcher.ignores(name)) patterns.matcher.add(`!/${name.replace(/[\\*?[\]]/g, "\\$&")}`);
  }
  return [...patternsIn(folder, ".gitignore"), ...patternsIn(folder, ".git/info/exclude"), ...outer];
}

/** The rules that a folder inherits from those above it, up to the top of its repository. */
export function inheritedRules(folder: string): IgnoreRules {
  const above: string[] = [];
  for (let at = folder; !fs.existsSync(path.join(at, ".git")); at = path.dirname(at)) {
    if (at === path.dirname(at)) return [];
    above.unshift(path.dirname(at));
  }
  return above.reduce(rulesInside, []);
}
