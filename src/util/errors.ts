// The one error type that callers see.

export type ErrorCode =
  | "io" // a file or the network failed
  | "malformed" // a container, checkpoint or other file is damaged or inconsistent
  | "budget" // the memory budget is below the floor
  | "argument" // the caller passed something wrong
  | "context" // the tokens do not fit the context
  | "unsupported" // valid input that this engine cannot handle
  | "cancelled";

/** What a caller calls the options that an error's advice mentions. */
export type OptionNames = Record<"budget" | "context", string>;

const LIBRARY_NAMES: OptionNames = { budget: "`budget`", context: "`context`" };
/** For the front ends, which all get these options from the command line. */
export const FLAG_NAMES: OptionNames = { budget: "--budget", context: "--ctx" };

export interface ErrorDetails {
  /** What to do about the problem. */
  advice?(names: OptionNames): string;
  /** The same input may succeed at another time or with other settings, though the code blames the input. */
  isTransient?: boolean;
}

/** Its message is one line that says what was wrong, where, and what to do. */
export class WasteError extends Error {
  override readonly name = "WasteError";

  constructor(
    readonly code: ErrorCode,
    readonly problem: string,
    readonly details: ErrorDetails = {},
  ) {
    super(details.advice ? `${problem}: ${details.advice(LIBRARY_NAMES)}` : problem);
  }
}

/** A prompt that leaves no room in the context. `tokens` is an estimate if the prompt was too long to encode. */
export class Overflow extends WasteError {
  constructor(
    problem: string,
    advice: ErrorDetails["advice"],
    readonly tokens: number,
    readonly most: number,
  ) {
    super("context", problem, { advice });
  }
}

const REASONS: Record<string, string> = {
  ENOENT: "no such file or folder",
  EACCES: "permission denied",
  EPERM: "permission denied",
  EISDIR: "it is a folder",
  ENOTDIR: "part of the path is not a folder",
  EEXIST: "a file is in the way",
  ENOSPC: "the disk is full",
  EDQUOT: "the disk quota is used up",
  EROFS: "the disk is read-only",
  EIO: "the drive reported an I/O error",
  EMFILE: "too many open files",
  ENAMETOOLONG: "the name is too long",
};

export function errno(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

export function reasonOf(error: unknown): string {
  return REASONS[errno(error) ?? ""] ?? (error instanceof Error ? error.message : String(error));
}

/** An error's message for the user of a front end, whose advice names flags. */
export const messageWithFlags = (error: unknown): string =>
  error instanceof WasteError && error.details.advice
    ? `${error.problem}: ${error.details.advice(FLAG_NAMES)}`
    : reasonOf(error);

/** Runs a file operation, and turns its failure into `cannot <doing>: <reason>`. */
export function attempt<T>(doing: string, operation: () => T): T {
  try {
    return operation();
  } catch (error) {
    throw error instanceof WasteError ? error : new WasteError("io", `cannot ${doing}: ${reasonOf(error)}`);
  }
}

/** Receives things that a user should know but that stop nothing. */
export type Notify = (message: string) => void;
