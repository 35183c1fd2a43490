// A timeout that does not advance while the process is suspended or the machine sleeps.

const TICKS = 40;

/** Ticks that are missed are not made up for, so only time in which the process ran counts. */
export function awakeTimer(milliseconds: number, onEnd: () => void): Disposable {
  let left = TICKS;
  const timer = setInterval(() => {
    if (--left > 0) return;
    clearInterval(timer);
    onEnd();
  }, milliseconds / TICKS);
  return { [Symbol.dispose]: () => clearInterval(timer) };
}
