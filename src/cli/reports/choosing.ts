// Which models suit this machine, and the verdict on one.

import { ROUGH_MACHINE, roughDecode, roughRate } from "../../bench/forecast.ts";
import { freeBytes } from "../../container/folder.ts";
import { type FormatChoice, KNOWN_MODELS, type KnownModel, type ModelOutline } from "../../index.ts";
import { machineRam, type Ram, safeBytes, usableCores } from "../../native/os/machine.ts";
import { dataFolder } from "../../util/folders.ts";
import { formatBytes, GIB, MIB } from "../../util/units.ts";
import type { CommonValues } from "../flags.ts";
import type { Output } from "../output.ts";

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
  /** What the machine has too little of. Undefined if the model fits. */
  lacks: "RAM" | "disk" | undefined;
}

export function suitedModels({ ram, threads, freeDisk, budget }: Machine): Suited[] {
  const mostMemory = budget ?? ram.usable;
  return KNOWN_MODELS.map((model) => {
    const spare = (budget ?? safeBytes(ram)) - model.floor;
    const cachedShare = Math.max(0, spare) / (model.disk - model.trunk);
    const rate = roughRate({ ...model, threads, streamed: Math.max(0, -spare), cachedShare });
    return { ...model, rate, lacks: model.minimum > mostMemory ? "RAM" : model.disk > freeDisk ? "disk" : undefined };
  });
}

const speed = (rate: number): string => `${rate.toLocaleString("en", { maximumSignificantDigits: 2 })} tok/s`;

const gibibytes = (bytes: number): string => `${(bytes / GIB).toFixed(bytes < 9.95 * GIB ? 1 : 0).padStart(4)} GiB`;

/** Describes a model briefly enough for a menu in 80 columns. */
export const brieflySuited = ({ disk, floor, rate }: Suited): string =>
  `${gibibytes(disk)} disk, ${gibibytes(floor)} RAM, ${speed(rate)}`;

const describeSuited = ({ disk, floor, rate }: Suited): string =>
  `${gibibytes(disk)} of disk, ${gibibytes(floor)} of RAM, about ${speed(rate)}`;

export function showSuited(values: CommonValues, out: Output): void {
  const here = thisMachine();
  // As in the C engine, 0 asks for the automatic value.
  const budget = values.budget || undefined;
  const machine = { ...here, budget, threads: values.threads || values.cpus?.length || here.threads };
  const models = suitedModels(machine);
  if (values.json) {
    const fields = ({ name, hub, disk, minimum, floor, rate, lacks }: Suited) => ({
      name,
      hub,
      fits: !lacks,
      disk_bytes: disk,
      minimum_bytes: minimum,
      floor_bytes: floor,
      forecast_tokens_per_second: lacks === "RAM" ? null : rate,
    });
    out.json({ models: models.map(fields) });
    return;
  }
  const { ram, threads, freeDisk } = here;
  out.line(
    `This machine has ${formatBytes(ram.usable)} of RAM, ${threads} cores and ${formatBytes(freeDisk)} of free disk.`,
  );
  out.line(`The list is for a budget of ${formatBytes(budget ?? safeBytes(ram))} and ${machine.threads} threads.\n`);
  out.table(
    models.map((model) => [
      model.name,
      `${describeSuited(model)}${model.lacks ? `; too little ${model.lacks} here` : ""}`,
    ]),
  );
  out.line(
    `\nSpeeds are rough forecasts, for a ${ROUGH_MACHINE.diskRate / 1e9} GB/s drive. With less RAM than is listed, a model runs more slowly.`,
  );
  out.line("waste plan NAME says more of one, and waste pull NAME gets it.");
}

export interface PlanVerdict {
  fits: boolean;
  forecast_tokens_per_second: number | null;
  advice: string[];
}

const asFlag = (bytes: number): string =>
  `--budget ${bytes < 4 * GIB ? `${Math.ceil(bytes / MIB)}M` : `${Math.ceil(bytes / GIB)}G`}`;
const formatFlags = ({ experts, trunk }: FormatChoice): string => `--experts ${experts} --trunk ${trunk}`;

/** Judges whether a model fits. Only a model that is not converted yet has `choices`, and needs free disk. */
export function verdictOn(
  model: Pick<ModelOutline, "plan" | "info" | "choices" | "diskBytes">,
  freeDisk: number,
): PlanVerdict {
  const { plan, choices, diskBytes } = model;
  const safe = safeBytes(plan.ram);
  const [lacksRam, lacksDisk] = [plan.minimum > plan.ram.usable, choices !== undefined && diskBytes > freeDisk];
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
  return { fits, forecast_tokens_per_second: plan.cache < 0 ? null : roughDecode(model), advice };
}

export function verdictLines(
  { fits, forecast_tokens_per_second: rate, advice }: PlanVerdict,
  { cache, minimum, ram }: ModelOutline["plan"],
): string {
  const where = cache < 0 && minimum <= ram.usable ? "budget" : "machine";
  const forecast =
    rate === null ? "" : `${fits ? ", at" : "; if it did, it would run at"} about ${speed(rate)} by a rough forecast`;
  return [`Verdict: it ${fits ? "fits" : "does not fit"} this ${where}${forecast}.`, ...advice].join("\n");
}
