// An image tower, as far as a container stores it.

export const isVisionTensor = (name: string): boolean => /^(vision_tower|mm_projector)\./.test(name);

/** The patch kernel and the position table are stored as matrices, which is the layout that the C engine reads. */
export function storedVisionShape(name: string, shape: number[]): number[] {
  if (name.endsWith("patch_embed.proj.weight") && shape.length === 4) return [shape[0], shape[1] * shape[2] * shape[3]];
  if (name.endsWith("patch_embed.pos_emb.weight") && shape.length === 3) return [shape[0] * shape[1], shape[2]];
  return shape;
}

/** The side file with the tower's settings. */
export const VISION_FILE = "vision.json";
