// Which models suit this machine, and the verdict on one.

import {
  longPrompt,
  ROUGH_MACHINE,
  roughDecode,
  roughPrefill,
  roughPromptSeconds,
  roughRate,
} from "../../bench/rough.ts";
import { freeBytes } from "../../container/folder.ts";
import { type FormatChoice, KNOWN_MODELS, type KnownModel, type ModelOutline } from "../../index.ts";
import { machineRam, type Ram, safeBytes, usableCores } from "../../native/os/machine.ts";
import { LONG_PROMPT } from "../../plan/prefill-work.ts";
import { dataFolder } from "../../util/folders.ts";
import { clamp, formatBytes, GIB, MIB } from "../../util/units.ts";
import type { CommonValues } from "../flags.ts";
import type { Output } from "../output.ts";
import { promptTime, roughDuration } from "./figures.ts";

export interface Machine {
  ram: Ram;
  threads: number;
  /** The free bytes on the store's drive. */
  freeDisk: number;
  /** The memory for the process, if the user has named it. */
  budget?: number;
}

export function thisMachine(): Machine {
  return { ram: machineRam(), threads: usableCores(), freeDisk: freeBytes(dataFolder()) };
}

export interface Suited extends KnownModel {
  /** The forecast decode speed, in tokens per second. */
  rate: number;
  /** The forecast time to prefill `prompt`. */
  promptSeconds: number;
  /** What the machine has too little of. Undefined if the model fits. */
  lacks: "RAM" | "disk" | undefined;
}

/** The least and the most that a plan for the default context gives. */
const MIN_BATCH = 256;
const MAX_BATCH = 4096;

/** As in a memory plan, a larger batch may have a quarter of what is spare, and the expert cache has the rest. */
function promptSecondsOf({ prompt, disk, trunk, workingSet }: KnownModel, spare: number, threads: number): number {
  const affordable = MIN_BATCH + spare / 4 / prompt.positionBytes;
  const batch = 2 ** Math.floor(Math.log2(clamp(affordable, MIN_BATCH, MAX_BATCH)));
  const experts = disk - trunk;
  const uncached = Math.max(0, experts - Math.max(0, spare - (batch - MIN_BATCH) * prompt.positionBytes));
  const reads = { batch, routed: Math.min(1, workingSet / experts), uncached, streamed: Math.max(0, -spare) };
  return roughPromptSeconds({ ...prompt, reads }, threads);
}

export function suitedModels({ ram, threads, freeDisk, budget }: Machine): Suited[] {
  const mostMemory = budget ?? ram.usable;
  return KNOWN_MODELS.map((model) => {
    const spare = (budget ?? safeBytes(ram)) - model.floor;
    const cachedShare = Math.max(0, spare) / (model.disk - model.trunk);
    const rate = roughRate({ ...model, threads, streamed: Math.max(0, -spare), cachedShare });
    return {
      ...model,
      rate,
      promptSeconds: promptSecondsOf(model, spare, threads),
      lacks: model.minimum > mostMemory ? "RAM" : model.disk > freeDisk ? "disk" : undefined,
    };
  });
}

const speed = (rate: number): string => `${rate.toLocaleString("en", { maximumSignificantDigits: 2 })} tok/s`;

const gibibytes = (bytes: number): string => `${(bytes / GIB).toFixed(bytes < 9.95 * GIB ? 1 : 0).padStart(4)} GiB`;

/** Describes a model briefly enough for a menu in 80 columns. */
export const brieflySuited = ({ disk, floor, rate }: Suited): string =>
  `${gibibytes(disk)} disk, ${gibibytes(floor)} RAM, ${speed(rate)}`;

const columns = (cells: string[]): string => cells.map((cell) => cell.padStart(10)).join("");

function describeSuited({ download, disk, floor, rate, prompt, promptSeconds, lacks }: Suited): string {
  const sizes = [download, disk, floor].map(gibibytes);
  const remarks = [
    prompt.tokens < LONG_PROMPT && `for ${prompt.tokens.toLocaleString("en")}`,
    lacks && `too little ${lacks} here`,
  ];
  const decode = rate.toLocaleString("en", { maximumSignificantDigits: 2 });
  return `${columns([...sizes, decode, roughDuration(promptSeconds)])}  ${remarks.filter(Boolean).join("; ")}`.trimEnd();
}

export function showSuited(values: CommonValues, out: Output): void {
  const here = thisMachine();
  // As in the C engine, 0 asks for the automatic value.
  const budget = values.budget || undefined;
  const machine = { ...here, budget, threads: values.threads || values.cpus?.length || here.threads };
  const models = suitedModels(machine);
  if (values.json) {
    const fields = ({ name, hub, download, disk, minimum, floor, rate, prompt, promptSeconds, lacks }: Suited) => ({
      name,
      hub,
      fits: !lacks,
      download_bytes: download,
      disk_bytes: disk,
      minimum_bytes: minimum,
      floor_bytes: floor,
      forecast_tokens_per_second: lacks === "RAM" ? null : rate,
      forecast_prompt_tokens: prompt.tokens,
      forecast_prompt_seconds: lacks === "RAM" ? null : promptSeconds,
    });
    out.json({ models: models.map(fields) });
    return;
  }
  const { ram, threads, freeDisk } = here;
  out.line(
    `This machine has ${formatBytes(ram.usable)} of RAM, ${threads} cores and ${formatBytes(freeDisk)} of free disk.`,
  );
  out.line(`The list is for a budget of ${formatBytes(budget ?? safeBytes(ram))} and ${machine.threads} threads.\n`);
  out.table([
    ["model", columns(["download", "disk", "RAM", "tok/s", "prompt"])],
    ...models.map((model): [string, string] => [model.name, describeSuited(model)]),
  ]);
  out.line(
    `\n"tok/s" is decode, and "prompt" the time to prefill ${LONG_PROMPT.toLocaleString("en")} tokens, or the model's whole context.`,
  );
  out.line(
    `Both are rough forecasts, for a ${ROUGH_MACHINE.diskRate / 1e9} GB/s drive. With less RAM than is listed, a model runs more slowly.`,
  );
  out.line("waste plan NAME says more of one, and waste pull NAME gets it.");
}

export interface PlanVerdict {
  fits: boolean;
  forecast_tokens_per_second: number | null;
  forecast_prompt_tokens: number;
  forecast_prompt_seconds: number | null;
  advice: string[];
}

const asFlag = (bytes: number): string =>
  `--budget ${bytes < 4 * GIB ? `${Math.ceil(bytes / MIB)}M` : `${Math.ceil(bytes / GIB)}G`}`;
const formatFlags = ({ experts, trunk }: FormatChoice): string => `--experts ${experts} --trunk ${trunk}`;

/** Judges whether a model fits. Only a model that has yet to be converted or downloaded needs free disk. */
export function verdictOn(
  model: Pick<ModelOutline, "plan" | "info" | "work" | "choices" | "diskBytes" | "downloadBytes">,
  freeDisk: number,
): PlanVerdict {
  const { plan, choices, diskBytes, downloadBytes } = model;
  const safe = safeBytes(plan.ram);
  const [lacksRam, lacksDisk] = [
    plan.minimum > plan.ram.usable,
    (choices ?? downloadBytes) !== undefined && diskBytes > freeDisk,
  ];
  const advice: string[] = [];
  if (lacksRam)
    advice.push(
      `It needs ${formatBytes(plan.minimum)} of RAM: pass a smaller --ctx, or see waste plan for the models that fit.`,
    );
  else if (plan.cache < 0) advice.push(`The budget is too small: pass ${asFlag(plan.minimum)} or more.`);
  else if (plan.total > plan.ram.usable)
    advice.push(`The budget is more than this machine has: here, pass at most ${asFlag(safe - GIB)}.`);
  else if (plan.budget < plan.floor)
    advice.push(
      `Part of the trunk is read for every token. ${plan.floor <= safe ? `${asFlag(plan.floor)}` : `A machine with ${formatBytes(plan.floor)} to spare`} would keep it in memory.`,
    );
  else if (!plan.cachesAll)
    advice.push("Experts are read from the disk, so more RAM, a faster drive or a --mirror makes it faster.");
  if (lacksDisk) {
    const smaller = choices?.findLast((choice) => choice.diskBytes <= freeDisk && choice.diskBytes < diskBytes);
    const ways = `pull it with --out on another drive${smaller ? `, or with ${formatFlags(smaller)}` : ""}`;
    advice.push(
      `It needs ${formatBytes(diskBytes)} of disk, and the store's drive has ${formatBytes(freeDisk)} free: ${ways}.`,
    );
  }
  const fits = plan.cache >= 0 && plan.total <= plan.ram.usable && !lacksRam && !lacksDisk;
  return {
    fits,
    forecast_tokens_per_second: plan.cache < 0 ? null : roughDecode(model),
    forecast_prompt_tokens: longPrompt(model).tokens,
    forecast_prompt_seconds: plan.cache < 0 ? null : roughPrefill(model),
    advice,
  };
}

export function verdictLines(
  {
    fits,
    forecast_tokens_per_second: rate,
    forecast_prompt_tokens: tokens,
    forecast_prompt_seconds: seconds,
    advice,
  }: PlanVerdict,
  { cache, minimum, ram }: ModelOutline["plan"],
): string {
  const where = cache < 0 && minimum <= ram.usable ? "budget" : "machine";
  const forecast =
    rate === null ? "" : `${fits ? ", at" : "; if it did, it would run at"} about ${speed(rate)} by a rough forecast`;
  const prompt = seconds === null ? "" : ` A ${promptTime(tokens, seconds)}.`;
  return [`Verdict: it ${fits ? "fits" : "does not fit"} this ${where}${forecast}.${prompt}`, ...advice].join("\n");
}
