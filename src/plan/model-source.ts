// A model's files in either format, as plain data from which any thread can make a ModelOnDisk.

import fs from "node:fs";
import { type Container, openContainer } from "../container/container.ts";
import { storedContainer } from "../container/stored-container.ts";
import { type Gguf, openGguf } from "../gguf/gguf.ts";
import type { ModelOnDisk } from "../tensors/stored-model.ts";
import { storedGguf } from "./stored-gguf.ts";

export type ModelSource = { container: Container; gguf?: undefined } | { gguf: Gguf; container?: undefined };

/** A container is a folder, so any file is taken for GGUF, whatever its name. Ollama's have none that would tell. */
export const isGgufLocation = (location: string): boolean =>
  fs.statSync(location, { throwIfNoEntry: false })?.isFile() === true;

export const openSource = (location: string): ModelSource =>
  isGgufLocation(location) ? { gguf: openGguf(location) } : { container: openContainer(location) };

export const storedOf = ({ container, gguf }: ModelSource, expertsPerToken?: number): ModelOnDisk =>
  gguf ? storedGguf(gguf, expertsPerToken) : storedContainer(container, expertsPerToken);
