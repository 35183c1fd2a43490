// Finds the GGUF files that Ollama, LM Studio, llama.cpp and the Hugging Face tools have downloaded. It only reads.

import fs from "node:fs";
import path from "node:path";
import { hubCache } from "../convert/source/hub/local-cache.ts";
import { openGguf, shardPaths } from "../gguf/gguf.ts";
import { describe } from "../plan/info.ts";
import { resolveModel } from "../plan/resolved-model.ts";
import { storedGguf } from "../plan/stored-gguf.ts";
import { listModels } from "../store/models.ts";
import { ggufStem, isModelFileName } from "../store/names.ts";
import { listFolder, readPart, realPath } from "../util/files.ts";
import { homeFolder } from "../util/folders.ts";
import { MIB, sum } from "../util/units.ts";

export interface FoundModel {
  program: "Ollama" | "LM Studio" | "Hugging Face" | "llama.cpp";
  /** What that program calls it. waste knows it only by its path, until it is added. */
  name: string;
  /** The first shard. */
  path: string;
  bytes: number;
  arch: string;
  quantization: string;
}

type Candidate = Pick<FoundModel, "program" | "name" | "path">;

/** A folder that a variable names by mistake, such as a drive's root, is not searched to its end. */
const MAX_ENTRIES = 20_000;
const MAX_DEPTH = 5;
const OLLAMA_SERVICE_FOLDERS = ["/usr/share/ollama/.ollama/models", "/var/lib/ollama"];

/** Another program's files may be unreadable, half written, or of a kind that waste does not run. */
function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Links are followed, since the Hugging Face cache is made of them. */
function filesUnder(root: string): string[] {
  const files: string[] = [];
  const queue = [{ place: root, depth: 0 }];
  for (const { place, depth } of queue) {
    const stats = orNothing(() => fs.statSync(place));
    if (stats?.isFile()) files.push(place);
    else if (stats?.isDirectory() && depth < MAX_DEPTH)
      for (const name of orNothing(() => listFolder(place).sort()) ?? [])
        if (queue.length < MAX_ENTRIES) queue.push({ place: path.join(place, name), depth: depth + 1 });
  }
  return files;
}

const inHome = (...parts: string[]): string => path.join(homeFolder(), ...parts);
const given = (...folders: unknown[]): string[] =>
  folders.flatMap((folder) => (typeof folder === "string" && folder ? path.resolve(folder) : []));
const textOf = (file: string): string | undefined =>
  orNothing(() => (fs.statSync(file).isFile() ? readPart(file, 0, MIB).toString() : undefined));
const jsonOf = (file: string): Record<string, unknown> => Object(orNothing(() => JSON.parse(textOf(file) ?? "")));

/** `manifests/HOST/OWNER/MODEL/TAG` lists a model's layers, each of which is the file `blobs/sha256-HASH`. */
function ollamaModelsIn(root: string): Candidate[] {
  const manifests = path.join(root, "manifests");
  return filesUnder(manifests).flatMap((file) => {
    const layers = [jsonOf(file).layers].flat().map(Object);
    const digest = layers.find(({ mediaType }) => mediaType === "application/vnd.ollama.image.model")?.digest;
    if (typeof digest !== "string" || !/^sha256:[0-9a-f]{64}$/.test(digest)) return [];
    const model = path.relative(manifests, path.dirname(file)).replaceAll(path.sep, "/");
    const name = `${model.replace(/^registry\.ollama\.ai\/(library\/)?/, "")}:${path.basename(file)}`;
    return { program: "Ollama", name, path: path.join(root, "blobs", digest.replace(":", "-")) };
  });
}

/** Ollama's name for one of its files. */
export const ollamaNameOf = (file: string): string | undefined =>
  path.basename(file).startsWith("sha256-")
    ? ollamaModelsIn(path.resolve(file, "..", "..")).find((model) => model.path === path.resolve(file))?.name
    : undefined;

function lmStudioFolders(): string[] {
  const homes = given(
    textOf(inHome(".lmstudio-home-pointer"))?.trim(),
    inHome(".lmstudio"),
    inHome(".cache", "lm-studio"),
  );
  return homes.flatMap((home) =>
    given(jsonOf(path.join(home, "settings.json")).downloadsFolder, path.join(home, "models")),
  );
}

function llamaCppFolders(): string[] {
  const { env, platform } = process;
  const caches = { win32: env.LOCALAPPDATA, darwin: inHome("Library", "Caches") }[platform as string];
  return given(env.LLAMA_CACHE || path.join(caches || env.XDG_CACHE_HOME || inHome(".cache"), "llama.cpp"));
}

function candidates(): Candidate[] {
  const under = (program: Candidate["program"], folders: string[]): Candidate[] =>
    folders
      .flatMap(filesUnder)
      .filter((file) => isModelFileName(file) && shardPaths(file)[0] === file)
      .map((file) => ({ program, name: ggufStem(file), path: file }));
  const services = process.platform === "linux" ? OLLAMA_SERVICE_FOLDERS : [];
  const repositories = (orNothing(() => listFolder(hubCache()).sort()) ?? []).filter((name) =>
    name.startsWith("models--"),
  );
  return [
    ...given(process.env.OLLAMA_MODELS, inHome(".ollama", "models"), ...services).flatMap(ollamaModelsIn),
    ...under("LM Studio", lmStudioFolders()),
    ...under("Hugging Face", given(...repositories.map((name) => path.join(hubCache(), name, "snapshots")))),
    ...under("llama.cpp", llamaCppFolders()),
  ];
}

/** Those that waste can run and that the store has no name for, each of them once. It reads only their headers. */
export function findOtherModels(): FoundModel[] {
  const seen = new Set(listModels().map((model) => orNothing(() => realPath(model.path))));
  const inspect = (candidate: Candidate): FoundModel | undefined => {
    const real = realPath(candidate.path);
    if (seen.has(real)) return undefined;
    const gguf = openGguf(candidate.path);
    const { arch, quantization } = describe(resolveModel(storedGguf(gguf)));
    seen.add(real);
    return { ...candidate, bytes: sum(gguf.files.map(({ bytes }) => bytes)), arch, quantization };
  };
  return candidates().flatMap((candidate) => orNothing(() => inspect(candidate)) ?? []);
}
