"""One MIDI file to a piano roll, and back.

pretty_midi writes the files. They are read with its parser, mido, because `PrettyMIDI` itself drops
notes that have no length or no end, hears tempo on the first track only, and refuses any file that
passes tick 10,000,000, which at 32,767 ticks a quarter is after 77 bars.
"""

import bisect
import io
import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

from lightning_modules.errors import InputError
from pipeline.data.music import KEYS, LOWEST_NOTE, roll_of_notes
from pipeline.data.options import MidiOptions

MAX_MEGABYTES = 20
_DRUM_CHANNEL = 9
_SUSTAIN = 64
_SET_TEMPO = 0x51
_DEFAULT_TEMPO = 500_000  # microseconds per quarter
_PATCHING = threading.Lock()

Event = tuple[int, Any]  # (tick, mido message)
Switch = tuple[int, bool]  # (tick, whether a key or the pedal goes down)


def read_midi(content: bytes, options: MidiOptions) -> tuple[np.ndarray, int]:
    """The roll, and the count of notes that lie off the keyboard."""
    division, events = _events(content)
    notes = _notes(events, pedal=options.pedal)
    if options.frames_per_second is not None:
        frames = _seconds(notes[:, 1:], division, events) * options.frames_per_second
        notes[:, 1:] = np.floor(frames + 0.5 + 1e-6)
    elif division < 0:
        raise InputError("is timed in seconds (SMPTE), not in quarters. Use frames_per_second")
    else:
        notes[:, 1:] = _steps(notes[:, 1:], division, options.steps_per_quarter or 0)
    return roll_of_notes(notes, to_c=options.key is not None)


def _events(content: bytes) -> tuple[int, list[Event]]:
    """The header's time division, and the events of all tracks in order of time."""
    import mido

    def only_tempo(kind: int, data: list[int], delta: int = 0) -> Any:
        if kind == _SET_TEMPO and len(data) == 3 and any(data):
            return mido.MetaMessage("set_tempo", tempo=int.from_bytes(data), time=delta)
        return mido.UnknownMetaMessage(kind, time=delta)

    start = content.find(b"MThd", 0, 1024)  # after any RIFF or MacBinary wrapper
    if start < 0:
        raise InputError("has no MIDI header")
    try:
        # mido refuses a whole file for one odd key or metre, and loses the time before a meta
        # event that it does not know. It has no option for either.
        with (
            _PATCHING,
            mock.patch.object(mido.midifiles.midifiles, "build_meta_message", only_tempo),
        ):
            file = mido.MidiFile(file=io.BytesIO(content[start:]), clip=True)
    except EOFError:
        raise InputError("is cut short") from None
    except (OSError, ValueError) as error:
        raise InputError(f"is damaged: {error}") from None
    if file.ticks_per_beat == 0 or (file.ticks_per_beat < 0 and file.ticks_per_beat & 0xFF == 0):
        raise InputError("is damaged: its time division is 0")

    events: list[Event] = []
    tick = 0
    for track in file.tracks:
        tick = tick if file.type == 2 else 0  # the tracks of type 2 play one after another
        for message in track:
            if message.time >= 2**28:
                raise InputError("is damaged: it has a longer pause than MIDI can hold")
            tick += message.time
            events.append((tick, message))
    return file.ticks_per_beat, sorted(events, key=lambda event: event[0])


def _notes(events: Sequence[Event], *, pedal: bool) -> np.ndarray:
    """int64 [notes, 3] of (pitch, start tick, end tick)."""
    keys: dict[tuple[int, int], list[Switch]] = defaultdict(list)
    pedals: dict[int, list[Switch]] = defaultdict(list)
    for tick, message in events:
        kind = message.type
        if kind in ("note_on", "note_off") and message.channel != _DRUM_CHANNEL:
            down = kind == "note_on" and message.velocity > 0
            keys[message.channel, message.note].append((tick, down))
        elif pedal and kind == "control_change" and message.control == _SUSTAIN:
            pedals[message.channel].append((tick, message.value >= 64))

    spans = {key: _spans(switches) for key, switches in keys.items()}
    if not any(spans.values()):
        raise InputError("has no pitched notes")
    last = max(end or start for key in spans.values() for start, end in key)
    sustains = {channel: _sustains(pedals[channel], last) for channel in range(16)}
    notes = []
    for (channel, pitch), key in spans.items():
        downs, ups = sustains[channel]
        for start, end in key:
            if end is None:
                end = last
            elif pressed := bisect.bisect_left(downs, end):
                end = max(end, ups[pressed - 1])
            notes.append((pitch, start, end))
    return np.array(notes, np.int64)


def _spans(switches: Sequence[Switch]) -> list[tuple[int, int | None]]:
    """The start and end of each note of one key on one channel. None: it is never turned off."""
    presses = sum(down for _, down in switches)
    # Where note-offs are missing, pairing them in turn would fill every later rest. There, as on a
    # synthesiser, a note-off ends all the notes that began before it.
    short_of_offs = 2 * presses > len(switches)
    spans: list[tuple[int, int | None]] = []
    held: deque[int] = deque()
    spare_off = None
    for (tick, down), (_, down_next) in itertools.pairwise([*switches, (0, True)]):
        if down and tick == spare_off and down_next:  # no length, and its note-off written first
            spans.append((tick, tick))
            spare_off = None
        elif down:
            held.append(tick)
        elif held:
            spans.append((held.popleft(), tick))
            while short_of_offs and held and held[0] < tick:
                spans.append((held.popleft(), tick))
        else:
            spare_off = tick
    return spans + [(start, None) for start in held]


def _sustains(pedal: Sequence[Switch], last: int) -> tuple[list[int], list[int]]:
    """The ticks at which the pedal goes down, and those at which it comes up again."""
    downs: list[int] = []
    ups: list[int] = []
    for tick, down in pedal:
        if down != (len(downs) > len(ups)):
            (downs if down else ups).append(tick)
    return downs, [*ups, last]


def _steps(ticks: np.ndarray, ticks_per_quarter: int, steps_per_quarter: int) -> np.ndarray:
    # Halves round up. With an odd division a half falls between ticks, so the tick under it counts
    # as the half, provided that a tick is small beside a step.
    slack = min(2 * steps_per_quarter - 1, ticks_per_quarter // 32)
    return (2 * steps_per_quarter * ticks + ticks_per_quarter + slack) // (2 * ticks_per_quarter)


def _seconds(ticks: np.ndarray, division: int, events: Sequence[Event]) -> np.ndarray:
    if division < 0:  # SMPTE: minus the frames per second, then the ticks per frame
        rate = -(division >> 8)
        return ticks / ((30_000 / 1001 if rate == 29 else rate) * (division & 0xFF))
    changes = [(tick, message.tempo) for tick, message in events if message.type == "set_tempo"]
    starts, tempos = np.array([(0, _DEFAULT_TEMPO), *changes], np.float64).T
    elapsed = np.concatenate([[0], np.cumsum(np.diff(starts) * tempos[:-1])])
    span = np.searchsorted(starts, ticks, side="right") - 1
    return (elapsed[span] + (ticks - starts[span]) * tempos[span]) / (division * 1e6)


def write_midi(roll: np.ndarray, options: MidiOptions) -> bytes:
    """A file that `read_midi` turns back into `roll`, but for silence at its end."""
    import pretty_midi

    if options.frames_per_second is not None:
        steps_per_quarter = max(1, round(options.frames_per_second / 2))
        tempo = 60 * options.frames_per_second / steps_per_quarter
    else:
        steps_per_quarter, tempo = options.steps_per_quarter or 0, 120.0
    # Few ticks to a step, to keep long rolls under pretty_midi's limit on ticks.
    resolution = steps_per_quarter * max(1, min(96 // steps_per_quarter, 9_000_000 // len(roll)))
    frame_seconds = 60 / tempo / steps_per_quarter

    piano = pretty_midi.Instrument(program=0)
    silence = np.zeros((KEYS, 1), np.int8)
    changes = np.diff(roll.T.astype(np.int8), prepend=silence, append=silence)
    for (key, start), (_, end) in zip(
        np.argwhere(changes > 0), np.argwhere(changes < 0), strict=True
    ):
        times = float(start * frame_seconds), float(end * frame_seconds)
        piano.notes.append(pretty_midi.Note(80, int(key) + LOWEST_NOTE, *times))
    score = pretty_midi.PrettyMIDI(resolution=resolution, initial_tempo=tempo)
    score.instruments.append(piano)
    file = io.BytesIO()
    score.write(file)
    return file.getvalue()
