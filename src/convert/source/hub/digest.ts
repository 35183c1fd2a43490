// The digests that the hub lists: SHA-256 for a large file, and git's object id for a small one.

export interface DigestCheck {
  update(bytes: Uint8Array): void;
  /** Call it once, after the last byte. */
  matches(): boolean;
}

/** A mirror may list no digests, and a gated repository hides them. */
export const isDigest = (text: string | undefined): text is string => /^([0-9a-f]{40}|[0-9a-f]{64})$/.test(text ?? "");

/** Without a digest, any bytes match. */
export function digestCheck(digest: string | undefined, size: number): DigestCheck {
  if (digest === undefined) return { update: () => {}, matches: () => true };
  const hasher =
    digest.length === 64 ? new Bun.CryptoHasher("sha256") : new Bun.CryptoHasher("sha1").update(`blob ${size}\0`);
  return { update: (bytes) => void hasher.update(bytes), matches: () => hasher.digest("hex") === digest };
}
