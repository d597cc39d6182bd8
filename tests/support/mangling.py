"""Input that is nearly right, which reaches deeper into a reader than noise does."""

import json

from hypothesis import strategies as st

AWKWARD = [
    "",
    ".",
    "..",
    "../../x",
    "/",
    "a\0b",
    "\x1b[2J",
    "a\nb",
    "$(id)",
    "`id`",
    "'",
    "%2F",
    "é",
    "x" * 300,
]
NUMBERS = [0, 1, -1, 2, 101, 2**31, 2**63, 10**30, 1.5, float("inf"), float("nan")]
AMOUNTS = ["1Gi", "-1Gi", "0", "1e999", "1e-999", "1Ki", "9" * 5000, "٣Gi", "²", "1 Gi", "0x10", "all", "*"]
NAMES = st.sampled_from(AWKWARD) | st.text(max_size=20)
VALUES = st.recursive(
    st.sampled_from([None, True, False, *NUMBERS]) | st.sampled_from(AMOUNTS) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=4,
)


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


@st.composite
def mangled(draw, *documents):
    """One of these, with one or two of its values replaced, removed, repeated or renamed."""
    document = json.loads(json.dumps(draw(st.sampled_from(documents))))
    for _ in range(draw(st.integers(1, 2))):
        if places := list(_places(document)):
            holder, key = places[draw(st.integers(0, len(places) - 1))]
            how = draw(st.sampled_from(["replace"] * 4 + ["remove", "again"]))
            if how == "replace":
                holder[key] = json.loads(json.dumps(draw(VALUES)))
            elif how == "remove":
                del holder[key]
            elif isinstance(holder, list):
                holder.append(holder[key])
            else:
                holder[draw(NAMES)] = holder.pop(key)
    return document


@st.composite
def spliced(draw, content):
    """These bytes, with a stretch of them replaced."""
    start = draw(st.integers(0, len(content)))
    filler = draw(
        st.binary(max_size=6) | st.sampled_from(b"&a *a !!set ? [ { : - << !x --- % \t".split(b" "))
    )
    return content[:start] + filler + content[start + draw(st.sampled_from([0, 1, 5, len(content)])) :]


def files(*documents):
    """Contents for a file that should hold one of these documents."""
    sound = st.sampled_from([json.dumps(it).encode() for it in documents])
    nearly = mangled(*documents).map(lambda it: json.dumps(it).encode())
    return st.one_of(nearly, nearly.map(bytes), sound.flatmap(spliced))
