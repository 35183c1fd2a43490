// Combines the CRC-32s of parts, in any order: that of the whole is the XOR of each part's, shifted by the bytes after it.

const POLYNOMIAL = 0xedb88320 | 0;
/** The polynomial 1. The highest bit is the lowest power. */
const ONE = 1 << 31;

function multiply(a: number, b: number): number {
  let product = 0;
  for (let bit = 31; bit >= 0; bit--) {
    product ^= b & -((a >>> bit) & 1);
    b = (b >>> 1) ^ (POLYNOMIAL & -(b & 1));
  }
  return product;
}

/** x to the power of 8 * 2^i. */
const POWERS = [ONE >>> 8];
while (POWERS.length < 48) POWERS.push(multiply(POWERS[POWERS.length - 1], POWERS[POWERS.length - 1]));

/** Shifts a part's CRC past the `bytes` that follow the part. The result is a signed 32-bit integer. */
export function shiftCrc(crc: number, bytes: number): number {
  for (let i = 0, left = bytes; left > 0; i++, left = Math.floor(left / 2))
    if (left % 2) crc = multiply(crc, POWERS[i]);
  return crc | 0;
}
