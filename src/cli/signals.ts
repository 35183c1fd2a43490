// Handles SIGINT and SIGTERM.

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

/** Resolves at the next signal, which then does not end the process. A second signal does. */
export const nextSignal = (): Promise<number> =>
  new Promise((resolve) => {
    onSignal = resolve;
  });
