"""One WAV or FLAC file to samples, and back."""

import io
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import soundfile

from lightning_modules.errors import InputError
from pipeline.data.splits import content_digest

MAX_MEGABYTES = 2000
MAX_SAMPLES = 500_000_000


@dataclass(frozen=True)
class Recording:
    samples: np.ndarray  # float32 [samples], where full scale is 1
    rate: int
    digest: bytes  # of the sound, whatever its container

    def at_rate(self, rate: int) -> np.ndarray:
        if rate == self.rate:
            return self.samples
        import scipy.signal

        ratio = Fraction(rate, self.rate)
        return scipy.signal.resample_poly(self.samples, ratio.numerator, ratio.denominator)


def read_audio(content: bytes) -> Recording:
    """Mixes the channels down, and spreads each sample evenly over its quantisation step.

    Without that noise, a net could pile density on the few values that coarse samples take.
    """
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            if file.frames * file.channels > MAX_SAMPLES:
                raise InputError(f"has more than the limit of {MAX_SAMPLES:,} samples")
            if not 100 <= file.samplerate <= 384_000:
                raise InputError(
                    f"has a sample rate of {file.samplerate:,}, outside 100 to 384,000"
                )
            channels, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot be read as audio: {error.error_string.rstrip('.')}") from None
    if not len(channels):
        raise InputError("has no samples")
    if not np.isfinite(channels).all():
        raise InputError("has samples that are not finite")
    samples = channels.mean(axis=1)
    digest = content_digest(samples)
    # PCG64's raw stream is the one that NumPy promises to keep, so the data's digest lasts too.
    noise = np.random.PCG64(int.from_bytes(digest[:8])).random_raw(len(samples)) >> 40
    samples += _step(channels) * (noise.astype(np.float32) / 2**24 - 0.5)
    return Recording(samples, rate, digest)


def _step(channels: np.ndarray) -> float:
    """The step of the 8 to 16 bits that the sound uses, which may be fewer than its file has."""
    if not (channels != channels[0]).any() or np.abs(channels).max() > 1:
        return 0.0
    levels = channels * 2**15
    whole = levels.astype(np.int32)
    if (whole != levels).any():
        return 0.0
    used = int(np.bitwise_or.reduce(whole, axis=None)) | 2**8
    return (used & -used) / 2**15


def write_wav(samples: np.ndarray, rate: int) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype="PCM_16", format="WAV")
    return file.getvalue()
