"""Reads the text of XLA's programs."""

import re

_FORBIDDEN = (
    r"\w\[[\d,]*(?:<=|\?)|set-dimension-size|f64\[|c128\[|Asrkit|callback|host_transfer=true"
    r"| (?:infeed|outfeed|send|recv|conditional)\("
)


def trip_counts(optimised):
    """Returns the iterations of each loop, or None for one whose count XLA does not know."""
    loops = (line for line in optimised.splitlines() if " while(" in line)
    counts = (re.search(r'known_trip_count":\{"n":"(\d+)', each) for each in loops)
    return [each and int(each[1]) for each in counts]


def faults_in(optimised):
    """Returns what would make a GPU wait for the host, or what a TPU cannot run."""
    unknown = ["a loop of unknown length" for each in trip_counts(optimised) if each is None]
    return unknown + re.findall(_FORBIDDEN, optimised)
