"""Draws a small landscape from any words, as a PNG."""

import colorsys
import math
import random
import struct
import zlib

WIDTH, HEIGHT = 384, 240


def landscape(words: str) -> bytes:
    chance = random.Random(words)
    hue = chance.random()
    rows = [[_colour(hue + y / HEIGHT / 5, 0.5 + y / HEIGHT * 0.45)] * WIDTH for y in range(HEIGHT)]
    sun_x, sun_y, radius = chance.randint(70, WIDTH - 70), chance.randint(50, 90), 28
    for y in range(-radius, radius):
        half = math.isqrt(radius**2 - y**2)
        rows[sun_y + y][sun_x - half : sun_x + half] = [_colour(hue + 0.3, 0.95)] * (2 * half)
    for ridge in range(4):
        shade = _colour(hue - ridge / 30, 0.45 - ridge / 10)
        phase, wave = chance.uniform(0, 6), chance.uniform(35, 70)
        for x in range(WIDTH):
            crest = (
                120 + 28 * ridge + 16 * math.sin(x / wave + phase) + 5 * math.sin(x / 13 + phase)
            )
            for row in rows[int(crest) :]:
                row[x] = shade
    return _png(b"".join(b"\0" + b"".join(row) for row in rows))


def _colour(hue: float, lightness: float) -> bytes:
    return bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue % 1, lightness, 0.55))


def _png(scanlines: bytes) -> bytes:
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
