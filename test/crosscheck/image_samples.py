"""Writes test/image/samples: images in many encodings, each with what Pillow makes of it, as NAME.expected.png.

A sample is shown as its EXIF says, scaled down if a size is given, and laid on K3's chessboard.
"""

import pathlib

import numpy as np
from PIL import Image, ImageOps

FOLDER = pathlib.Path(__file__).parent.parent / "image" / "samples"


def drawing(width, height):
    y, x = np.mgrid[:height, :width]
    rings = 127 + 127 * np.sin((x * x + 2 * y * y) / 90)
    return Image.fromarray(np.stack([x * 255 / width, rings, (x // 5 + y // 3) % 2 * 255, y * 300 / height], -1).clip(0, 255).astype("u1"))


def save(name, image, size=None, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    image.save(FOLDER / name, **options)
    seen = ImageOps.exif_transpose(Image.open(FOLDER / name))
    if seen.mode.startswith("I"):
        seen = Image.fromarray((np.asarray(seen) >> 8).astype("u1"))
    pixels = np.asarray(seen.convert("RGBA").resize(size or seen.size, Image.BICUBIC)).astype("f4")
    y, x = np.mgrid[: pixels.shape[0], : pixels.shape[1]]
    board = np.where((x // 8 + y // 8) % 2, 180, 255).astype("f4")[..., None]
    alpha = pixels[..., 3:] / 255
    Image.fromarray((alpha * pixels[..., :3] + (1 - alpha) * board).astype("u1")).save(FOLDER / f"{name}.expected.png")


small = drawing(21, 13)
opaque = small.convert("RGB")
for orientation in range(2, 9):
    save(f"turned-{orientation}.webp", opaque, orientation=orientation, lossless=True)
save("turned.png", opaque, orientation=8)
save("turned.jpg", opaque, orientation=6)
save("progressive.jpg", opaque, progressive=True)
save("grey.jpg", opaque.convert("L"))
save("cmyk.jpg", opaque.convert("CMYK"))
save("grey-alpha.png", small.convert("LA"))
save("palette.png", opaque.quantize(16), transparency=3)
save("deep.png", Image.fromarray(np.asarray(opaque.convert("L")).astype("u2") * 257))
save("lossy-alpha.webp", small)
save("frames.gif", opaque.quantize(16), transparency=3, save_all=True, append_images=[opaque.rotate(180)])
save("large.png", drawing(112, 84).convert("RGB"), size=(56, 42))
save("large-alpha.png", drawing(131, 57), size=(61, 26))
