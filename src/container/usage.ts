// usage.waste: how often each expert was used. It is only a hint, so what cannot be read is skipped.

export const USAGE_FILE = "usage.waste";

const MAGIC = 0x47535557; // "WUSG"
const VERSION = 1;
const ENTRY_BYTES = 16; // the header has the same size

export interface Usage {
  layer: number;
  expert: number;
  count: number;
}

export function parseUsage(bytes: Uint8Array): Usage[] {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  if (bytes.length < ENTRY_BYTES || view.getUint32(0, true) !== MAGIC || view.getUint32(4, true) !== VERSION) return [];
  const entries: Usage[] = [];
  for (let at = ENTRY_BYTES; at + ENTRY_BYTES <= bytes.length; at += ENTRY_BYTES) {
    entries.push({
      layer: view.getUint16(at, true),
      expert: view.getUint16(at + 2, true),
      count: view.getUint32(at + 4, true),
    });
  }
  return entries;
}

export function formatUsage(entries: Usage[]): Uint8Array {
  const view = new DataView(new ArrayBuffer(ENTRY_BYTES * (entries.length + 1)));
  view.setUint32(0, MAGIC, true);
  view.setUint32(4, VERSION, true);
  entries.forEach(({ layer, expert, count }, index) => {
    const at = ENTRY_BYTES * (index + 1);
    view.setUint16(at, layer, true);
    view.setUint16(at + 2, expert, true);
    view.setUint32(at + 4, Math.min(count, 0xffffffff), true);
  });
  return new Uint8Array(view.buffer);
}
