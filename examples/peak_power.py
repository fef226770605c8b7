"""Find the strongest sample in a recording of 16-bit I/Q samples, of any length.

    python examples/peak_power.py capture.cs16
    zcat capture.cs16.gz | python examples/peak_power.py /dev/stdin

The file has no header. Each sample is two little-endian int16: I, then Q.
"""

import argparse
import math
import sys

import numpy as np

import tilewright as tw

SAMPLE_BYTES = 4
CHUNK_SAMPLES = 1 << 16  # the samples and their powers stay in cache, and are all the memory that is needed
FULL_SCALE = 32768**2


def find_peak(file):
    """The greatest `I**2 + Q**2` in a buffered binary file, the first sample that has it, and the sample count."""
    samples, powers = np.empty((CHUNK_SAMPLES, 2), "<i2"), np.empty(CHUNK_SAMPLES, np.uint32)
    peak, place, total = 0, 0, 0
    while size := file.readinto(samples):
        count, rest = divmod(size, SAMPLE_BYTES)
        if rest:
            length = total * SAMPLE_BYTES + size
            raise ValueError(f"its {length:,} bytes are not a whole number of {SAMPLE_BYTES}-byte samples")
        best = int(tw.square_abs(samples[:count], out=powers[:count]).argmax())
        if powers[best] > peak:
            peak, place = int(powers[best]), total + best
        total += count
    if not total:
        raise ValueError("it holds no samples")
    return peak, place, total


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="raw little-endian int16: I, Q, I, Q, ...")
    path = parser.parse_args(argv).path
    try:
        with open(path, "rb") as file:
            peak, place, total = find_peak(file)
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}.")
    except ValueError as error:
        sys.exit(f"Cannot use {path}: {error}.")
    decibels = 10 * math.log10(peak / FULL_SCALE) if peak else -math.inf
    print(f"Peak power {peak:,} ({decibels:+.2f} dBFS) at sample {place:,} of {total:,}")


if __name__ == "__main__":
    main()
