"""Options read the same however they are typed, and bad ones say what to type instead."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.software.cache import CLONE

from condor_mpi.model import ads
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import OPTIONS, RunOptions, read_command, split_command
from condor_mpi.model.values import parse_duration, parse_signal

NAMES = [option.name for option in OPTIONS]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), (" 15M ", 900), ("2h", 7200), ("1:30:00", 5400), ("1.5 min", 90)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "1:30", "1,5h", "nan", "1e9", "2 weeks", "9999d", "٣"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"write|longest"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["USR1", "SIGUSR1", "usr1", " sigusr1 ", "10"])
def test_signals(text):
    assert parse_signal(text) == 10


def test_the_command_line_wins_and_repeatable_options_add_up():
    defaults = ["--grace", "5", "--exclude", "a", "--label", "--time-limit", "1h"]
    words = ["--grace=7", "--exclude", "b", "--no-label", "--time-limit", "none", "x", "--grace"]
    options, command = read_command(defaults, words)
    assert options == RunOptions(grace=7, exclude=("a", "b"))
    assert command == ["x", "--grace"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--grace", "--grace needs a value"),
        ("--grace soon x", "--grace soon: write a time as"),
        ("--label=yes x", "takes no value"),
        ("--mca btl tcp x", "go through --mpi-arg"),
        ("--warn USR1@5m x", "needs a --time-limit"),
        ("--checkpoint-every 1h x", "--checkpoint GLOB"),
        ("--output-files ../up x", "inside the job's directory"),
        ("--script --per-node x", "exclude each other"),
        ("--grace 5", "no program"),
    ],
)
def test_a_bad_command_line_says_why(words, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        read_command([], words.split())


@given(st.lists(st.sampled_from([*NAMES, "--", "-n", "1", "5m", "/a"]) | st.text(), max_size=6))
def test_any_words_are_read_or_refused_and_survive_being_written_again(words):
    try:
        read = read_command([], words)
    except UsageError:
        return
    options, command = split_command(words)
    assert read_command([word for one in options for word in one.words()], ["--", *command]) == read


def test_every_option_is_documented():
    page = (CLONE / "docs/options.md").read_text()
    assert [name for name in NAMES if not re.search(f"{name}[` ]", page)] == []


@given(st.text(st.characters(exclude_characters="\n")).filter(lambda text: '\\"' not in text))
def test_a_string_in_an_ad_file_reads_back(text):
    escaped = text.replace('"', '\\"')
    assert ads.Ad(f'Other = 1\nSomeName = "{escaped}"\r\n').text("SOMENAME") == text


@given(st.text())
def test_any_text_is_a_harmless_ad_and_quotes_to_one_string(text):
    assert ads.Ad(text).number("no such name") is None
    assert re.fullmatch(r'"[^"\\\n]*"', ads.quote(text))
