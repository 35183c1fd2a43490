// `bun start`: converts a small real model from the hub, and asks it a question through the binary just built.

import fs from "node:fs";
import path from "node:path";
import { intro, log, outro } from "@clack/prompts";

const MODELS = ["ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"];
const QUESTION = "What is the capital of Italy?";
const BINARY = path.join("dist", "waste");

const waste = (...args: string[]): boolean =>
  Bun.spawnSync([BINARY, ...args], { stdio: ["ignore", "inherit", "inherit"] }).success;
const folderFor = (name: string): string => path.join("dist", "models", `${path.basename(name)}.waste`);
const isReady = (name: string): boolean => fs.existsSync(path.join(folderFor(name), "manifest.json"));

function download(name: string): boolean {
  log.step(`Downloading and converting ${name}`);
  return waste("convert", name, folderFor(name));
}

function noiseModel(): string {
  log.warn(
    "No model could be had from the Hugging Face hub.\nRunning a generated model of K3's architecture instead: its answer is NOISE.",
  );
  const made =
    isReady("k3-noise") ||
    waste("synth", "k3", folderFor("k3-noise"), "--layers", "2", "--experts", "16", "--vocab", "4096");
  if (!made) process.exit(1);
  return "k3-noise";
}

process.chdir(path.join(import.meta.dir, ".."));
intro("waste");
const model = MODELS.find((name) => isReady(name) || download(name)) ?? noiseModel();
log.step(QUESTION);
if (!waste("run", folderFor(model), QUESTION, ...(MODELS.includes(model) ? [] : ["-n", "8"]))) process.exit(1);
outro(`Ask it more: ${BINARY} run ${folderFor(model)} "..."`);
