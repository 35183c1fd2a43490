// The findings of `waste doctor MODEL`, and what a conversion says when its model does not speak.

import type { Finding } from "../../bench/doctor.ts";
import { failingPerplexity, speaks } from "../../convert/calibrate/held-out.ts";
import type { ModelFiles, Speech } from "../../index.ts";
import { oneLine } from "../output.ts";

type Files = Pick<ModelFiles, "container" | "info">;

const MAX_SHOWN_CHARACTERS = 300;
const rounded = (value: number): string => new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format(value);

const describe = (perplexity: number, { info }: Files): string =>
  `${rounded(perplexity)} on a held-out passage, where chance is ${info.vocab.toLocaleString("en")} and a working model is under ${rounded(failingPerplexity(info.vocab))}`;

export function describePerplexity(files: Files & Pick<ModelFiles, "tokenizer" | "pooling">): string {
  const { perplexity } = files.container?.origin?.output_error ?? {};
  if (perplexity !== undefined) return describe(perplexity, files);
  return files.pooling || !files.tokenizer ? "not measured" : "not measured: waste doctor MODEL does that";
}

const PLEASE_REPORT = "Please report it, with the model's name on the hub and the output of";

/** Undefined unless the conversion found that the checkpoint speaks and the container does not. */
function formatsAdvice({ container, info }: Files): string | undefined {
  const { perplexity = 1, checkpoint_perplexity: published = Infinity } = container?.origin?.output_error ?? {};
  if (speaks(perplexity, info.vocab) || !speaks(published, info.vocab)) return undefined;
  return `these formats ruin this model, whose checkpoint has a perplexity of ${rounded(published)}: convert it again with more bits`;
}

/** What to do about a model that has failed `waste doctor`. */
export function doctorAdvice(files: Files): string {
  const others = files.container
    ? "waste verify tells whether the container is damaged"
    : "a GGUF file can be damaged or have too few bits, so try it in llama.cpp";
  return (
    formatsAdvice(files) ??
    `${others}. If it is sound and has the makers' own weights, this is a fault of waste's. ${PLEASE_REPORT} this command`
  );
}

/** `model` is the container's folder, as a word of the shell. */
export function speechWarning(files: Files, model: string): string | undefined {
  const { perplexity } = files.container?.origin?.output_error ?? {};
  if (perplexity === undefined || speaks(perplexity, files.info.vocab)) return undefined;
  const ours = `this model does not speak, with or without quantisation. If these are the makers' own weights, this is a fault of waste's, and not of your download. ${PLEASE_REPORT}: waste doctor ${model}`;
  return `warning: ${formatsAdvice(files) ?? ours}`;
}

/** Where the weights came from, without any local path. */
export function modelFinding({ container, info }: Files): Finding {
  const { hub, revision } = container?.origin ?? {};
  const parts = [
    `${info.arch}${info.synthetic ? " with random weights" : ""}, ${info.layers} layers`,
    `${info.fileFormat} version ${info.formatVersion}`,
    info.quantization,
    hub && `from ${hub} at ${revision}`,
  ];
  return { check: "model", status: "ok", detail: oneLine(parts.filter(Boolean).join("; ")) };
}

export function speechFindings(files: Files, speech: Speech): Finding[] {
  const { format, question, reply, isRight, hasEnded } = speech;
  const { checkpoint_perplexity: published } = files.container?.origin?.output_error ?? {};
  const how = format ? `in the chat format ${format}` : "as raw text, since there is no chat format";
  const runsOn = format !== undefined && !hasEnded;
  // A base model that works may continue a text in any way.
  const ifWrong = format === undefined && speech.predicts ? "warning" : "failed";
  return [
    {
      check: "passage",
      status: speech.predicts ? "ok" : "failed",
      detail: `perplexity ${describe(speech.perplexity, files)}${published === undefined ? "" : `; the checkpoint's was ${rounded(published)}`}`,
    },
    {
      check: "question",
      status: isRight ? (runsOn ? "warning" : "ok") : ifWrong,
      detail: `"${question}", ${how}, gets ${oneLine(JSON.stringify(reply.slice(0, MAX_SHOWN_CHARACTERS)))}${runsOn ? ", and the reply does not end" : ""}`,
    },
  ];
}
