"""These helpers read the commands and their expected output from docs/guides/first-hour.md."""

import re


def matches(shown, printed):
    """Compare whole outputs, ignoring spacing. `...` matches any text, or on its own line any lines."""

    def lines(text):
        return [" ".join(line.split()) for line in text.strip().splitlines()]

    def pattern(line):
        return r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"

    return bool(re.fullmatch("".join(map(pattern, lines(shown))), "\n".join(lines(printed)) + "\n"))
