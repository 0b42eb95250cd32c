"""Small inputs: MIDI files built byte by byte, rolls written as text, and tones."""

import struct

import numpy as np
import soundfile


def on(pitch, channel=0, velocity=80):
    return bytes([0x90 | channel, pitch, velocity])


def off(pitch, channel=0):
    return bytes([0x80 | channel, pitch, 0])


def pedal(value, channel=0):
    return bytes([0xB0 | channel, 64, value])


def tempo(beats_per_minute):
    return b"\xff\x51\x03" + round(60e6 / beats_per_minute).to_bytes(3)


def note(pitch, start, end, channel=0, velocity=80):
    return [(start, on(pitch, channel, velocity)), (end, off(pitch, channel))]


def midi_file(*tracks, division=480, kind=1, ticks=None):
    """Each track is a list of (time in quarters, event). The tempo starts at 110."""

    def variable(number):
        groups = [number >> shift & 0x7F for shift in range(0, max(1, number.bit_length()), 7)]
        return bytes(group | 0x80 for group in groups[:0:-1]) + bytes(groups[:1])

    chunks = b""
    for index, track in enumerate(tracks):
        body, now = b"" if index else b"\0" + tempo(110), 0
        for time, event in sorted(track, key=lambda entry: entry[0]):
            tick = round(time * (ticks or division))
            body, now = body + variable(tick - now) + event, tick
        if not body.endswith(b"\xff\x2f\0"):
            body += b"\0\xff\x2f\0"
        chunks += b"MTrk" + struct.pack(">L", len(body)) + body
    return b"MThd" + struct.pack(">Lhhh", 6, kind, len(tracks), division) + chunks


def tune(number, **options):
    """One of many distinct pieces. Its first note is 30 + number."""
    return midi_file(note(30 + number, 0, 1) + note(100, 1, 2), **options)


def drawn(roll):
    """{pitch: "##.#"} for each key that sounds."""
    return {
        int(key) + 21: "".join(".#"[value] for value in roll[:, key])
        for key in np.flatnonzero(roll.any(axis=0))
    }


def pieces(sequences, part="targets"):
    return np.split(getattr(sequences, part), sequences.offsets[1:-1])


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def tone(samples=1000, rate=8000, hertz=200, level=0.5):
    return level * np.sin(2 * np.pi * hertz * np.arange(samples) / rate)


def record(folder, name, samples, rate=8000, subtype=None):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / name, samples, rate, subtype)
