"""Between a model's frames and what people hear or read, for each domain that can be sampled."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lightning_modules.errors import InputError
from pipeline.data import arrays, audio, midi, text
from pipeline.data.files import SUFFIXES, read_bytes
from pipeline.data.music import grid_of
from pipeline.data.options import MidiOptions
from pipeline.data.speech import PREDICT


@dataclass(frozen=True)
class Medium(ABC):
    encoding: Mapping[str, Any]

    suffixes: ClassVar[tuple[str, ...]]
    frames: ClassVar[int]  # how many to sample, by default
    start_frames: ClassVar[int]  # how many to take from the start of a given piece, by default

    @abstractmethod
    def read(self, path: Path) -> np.ndarray:
        """A file's frames."""

    @abstractmethod
    def decode(self, frames: np.ndarray) -> Any:
        """Frames in the units of the data that the model was trained on."""

    @abstractmethod
    def file(self, decoded: Any) -> bytes: ...


class Music(Medium):
    suffixes = (".mid", ".midi")
    frames, start_frames = 256, 32

    @property
    def options(self) -> MidiOptions:
        rules = {key: self.encoding[key] for key in ("pedal", "key") if key in self.encoding}
        return MidiOptions(**grid_of(self.encoding), **rules)

    def read(self, path: Path) -> np.ndarray:
        return midi.read_midi(read_bytes(path, midi.MAX_MEGABYTES), self.options)[0]

    def decode(self, frames: np.ndarray) -> np.ndarray:
        return frames

    def file(self, decoded: np.ndarray) -> bytes:
        return midi.write_midi(decoded, self.options)


class Speech(Medium):
    suffixes = (".wav",)
    frames, start_frames = 1600, 200

    def read(self, path: Path) -> np.ndarray:
        recording = audio.read_audio(read_bytes(path, audio.MAX_MEGABYTES))
        samples = recording.at_rate(self.encoding["sample_rate"])
        frames = samples[: len(samples) // PREDICT * PREDICT].reshape(-1, PREDICT)
        return (frames - self.encoding["mean"]) / self.encoding["deviation"]

    def decode(self, frames: np.ndarray) -> np.ndarray:
        return (frames.ravel() * self.encoding["deviation"] + self.encoding["mean"]).clip(-1, 1)

    def file(self, decoded: np.ndarray) -> bytes:
        return audio.write_wav(decoded, self.encoding["sample_rate"])


class Text(Medium):
    suffixes = SUFFIXES["text"]
    frames, start_frames = 1000, 200

    def read(self, path: Path) -> np.ndarray:
        return self.encode(text.decode(read_bytes(path, text.MAX_MEGABYTES)))

    def encode(self, words: str) -> np.ndarray:
        return text.encode(words, self.encoding["alphabet"])

    def decode(self, frames: np.ndarray) -> str:
        return "".join(self.encoding["alphabet"][symbol] for symbol in frames.tolist())

    def file(self, decoded: str) -> bytes:
        return decoded.encode()


class Arrays(Medium):
    suffixes = SUFFIXES["arrays"]
    frames, start_frames = 200, 32

    def read(self, path: Path) -> np.ndarray:
        """The first piece of the first array."""
        for name, array in arrays.open_arrays(path).items():
            for piece in arrays.pieces_of(name, array, self.encoding["kind"]):
                return arrays.encode(piece, self.encoding)
        raise InputError("holds no frames")

    def decode(self, frames: np.ndarray) -> np.ndarray:
        return arrays.decode(frames, self.encoding)

    def file(self, decoded: np.ndarray) -> bytes:
        file = io.BytesIO()
        np.savez(file, sample=decoded)
        return file.getvalue()


def medium_of(domain: str, encoding: Mapping[str, Any]) -> Medium:
    if domain == "task":
        raise InputError("A generated task's model only answers, and has nothing to sample.")
    media: dict[str, type[Medium]] = {
        "music": Music,
        "speech": Speech,
        "text": Text,
        "arrays": Arrays,
    }
    return media[domain](encoding)
