import pytest

from adapters.files import reader
from adapters.files import yaml as yaml_documents
from adapters.files.reader import read_all, read_documents, read_one
from core.errors import BadInput

TEXT = "name: é\nitems:\n- 1\n"
BOMB = "k0: &k0 [1]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(20))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="in.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


SAVED_AS = {
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "UTF-8 with a mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "joined to another with a mark": f"\ufeff# First\n---\n\ufeff{TEXT}\ufeff---\n",
    "UTF-16, big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "UTF-16, joined to another": "# First\n---\n".encode("utf-16") + TEXT.encode("utf-16"),
    "bare carriage returns": TEXT.replace("\n", "\r"),
    "among empty documents": f"---\n# Source: a.yaml\n---\n{TEXT}---\n",
    "JSON with tabs": '{\n\t"name": "\\u00e9",\n\t"items": [1]\n}',
    "merged": "<<: {name: other, items: [1]}\nname: é\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(saved, content):
    assert read_one(saved(content)).data == {"name": "é", "items": [1]}


def test_windows_line_ends_do_not_reach_a_block_of_text(saved):
    assert read_one(saved("a: |\r\n  one\r\n  two\r\n")).data == {"a": "one\ntwo\n"}


def test_a_character_of_utf_16_that_holds_the_byte_of_a_tab_is_kept(saved):
    assert read_one(saved('\t{"a": "\u4e09"}'.encode("utf-16"))).data == {"a": "\u4e09"}


@pytest.mark.parametrize("text", ["2026-01-02", "12:30", "1:30.5", "=", "<<"])
def test_what_kubernetes_reads_as_text_stays_text(saved, text):
    assert read_one(saved(f"value: {text}")).data == {"value": text}


BROKEN = {
    "an open bracket": ("a: [1\nb: 2\n", "line 2: this is not valid YAML"),
    "a tab": ("a:\n\tb: 1\n", "line 2: .*spaces, not tabs"),
    "a Markdown fence": ("```yaml\na: 1\n```\n", "line 1: .*Remove the ``` lines"),
    "a no-break space": ("a:\N{NO-BREAK SPACE}1\nb: 2\n", "line 2: .*no-break space"),
    "an end too soon": ("a: [", "line [12]: this is not valid YAML"),
    "a missing ---": ("a: 1\nb: 1\na: 2\n", "line 3: the key 'a' appears twice.*---"),
    "a Helm template": ("a: 1\nb: {{ .Values.b }}\n", "line 2: .*render it first"),
    "a control character": (f"# {'é' * 30}\na: \x01\n" + "\n" * 30, "line 2: it holds a control character"),
    "Latin-1": ("a: 1\nb: é\n".encode("latin-1"), "line 2: the text is not UTF-8"),
    "Latin-1 after a mark": (b"\xef\xbb\xbfa: 1\n\xe9: 2\n", "line 2: the text is not UTF-8"),
    "a tab in UTF-16": ("a:\r\n\tb: 1\r\n".encode("utf-16"), "line 2: .*spaces, not tabs"),
    "a Python object": ("a: !!python/name:os.getcwd ''\n", "line 1: this is not valid YAML"),
    "an unknown alias": ("a: *b\n", "line 1: this is not valid YAML"),
    "an alias bomb": (BOMB, "line [0-9]: its aliases expand"),
    "an alias inside itself": ("a: &a [*a]\n", "line 1: its aliases expand"),
    "deep nesting": ("[" * 100_000, "line 1: .*nest"),
    "a huge number": ("a: " + "9" * 5000, "line 1: .*Put it in quotes"),
    "a huge hexadecimal number": ("a: 0x" + "9" * 5000, "line 1: .*Put it in quotes"),
    "a huge key, twice": (f"? {'k' * 100_000}\n: 1\n" * 2, "line 3: the key 'k.*k' appears twice"),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_refused_briefly_with_its_line(saved, content, message):
    with pytest.raises(BadInput, match=f"BadFile: .*in.yaml, {message}") as refused:
        read_documents(saved(content))
    assert len(str(refused.value)) < 1000


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named(saved, encoding):
    with pytest.raises(BadInput, match="is UTF-32, or UTF-16 without a byte-order mark"):
        read_documents(saved("a: 1".encode(encoding)))


def test_a_file_too_large_is_refused(saved, monkeypatch):
    monkeypatch.setattr(reader, "LARGEST_FILE_BYTES", 1024**2)
    with pytest.raises(BadInput, match="larger than 1 MiB"):
        read_documents(saved(b"#" * (1024**2 + 1)))


def test_a_field_is_traced_to_its_line_in_a_later_document(saved):
    _, second = read_documents(saved(f"a: 1\n---\n{TEXT}"))
    assert second.place(("items", 0)).endswith("line 5")
    assert second.place(("items", 7, "absent")).endswith("line 4")


def test_a_directory_stands_for_its_manifests_in_order(saved, tmp_path):
    for name in "c.JSON", "a.yaml", "b.yml", "README.md":
        saved(f'{{"name": "{name}"}}', name)
    (tmp_path / "folder.yaml").mkdir()
    assert [document.data["name"] for document in read_all([tmp_path])] == ["a.yaml", "b.yml", "c.JSON"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "holds no YAML"), ("absent", "No such file"), ("n" * 300, "name too long")],
    ids=len,
)
def test_a_path_that_gives_nothing_is_refused(tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        list(read_all([tmp_path / name]))


def test_commas_and_line_breaks_in_long_text_are_not_taken_for_values(saved, monkeypatch):
    monkeypatch.setattr(yaml_documents, "MAX_VALUES", 1000)
    monkeypatch.setattr(yaml_documents, "VALUES_ALWAYS_READ", 10)
    assert read_one(saved("csv: |\n" + "  1,2\n" * 1000)).data == {"csv": "1,2\n" * 1000}
    assert len(read_one(saved(f"[{'1,' * 999}]")).data) == 999
    with pytest.raises(BadInput, match="has more than 1,000 values"):
        read_one(saved(f"[{'1,' * 1000}]"))


def test_an_alias_is_a_copy_and_the_first_of_merged_mappings_wins(saved):
    document = read_one(saved("a: &a {x: [1], y: 1}\nb: *a\nc:\n  <<: [{y: 2}, *a]\n  z: 3\n"))
    assert document.data["c"] == {"x": [1], "y": 2, "z": 3}
    assert document.data["a"]["x"] is not document.data["b"]["x"]
    assert [document.lines["c", key] for key in "xyz"] == [1, 4, 5]


def test_an_alias_counts_for_the_depth_of_what_it_stands_for(saved):
    with pytest.raises(BadInput, match="line 2: it is nested"):
        read_one(saved(f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}"))
