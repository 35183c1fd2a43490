// Turns tokens' bytes into text as they come. It holds back half a character, and what may become a stop string.

export class TextStream {
  stopped = false;
  private readonly decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  private readonly stops: string[];
  private held = "";

  constructor(stops: readonly string[]) {
    this.stops = stops.filter((stop) => stop !== "");
  }

  /** The text that is now certain. Nothing of a stop string, or after it, is ever given. */
  push(bytes: Uint8Array): string {
    if (this.stopped) return "";
    const text = this.held + this.decoder.decode(bytes, { stream: true });
    const found = this.stops.map((stop) => text.indexOf(stop)).filter((at) => at >= 0);
    this.stopped = found.length > 0;
    const certain = this.stopped ? Math.min(...found) : this.possibleStop(text);
    this.held = this.stopped ? "" : text.slice(certain);
    return text.slice(0, certain);
  }

  /** What was held back, once no more will come. */
  flush(): string {
    const rest = this.stopped ? "" : this.held + this.decoder.decode();
    this.held = "";
    return rest;
  }

  private possibleStop(text: string): number {
    let at = 0;
    while (at < text.length && !this.stops.some((stop) => stop.startsWith(text.slice(at)))) at++;
    return at;
  }
}
