"""Manifests as people save them give the same corpus, or a message with the place."""

import csv
import gzip
import io
import json
import unicodedata

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from asrkit import UserError
from asrkit._base import text_files
from support import formats
from support.corpora import noise, open_corpus
from support.formats import write_lines

NAMES = ["a.wav", "sub/b c.wav", "sub/caf\u00e9.wav", "sub/nai\u0308ve.wav"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manifests")
    (folder / "sub").mkdir()
    for name in NAMES:
        soundfile.write(folder / name, noise(2), 16000)
    return folder


def clean(text):
    return " ".join(unicodedata.normalize("NFC", text).split())


words = st.sampled_from(
    ["007", "null", "NaN", "1,5", "a;b", "it's", "e\u0301", "\u65e5", "#", "\\"]
)
quoted_words = words | st.sampled_from(['"', '"hi"', 'x"y', '""'])
paths = st.builds(
    lambda form, slash: [unicodedata.normalize(form, n).replace("/", slash) for n in NAMES],
    st.sampled_from(["NFC", "NFD"]),
    st.sampled_from("/\\"),
)
savers = st.builds(
    lambda encoding, end, last: (
        lambda text: (text.rstrip("\n") + last).replace("\n", end).encode(encoding)
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "\n", "\n \n"]),
)


def texts_of(word):
    return st.lists(st.lists(word, min_size=1, max_size=4).map(" ".join), min_size=4, max_size=4)


def assert_reads(path, texts, seconds):
    corpus = open_corpus(path)
    assert corpus.known_problems() == {}
    assert list(corpus.texts) == list(map(clean, texts))
    assert corpus.seconds.tolist() == [seconds] * 4
    return corpus


@given(
    texts_of(quoted_words),
    paths,
    savers,
    st.sampled_from([(",", csv.QUOTE_MINIMAL), (";", csv.QUOTE_MINIMAL), ("\t", csv.QUOTE_ALL)]),
    st.sampled_from(["", "My corpus, the file\n\n", "sep=;\n", "# notes;;;\n"]),
    st.sampled_from([str.lower, str.upper, str.title, " {} ".format]),
    st.permutations(range(4)),
    st.sampled_from(["audio", "path", "file", "wav"]),
    st.sampled_from(["text", "transcript", "sentence"]),
)
def test_tables_with_quoting(folder, texts, paths, save, dialect, title, case, order, audio, text):
    half = "0.5" if dialect[0] == "," else "0,5"
    rows = [list(map(case, [audio, text, "offset", "duration"]))]
    rows += [[path, each, half, "1"] for path, each in zip(paths, texts, strict=True)]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=dialect[0], quoting=dialect[1], lineterminator="\n")
    writer.writerows([row[i] for i in order] for row in rows)
    (folder / "table").write_bytes(save(title + file.getvalue()))
    assert_reads(folder / "table", texts, 1)


@given(texts_of(words | st.sampled_from(['"', '"hi"', 'x"y', '"so'])), paths, savers)
def test_common_voices_quotes_are_text(folder, texts, paths, save):
    rows = [f"x\t{path}\t{text}\t\n" for path, text in zip(paths, texts, strict=True)]
    (folder / "cv.tsv").write_bytes(save("client_id\tpath\tsentence\tage\n" + "".join(rows)))
    assert_reads(folder / "cv.tsv", texts, 2)


@given(texts_of(quoted_words), paths, savers, st.booleans(), st.integers(0, 3), st.booleans())
def test_json(folder, texts, paths, save, escaped, layout, zipped):
    rows = [
        {"Audio_Filepath": path, "text": text, "duration": 9, "offset": None}
        for path, text in zip(paths, texts, strict=True)
    ]
    options = {"ensure_ascii": escaped, "indent": 2 if layout % 2 else None}
    whole = [rows] if layout > 1 else rows
    data = save("\n".join(json.dumps(each, **options) for each in whole))
    (folder / "m.json").write_bytes(gzip.compress(data) if zipped else data)
    assert_reads(folder / "m.json", texts, 2)


@given(texts_of(quoted_words), paths, savers, st.sampled_from([" ", "\t", "   "]), st.booleans())
def test_kaldi(folder, texts, paths, save, gap, comma):
    tables = {
        "wav.scp": [f"r{n}{gap}..\\{path}" for n, path in enumerate(paths)],
        "text": [f"u{n}{gap}{text}" for n, text in enumerate(texts)][::-1],
        "segments": [
            gap.join([f"u{n}", f"r{n}", "1,250" if comma else "1.25", "-1"]) for n in range(4)
        ],
    }
    (folder / "kaldi").mkdir(exist_ok=True)
    for name, lines in tables.items():
        (folder / "kaldi" / name).write_bytes(save("\n".join(lines)))
    assert list(assert_reads(folder / "kaldi", texts, 0.75).ids) == ["u0", "u1", "u2", "u3"]


json_keys = st.sampled_from(
    [
        *("audio_filepath", "text", "id", "offset", "duration", "end", "speaker", "type", "start"),
        *("supervisions", "recording", "sources", "source", "channel", "channels", "transforms"),
    ]
)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.sampled_from(["a.wav", "", "\ud800", "\0", "file"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(json_keys, inner, max_size=5),
    max_leaves=12,
)
seeds = st.sampled_from(
    [
        b'path,text,start,end\na.wav,"x, y",0,1\n"sub/b c.wav",z,0.5,2\n',
        b"path\ttext\na.wav\tx\n",
        b'[{"wav": "a.wav", "txt": "x", "start": 0.5}]',
        gzip.compress(b'{"audio_filepath": "a.wav", "text": "x"}\n'),
    ]
)


@st.composite
def mangled(draw):
    data = bytearray(draw(seeds))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 3))] = draw(st.binary(max_size=2) | st.just(b'"'))
    return bytes(data)


@settings(max_examples=400)
@given(
    mangled()
    | st.lists(st.dictionaries(json_keys, json_values), min_size=1, max_size=2).map(
        lambda rows: "\n".join(map(json.dumps, rows)).encode()
    )
)
def test_any_content_gives_a_corpus_or_a_message_that_names_the_file(folder, data):
    (folder / "mangled").write_bytes(data)
    try:
        outcome = open_corpus(folder / "mangled").sources[0]
    except UserError as error:
        outcome = str(error)
    assert str(folder / "mangled") in outcome


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        (["path\ttext", 'a.wav\t"Go," he said'], ['"Go," he said']),
        (["path\ttext", 'a.wav\t"Go"'], ['"Go"']),
        (["path\ttext", 'a.wav\t"""Go,"" he said"'], ['"Go," he said']),
        (["path,text", 'a.wav,"two', 'lines"'], ["two lines"]),
        (["path\ttext", 'a.wav\t"two', 'lines"', 'sub/b c.wav\t"a\tb"'], ["two lines", "a b"]),
        (["path\ttext", 'a.wav\t"open', 'sub/b c.wav\tshut"'], ['"open', 'shut"']),
        (["text\tpath", '"open\ta.wav', 'shut"\tsub/b c.wav'], ['"open', 'shut"']),
        (["path,text,start", "a.wav,x,\uff10\uff0e\uff15"], ["x"]),
        (["path,text,", "a.wav,x,", ",,", "\ufeffpath,text,", "sub/b c.wav,y"], ["x", "y"]),
        (["Audio File|Transcript", "a.wav|x, y"], ["x, y"]),
        (["id,file,audio,text", "1,a.wav,a.wav,x"], ["x"]),
        (['{"wav": "a.wav", "txt": 7.50}'], ["7.50"]),
    ],
)
def test_particular_spellings(folder, lines, texts):
    corpus = open_corpus(write_lines(folder / "particular", lines))
    assert (list(corpus.texts), corpus.known_problems()) == (texts, {})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a.wav,hello"], ":1: .* needs a header"),
        ([], " is empty"),
        (["path,text", "a.wav,x\0"], ":2: this is not UTF-8"),
        (["path,text", "a.wav,hello, world"], ":2: it has 3 cells, but the header has 2"),
        (["path,text,", "a.wav,hello, world"], ":2: it has 3 cells"),
        (["path,text", 'a.wav,"open', "b.wav,x"], ":2: a quote opens here"),
        (["path,text", 'a.wav,"open', 'b.wav,shut"'], ":2: a quote opens here"),
        (["text,path", '"open,a.wav', 'shut",b.wav'], ":2: a quote opens here"),
        (["path,text", 'a.wav,"Go" he said'], ":2: its quotes are wrong"),
        (["path,text,sentence", "a.wav,x,y"], ":2: the columns text and sentence differ"),
        (["path,text,text", "a.wav,x,y"], ":2: the columns text and text differ"),
        (["path\ttext\tstart", "a.wav\tx\t1,234"], ":2: its start, 1,234, is ambiguous"),
        (["path,text,start", "a.wav,x,soon"], ":2: its start, 'soon', is not a number"),
        (['[{"wav": "a.wav", "txt": "x"},', '{"wav": }]'], ":2: this is not JSON"),
        (['[{"wav": "a.wav", "txt": "x"},'], ":1: the array is never closed"),
        (['{"wav": ' + "[" * 100_000], ":1: it is nested past the limit"),
        (['[{"wav": ' + "[" * 100_000], ":1: it is nested past the limit"),
        (['{"txt": "x"}'], ":1: it names no audio file"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(folder, lines, message):
    with pytest.raises(UserError, match=f"unclear{message}"):
        open_corpus(write_lines(folder / "unclear", lines))


def test_limits_and_damage(folder, monkeypatch):
    row = b'{"wav": "a.wav", "txt": "x"}\n'
    path = folder / "big.jsonl.gz"
    path.write_bytes(gzip.compress(row) + gzip.compress(b"\n" * (1 << 24)) * 1000)
    with pytest.raises(UserError, match="unpacks to over 100 times its size"):
        open_corpus(path)
    path.write_bytes(gzip.compress(row * 9)[:-12])
    with pytest.raises(UserError, match="damaged or cut short"):
        open_corpus(path)
    monkeypatch.setattr(text_files, "LONGEST_LINE", 1000)
    path.write_bytes(row + b"x" * 1001)
    with pytest.raises(UserError, match=":2: the line passes the limit of 1,000 characters"):
        open_corpus(path)


def test_a_monstrous_row_does_not_flood_the_log(cli, folder):
    rows = [{"wav": "a.wav", "txt": "x"}, {"wav": "y" * 10**6, "txt": "x"}]
    log = cli("inspect", "--list", formats.write_json(folder / "monstrous", rows)).err
    assert "File name too long" in log
    assert len(log) < 3000


def test_a_bad_row_costs_no_other(cli, folder):
    soundfile.write(folder / "nan.wav", [0.0] * 16000 + [float("nan")] * 9, 16000, "FLOAT")
    soundfile.write(folder / "long.wav", [0.0] * 301_000, 1000)
    soundfile.write(folder / "none.wav", [], 16000)
    (folder / "text.wav").write_text("not audio")
    rows = {
        "fine": {},
        "a little over": {"start": 1.5, "end": 2.3},
        "before the damage": {"wav": "nan.wav", "start": 0, "end": 0.5},
        "No such file": {"wav": "absent.wav"},
        "not a supported format": {"wav": "text.wav"},
        "not a regular file": {"wav": "sub"},
        "NaN": {"wav": "nan.wav"},
        "NaN or infinite": {"wav": "nan.wav", "start": 0.5},
        "used twice, first at": {"key": "fine"},
        "passes the end": {"start": 1, "end": 3},
        "passes the end of": {"start": 2},
        "is empty": {"start": 1, "end": 1},
        "starts before 0": {"start": -1, "end": 1},
        "none is numbered 1": {"channel_selector": 1},
        "no transcript": {"txt": None},
        "limit of 10,200 characters": {"txt": "x" * 10_201},
        "not a string": {"txt": ["x"]},
        "not valid Unicode": {"txt": "\ud800"},
        "the limit is 300 s": {"wav": "long.wav"},
        "no samples": {"wav": "none.wav"},
    }
    path = folder / "rows.jsonl"
    formats.write_json(path, ({"key": k, "wav": "a.wav", "txt": "x"} | v for k, v in rows.items()))
    path.write_text(path.read_text() + '{"key": "cut')

    report = json.loads(cli("inspect", "--json", path).out)

    assert (report["utterances"], report["seconds"]) == (3, 3.0)
    reasons = [*list(rows)[3:], "not JSON"]
    for line, (skipped, reason) in enumerate(zip(report["skipped"], reasons, strict=True), 4):
        assert skipped["where"] == f"{path}:{line}"
        assert reason in skipped["reason"]
    assert "18 of 21 utterances are skipped" in cli("inspect", "--list", path).err


def test_kaldi_rows_that_lack_a_partner_are_listed(folder):
    data = folder / "partners"
    write_lines(data / "wav.scp", ["r ../a.wav", "twice ../a.wav", "twice ../sub/b c.wav"])
    write_lines(data / "text", ["a x", "b x", "c x", "d x", "f x", "g x", "g y"])
    segments = ["a r 0 1", "b gone 0 1", "c twice 0 1", "d r 0", "e r 0 1", "g r 0 1"]
    write_lines(data / "segments", segments)

    corpus = open_corpus(data)

    expected = ["", "no line in wav.scp", "used twice", "expected", "no transcript", "used twice"]
    for problem, part in zip(corpus.problems, [*expected, "no line in segments"], strict=True):
        assert part in problem
        assert bool(part) == bool(problem)
