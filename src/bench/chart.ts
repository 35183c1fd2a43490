// Charts as SVG: a line through points, or a bar for each.

export interface Chart {
  title: string;
  subtitle: string;
  xLabel: string;
  yLabel: string;
  kind: "line" | "bars";
  /** Evenly spaced, in order. `min` and `max` draw a range. */
  points: { label: string; value: number; min?: number; max?: number }[];
}

// The picture and the edges of its plot, in pixels.
const WIDTH = 720;
const HEIGHT = 420;
const LEFT = 72;
const RIGHT = WIDTH - 24;
const TOP = 84;
const BOTTOM = HEIGHT - 64;
const INK = "#1f2933";
const ACCENT = "#0b6e99";

/** XML has no way to write most control characters, so they are dropped. */
const escapeText = (text: string): string => Bun.escapeHTML(text.toWellFormed().replace(/[\p{Cc}\ufffe\uffff]/gu, ""));
export const threeDigits = (value: number): string => String(Number(value.toPrecision(3)));

function text(x: number, y: number, content: string, attributes: string = 'text-anchor="middle"'): string {
  return `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" ${attributes}>${escapeText(content)}</text>`;
}

/** A round step that cuts 0..largest into about five. */
function tickStep(largest: number): number {
  const power = 10 ** Math.floor(Math.log10(largest / 5));
  return ([1, 2, 5, 10].find((step) => step * power * 5 >= largest) ?? 10) * power;
}

export function drawSvg({ title, subtitle, xLabel, yLabel, kind, points }: Chart): string {
  const largest = Math.max(...points.map(({ value, max = value }) => max)) || 1;
  const step = tickStep(largest);
  const ticks = Math.ceil(largest / step);
  const slot = (RIGHT - LEFT) / points.length;
  const x = (index: number): number => Math.round(LEFT + (index + 0.5) * slot);
  const y = (value: number): number => Math.round(BOTTOM - ((BOTTOM - TOP) * value) / (ticks * step));

  const grid = Array.from({ length: ticks + 1 }, (_, tick) => [
    `<path d="M${LEFT} ${y(tick * step)}H${RIGHT}" stroke="#d9dee3"/>`,
    text(LEFT - 8, y(tick * step) + 4, threeDigits(tick * step), 'text-anchor="end"'),
  ]);
  const line = `<polyline points="${points.map(({ value }, i) => `${x(i)},${y(value)}`).join(" ")}" fill="none" stroke="${ACCENT}" stroke-width="2"/>`;
  const marks = points.map(({ label, value, min = value, max = value }, i) => [
    kind === "bars"
      ? `<rect x="${x(i) - slot / 3}" y="${y(value)}" width="${(2 * slot) / 3}" height="${BOTTOM - y(value)}" fill="${ACCENT}"/>`
      : `<circle cx="${x(i)}" cy="${y(value)}" r="4" fill="${ACCENT}"/>`,
    `<path d="M${x(i)} ${y(min)}V${y(max)}" stroke="${INK}"/>`,
    text(x(i), y(max) - 9, threeDigits(value)),
    text(x(i), BOTTOM + 20, label),
  ]);
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}" font-family="sans-serif" font-size="13" fill="${INK}">`,
    `<rect width="${WIDTH}" height="${HEIGHT}" fill="#fff"/>`,
    text(LEFT, 28, title, 'font-size="17" font-weight="bold"'),
    text(LEFT, 48, subtitle, 'fill="#52606d"'),
    ...grid.flat(),
    ...(kind === "line" ? [line] : []),
    ...marks.flat(),
    text((LEFT + RIGHT) / 2, HEIGHT - 16, xLabel),
    text(-(TOP + BOTTOM) / 2, 22, yLabel, 'text-anchor="middle" transform="rotate(-90)"'),
    "</svg>\n",
  ].join("\n");
}
