// A prompt before it is tokenized: segments of markup, of plain text, and of token ids that are already known.

import type { Picture } from "../image/picture.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";

export interface PromptTokens {
  ids: number[];
  /** Token positions at which later prompts are likely to diverge from this one, and so worth a snapshot. */
  cacheBreakpoints: number[];
}

export interface ChatPrompt extends PromptTokens {
  images: Picture[];
  /** The reply starts inside its thinking. */
  thinking: boolean;
}

/** Puts a cache breakpoint between two segments. */
export const BREAKPOINT = { breakpoint: true } as const;

export type PromptSegment =
  { markup: string } | { text: string } | { ids: readonly number[] } | ImageSegment | typeof BREAKPOINT;

/** `block` is markup with one IMAGE_PLACE. The default is K3's. */
type ImageSegment = { image: Picture; block?: string };

/** A lone surrogate that delimits a control token in a string. No decoded text contains one. */
export const CONTROL_EDGE = "\ud800";

/** Marks a control token inside a string that is otherwise plain text. */
export const control = (spelling: string): string => CONTROL_EDGE + spelling + CONTROL_EDGE;

/** Splits a string made with `control` into text and markup. It must contain nothing that a user wrote. */
export const splitControls = (text: string): PromptSegment[] =>
  text.split(CONTROL_EDGE).map((part, at) => (at % 2 ? { markup: part } : { text: part }));

export const IMAGE_PLACE = "<|media_pad|>";

/** K3's markup for an image. It names the source's size, even if the image was scaled down. */
export const imageMarkup = ({ width, height }: Pick<Picture, "width" | "height">): string =>
  `<|media_begin|>image ${width}x${height}<|media_content|>${IMAGE_PLACE}<|media_end|>`;

function idsOf(segment: Exclude<PromptSegment, typeof BREAKPOINT>, tokenizer: Tokenizer): readonly number[] {
  if ("ids" in segment) return segment.ids;
  if ("text" in segment) return tokenizer.encode(segment.text);
  if ("markup" in segment) return tokenizer.encodeMarkup(segment.markup);
  const place = tokenizer.controlId(IMAGE_PLACE);
  return tokenizer
    .encodeMarkup(segment.block ?? imageMarkup(segment.image))
    .flatMap((id) => (id === place ? segment.image.keys : id));
}

/** Tokenizes each segment by itself, so that no token spans two of them. */
export function encodeSegments(
  segments: Iterable<PromptSegment>,
  tokenizer: Tokenizer,
  thinking: boolean = false,
): ChatPrompt {
  const prompt: ChatPrompt = { ids: [], cacheBreakpoints: [], images: [], thinking };
  for (const segment of segments) {
    if ("breakpoint" in segment) prompt.cacheBreakpoints.push(prompt.ids.length);
    else for (const id of idsOf(segment, tokenizer)) prompt.ids.push(id);
    if ("image" in segment) prompt.images.push(segment.image);
  }
  return prompt;
}

/** Joins neighbouring texts, for formats whose authors encode a whole prompt at once. */
export function joinTexts(segments: Iterable<PromptSegment>): PromptSegment[] {
  const joined: PromptSegment[] = [];
  for (const segment of segments) {
    const last = joined.at(-1);
    if (last && "text" in last && "text" in segment) joined[joined.length - 1] = { text: last.text + segment.text };
    else joined.push(segment);
  }
  return joined;
}
