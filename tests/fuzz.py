"""Seeded changes to a good input, for the parsers."""

import random
import re

from camloom import CamloomError

ODD = [*"\n\t\0\\;,=:#[]{}\"' -./~%é\xa0\u2028²٣", "", "-1", "0", "nan", "1e999", "9" * 30, "9" * 5000, "null"]


def mutants(text, count, words=()):
    """Each has up to three of its words or marks replaced, by odd ones or by others of its own."""
    choose, parts = random.Random(0), re.findall(r"[\w-]+|.", text, re.DOTALL)
    for _ in range(count):
        changed = list(parts)
        for at in choose.sample(range(len(parts)), min(choose.randint(1, 3), len(parts))):
            changed[at] = choose.choice(choose.choice([parts, ODD, words or ODD])) + choose.choice(["", parts[at]])
        yield "".join(changed)


def is_read(read, *arguments):
    """False for a refusal, which has to be one short line. Any other error is a fault."""
    try:
        read(*arguments)
    except CamloomError as error:
        assert len(str(error).splitlines()) == 1 and len(str(error)) < 5000
        return False
    return True
