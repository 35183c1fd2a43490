// SIGINT and SIGTERM.

const EXIT_CODES = { SIGINT: 130, SIGTERM: 143 };
let onSignal: ((code: number) => void) | undefined;

/** Leaving through `exit` lets a command remove its temporary files. */
export function exitOnSignals(): void {
  for (const [name, code] of Object.entries(EXIT_CODES)) {
    process.on(name, () => {
      (onSignal ?? process.exit)(code);
      onSignal = undefined;
    });
  }
}

/** The next signal settles this, with its exit code, in place of ending the process. The one after it ends it. */
export const nextSignal = (): Promise<number> =>
  new Promise((resolve) => {
    onSignal = resolve;
  });
