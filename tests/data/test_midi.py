import contextlib
import io

import numpy as np
import pretty_midi
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_modules.errors import InputError
from pipeline.data.midi import read_midi, write_midi
from pipeline.data.options import MidiOptions
from tests.data.examples import drawn, midi_file, note, off, on, pedal, tempo


def roll(content, **options):
    return drawn(read_midi(content, MidiOptions(**options))[0])


def test_the_grid_is_in_ticks_whatever_the_tempo():
    track = note(60, 0, 1) + note(64, 1.5, 2) + note(67, 2, 3)
    expected = {60: "##....", 64: "...#..", 67: "....##"}
    assert roll(midi_file(track)) == expected
    assert roll(midi_file([*track, (0.7, tempo(47)), (2, tempo(190))])) == expected
    assert roll(midi_file(note(60, 0.25, 1)), steps_per_quarter=4) == {60: ".###"}


def test_onsets_do_not_drift_over_a_long_piece():
    track = [event for bar in range(200) for event in note(60, bar + 0.5, bar + 1)]
    assert roll(midi_file(track)) == {60: ".#" * 200}


def test_frames_per_second_honours_tempo_on_any_track():
    # Eleven quarters at 110 take 6 s, and each quarter at 60 then takes 1 s.
    content = midi_file(note(60, 0, 5.5) + note(62, 11, 13), [(11, tempo(60))])
    assert roll(content, frames_per_second=2) == {60: "######..........", 62: "............####"}


def test_smpte_files_need_frames_per_second():
    content = midi_file(note(60, 0.5, 1.5), division=-25 * 256 + 40, ticks=1000)
    assert roll(content, frames_per_second=4) == {60: "..####"}
    with pytest.raises(InputError, match="frames_per_second"):
        roll(content)


def test_starts_and_ends_round_to_the_nearest_step():
    track = note(60, 0.2, 0.8) + note(62, 0.3, 1.7) + note(64, 0.25, 1.25)
    assert roll(midi_file(track)) == {60: "##.", 62: ".##", 64: ".##"}


def test_a_short_note_keeps_one_frame():
    assert roll(midi_file(note(60, 0.45, 0.55) + note(62, 1, 1.1))) == {60: ".#.", 62: "..#"}


def test_the_roll_starts_at_tick_zero():
    assert roll(midi_file(note(60, 2, 3))) == {60: "....##"}


def test_drums_are_left_out_and_add_no_length():
    assert roll(midi_file(note(60, 0, 1), note(36, 0, 8, channel=9))) == {60: "##"}


def test_bends_and_velocities_change_nothing():
    track = note(60, 0, 1, velocity=1) + note(62, 1, 2, velocity=127) + [(0.5, b"\xe0\x7f\x7f")]
    assert roll(midi_file(track)) == {60: "##..", 62: "..##"}


def test_a_note_on_of_no_velocity_is_a_note_off_also_in_running_status():
    assert roll(midi_file([(0, on(60)), (1, bytes([60, 0])), *note(62, 2, 2.5)])) == {
        60: "##...",
        62: "....#",
    }


def test_the_pedal_counts_only_when_asked_for_and_on_its_own_channel():
    notes = note(60, 0, 0.5) + note(62, 0.5, 1.5) + note(64, 0.5, 1.5, channel=1) + note(65, 3, 3.5)
    content = midi_file(notes, [(1, pedal(127)), (2, pedal(90)), (2.5, pedal(63))])
    plain = {60: "#......", 62: ".##....", 64: ".##....", 65: "......#"}
    assert roll(content) == plain
    assert roll(content, pedal=True) == plain | {62: ".####.."}


def test_a_pedal_that_is_changed_lets_go_and_one_never_released_holds_to_the_end():
    changes = [(0, pedal(127)), (1, pedal(0)), (1, pedal(127))]
    content = midi_file(note(60, 0, 0.5) + note(62, 1, 1.5) + note(64, 2, 2.5) + changes)
    assert roll(content, pedal=True) == {60: "##...", 62: "..###", 64: "....#"}


def test_notes_off_the_keyboard_are_dropped_and_counted():
    track = note(20, 0, 1) + note(21, 0, 1) + note(108, 0, 0.5) + note(109, 0, 4)
    frames, dropped = read_midi(midi_file(track), MidiOptions())
    assert (drawn(frames), dropped) == ({21: "##", 108: "#."}, 2)


@pytest.mark.parametrize("shift", range(-5, 7))
@pytest.mark.parametrize(("third", "sixth"), [(64, 69), (63, 68)])
def test_key_c_moves_major_and_minor_pieces(shift, third, sixth):
    melody = [60, 62, third, 65, 67, sixth, 67, third, 60]
    track = [
        e for at, pitch in enumerate(melody) for e in note(pitch + shift, at / 2, at / 2 + 0.5)
    ]
    assert roll(midi_file(track), key="C") == {
        60: "#.......#",
        62: ".#.......",
        third: "..#....#.",
        65: "...#.....",
        67: "....#.#..",
        sixth: ".....#...",
    }


@pytest.mark.parametrize("division", [96, 480, 32_767])
def test_type_and_resolution_change_nothing(division):
    # Sixteenths fall halfway between steps, and the last note is past tick 10,000,000 at 32,767.
    upper = note(72, 0.25, 0.75) + note(74, 0.75, 1.75) + note(76, 400, 400.5)
    lower = note(48, 0, 1, channel=1)
    rest = "." * 797
    expected = {48: "##.." + rest, 72: ".#.." + rest, 74: "..##" + rest, 76: "." * 800 + "#"}
    assert roll(midi_file(upper, lower, division=division)) == expected
    assert roll(midi_file(upper + lower, division=division, kind=0)) == expected


def test_a_division_as_coarse_as_the_grid_is_exact():
    assert roll(midi_file(note(60, 0.5, 1.5), division=2)) == {60: ".##"}


def test_the_tracks_of_type_2_play_in_turn():
    assert roll(midi_file(note(60, 0, 1), note(62, 0, 1), kind=2)) == {60: "##..", 62: "..##"}


@pytest.mark.parametrize(
    ("track", "expected"),
    [
        (note(60, 0, 2) + note(60, 1, 3), "######.."),  # overlapping
        (note(60, 0, 3) + note(60, 1, 1.5), "######.."),  # one within another
        ([(0, on(60)), (1, on(60)), (1, off(60)), (2, off(60))], "####...."),  # struck, then let go
        (note(60, 1, 1) + note(60, 2, 2.5), "..#.#..."),  # no length
        ([(1, off(60)), (1, on(60)), *note(60, 2, 2.5)], "..#.#..."),  # the same, its end first
        ([(1, off(60)), *note(60, 1, 2)], "..##...."),  # a spare note-off
        ([(1, on(60))], "..######"),  # never turned off
        ([(0, on(60)), *note(60, 0.5, 1), *note(60, 2, 3)], "##..##.."),  # one note-off is missing
    ],
)
def test_odd_notes_of_one_pitch(track, expected):
    assert roll(midi_file(track + note(72, 3.5, 4))) == {60: expected, 72: ".......#"}


@pytest.mark.parametrize(
    "event",
    [
        b"\xff\x59\x02\x0c\x07",  # twelve sharps, in no known mode
        b"\xff\x58\x04\x00\x02\x18\x08",  # a metre of 0/4
        b"\xff\x58\x01\x04",  # a metre that is cut short
        b"\xff\x51\x03\x00\x00\x00",  # a tempo of 0
        b"\xff\x4b\x02\x01\x02",  # a meta event of no known kind
        b"\xff\x03\x06" + "練習".encode(),
        b"\xf0\x03\x7e\x7f\xf7",
        b"\xb0\x07\xff",  # a data byte over 127
    ],
)
def test_odd_events_change_nothing(event):
    content = midi_file([*note(60, 0, 0.5), (1, event), *note(62, 1.5, 2)])
    assert roll(content) == roll(content, frames_per_second=110 / 30) == {60: "#...", 62: "...#"}


def test_late_events_add_no_length_even_to_a_note_that_is_never_turned_off():
    track = [(0, on(55)), *note(60, 0, 1), (900, pedal(0)), (500_000, b"\xff\x2f\0")]
    assert roll(midi_file(track)) == {55: "##", 60: "##"}


def test_a_riff_wrapper_is_looked_through():
    assert roll(b"RIFF\0\0\0\0RMIDdata\0\0\0\0" + midi_file(note(60, 0, 1))) == {60: "##"}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"<html>Not found</html>", "no MIDI header"),
        (midi_file(note(60, 0, 1))[:-6], "cut short"),
        (midi_file(note(60, 0, 1), division=0, ticks=1), "division is 0"),
        (midi_file(note(36, 0, 1, channel=9)), "no pitched notes"),
        (midi_file(note(10, 0, 1)), "no note from 21 to 108"),
        (midi_file(note(60, 0, 2**27), division=1), "limit is 1,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_says_why(content, reason):
    with pytest.raises(InputError, match=reason):
        roll(content)


@given(st.dictionaries(st.integers(0, 60), st.integers(0, 255), max_size=4), st.booleans())
@settings(max_examples=300)
def test_a_damaged_file_is_read_or_refused_with_a_reason(damage, by_seconds):
    content = bytearray(midi_file(note(60, 0, 1) + note(62, 1, 2), note(64, 0, 1)))
    for place, value in damage.items():
        content[place] = value
    options = MidiOptions(pedal=True, frames_per_second=1 if by_seconds else None)
    with contextlib.suppress(InputError):
        assert read_midi(bytes(content), options)[0].any()


GRIDS = [{"steps_per_quarter": n} for n in (1, 2, 3, 7, 960)]
GRIDS += [{"frames_per_second": rate} for rate in (0.5, 7.3, 100)]


@given(st.lists(st.sets(st.sampled_from([0, 1, 39, 40, 87])), max_size=40), st.sampled_from(GRIDS))
def test_rolls_go_to_midi_and_back(frames, grid):
    original = np.zeros((len(frames) + 1, 88), np.uint8)
    for row, keys in zip(original, [*frames, {5}], strict=True):
        row[list(keys)] = 1
    content = write_midi(original, MidiOptions(**grid))
    np.testing.assert_array_equal(read_midi(content, MidiOptions(**grid))[0], original)

    rate = grid.get("frames_per_second") or 2 * grid["steps_per_quarter"]
    heard = np.zeros_like(original)
    for each in pretty_midi.PrettyMIDI(io.BytesIO(content)).instruments[0].notes:
        heard[round(each.start * rate) : round(each.end * rate), each.pitch - 21] = 1
    np.testing.assert_array_equal(heard, original)
