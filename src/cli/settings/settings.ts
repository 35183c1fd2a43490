// The settings file: the default model, the server's options, aliases, and each model's options. Its keys are the flags' names.
// A flag beats a model's setting, which beats the server's.

import fs from "node:fs";
import path from "node:path";
import { locateModel } from "../../store/models.ts";
import { realPath } from "../../util/files.ts";
import { settingsFile } from "../../util/folders.ts";
import { COMMON, type CommonValues, conflictsOf, type Flags, GENERATING_FLAGS } from "../flags.ts";
import { withHome } from "../repl/paths.ts";
import { LISTENING_FLAGS, ONE_MODEL_FLAGS, PER_MODEL_FLAGS, type ServeValues } from "../serving/flags.ts";
import { isTable, type Table, TomlFile } from "./toml.ts";

const without = (flags: Flags, names: readonly string[]): Flags =>
  Object.fromEntries(Object.entries(flags).filter(([name]) => !names.includes(name)));

const GENERATING = Object.fromEntries(GENERATING_FLAGS.map((name) => [name, COMMON[name]]));
const MODEL_KEYS = without({ ...GENERATING, ...PER_MODEL_FLAGS }, ["json", "quiet"]);
const SERVER_KEYS = without({ ...MODEL_KEYS, ...LISTENING_FLAGS }, ONE_MODEL_FLAGS);
const PATH_HINTS = ["FILE", "DIR", "PATH"];

function tableAt(file: TomlFile, keys: string[]): Table {
  const found = keys.reduce<unknown>((table, key) => (table as Table)[key] ?? {}, file.root);
  if (!isTable(found)) throw file.errorAt(keys, `${keys.at(-1)} must be a table, under [${keys.join(".")}]`);
  return found;
}

function nameAt(file: TomlFile, keys: string[], value: unknown): string {
  if (typeof value === "string" && value) return value;
  throw file.errorAt(keys, `${keys.at(-1)} must be a model's name, in quotes`);
}

/** A model's name, or its path if it starts with a dot or a tilde. */
const modelAt = (file: TomlFile, name: string): string =>
  /^\.\.?[/\\]/.test(name) ? path.resolve(path.dirname(file.path), name) : withHome(name);

/** Parses a table as flags. A switch that is false is there as undefined, so that it undoes the server's. */
function valuesAt(file: TomlFile, keys: string[], flags: Flags): Table {
  const values: Table = {};
  for (const [name, given] of Object.entries(tableAt(file, keys))) {
    const fail = (problem: string): Error => file.errorAt([...keys, name], problem);
    if (!Object.hasOwn(flags, name)) {
      const advice =
        isTable(given) && keys.length > 1
          ? "put a model's name in quotes if it has a dot"
          : "keys are the names of flags";
      throw fail(`there is no setting ${name} in [${keys.join(".")}]: ${advice}`);
    }
    const { hint, expects = hint ? "a text" : "true or false", parse } = flags[name];
    if (!hint && given === false) values[name] = undefined;
    for (const each of !hint && given === false ? [] : [given].flat()) {
      const isPath = PATH_HINTS.includes(hint ?? "") && typeof each === "string";
      const word = isPath
        ? path.resolve(path.dirname(file.path), withHome(each))
        : name === "draft"
          ? modelAt(file, String(each))
          : String(each);
      const fits = hint ? ["string", "number"].includes(typeof each) : each === true;
      values[name] = fits ? parse(word, values[name]) : undefined;
      if (values[name] === undefined) throw fail(`${name} must be ${expects}`);
    }
    if (Array.isArray(given) && given.length > 1 && typeof values[name] !== "object")
      throw fail(`${name} takes one value`);
    const other = values[name] && conflictsOf(name).find((each) => values[each] !== undefined);
    if (other) throw fail(`${other} and ${name} cannot be used together`);
  }
  return values;
}

/** Each layer replaces the values before it, and those that would undo its own. */
function layered<V>(...layers: object[]): V {
  const values: Table = {};
  for (const [name, value] of layers.flatMap(Object.entries)) {
    for (const other of value === undefined ? [name] : conflictsOf(name)) delete values[other];
    if (value !== undefined) values[name] = value;
  }
  return values as V;
}

export class Settings {
  readonly model: string | undefined;
  private readonly server: Table = {};
  private readonly models: [name: string, values: Table][] = [];
  private readonly aliases: [pattern: RegExp, name: string][] = [];

  /** Throws for any mistake in the file. Without a file, nothing is set. */
  constructor(location: string = settingsFile()) {
    if (!fs.existsSync(location)) return;
    const file = new TomlFile(location);
    const unknown = Object.keys(file.root).find((key) => !["model", "server", "aliases", "models"].includes(key));
    if (unknown !== undefined)
      throw file.errorAt(
        [unknown],
        `there is no setting ${unknown}: the file has model, [server], [aliases] and [models.NAME]`,
      );
    this.model = file.root.model === undefined ? undefined : modelAt(file, nameAt(file, ["model"], file.root.model));
    this.server = valuesAt(file, ["server"], SERVER_KEYS);
    for (const name of Object.keys(tableAt(file, ["models"])))
      this.models.push([modelAt(file, name), valuesAt(file, ["models", name], MODEL_KEYS)]);
    for (const [alias, name] of Object.entries(tableAt(file, ["aliases"]))) {
      const pattern = new RegExp(`^${alias.split("*").map(RegExp.escape).join(".*")}$`, "i");
      this.aliases.push([pattern, nameAt(file, ["aliases", alias], name)]);
    }
  }

  /** The names of models that the file has settings for, or refers to. */
  get names(): string[] {
    return [
      ...new Set(
        [this.model ?? [], ...this.models.map(([name]) => name), ...this.aliases.map(([, name]) => name)].flat(),
      ),
    ];
  }

  /** The model of the first alias that matches. No model has a name of over 256 characters. */
  aliasOf(name: string): string | undefined {
    return name.length > 256 ? undefined : this.aliases.find(([pattern]) => pattern.test(name))?.[1];
  }

  /** The flags of a command, with those of the model's settings that it `uses`. */
  forModel<V extends CommonValues>(flags: V, model: string, uses: readonly string[] = GENERATING_FLAGS): V {
    // The server's --max-tokens is the commands' -n.
    const { "max-tokens": n, ...rest } = this.tableOf(model);
    const own = Object.entries({ n, ...rest }).filter(([name]) => uses.includes(name));
    return layered(Object.fromEntries(own), flags);
  }

  /** The options of a server as a whole, or of one that has only this model. */
  forServer(flags: ServeValues, model?: string): ServeValues {
    return layered(this.server, model === undefined ? {} : this.tableOf(model), flags);
  }

  /** The options of one of a server's models. The server's budget is for all of them together. */
  forStoredModel(flags: ServeValues, model: string): ServeValues {
    const { budget: _, ...shared } = flags;
    return layered(this.server, { budget: undefined }, this.tableOf(model), shared);
  }

  /** A table belongs to a model by whatever name either is given. */
  private tableOf(model: string): Table {
    const placeOf = (name: string): string | undefined => {
      try {
        return realPath(locateModel(name));
      } catch {
        return undefined;
      }
    };
    const place = this.models.length > 0 ? placeOf(model) : undefined;
    return Object.assign({}, ...this.models.filter(([name]) => place && placeOf(name) === place).map(([, own]) => own));
  }
}
