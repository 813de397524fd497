import sys
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrkit import UserError
from asrkit.hyperparams import Configurable, Define, Params


class Part(Configurable):
    class Params(Configurable.Params):
        dim: int = Define(4, "", at_least=1)

    def __init__(self, p, *arguments):
        self.p, self.arguments = p, arguments


class WidePart(Part):
    class Params(Part.Params):
        dim = 64
        depth: int = Define(2, "")


class Tree(Params):
    flag: bool = Define(True, "")
    steps: int = Define(10, "")
    rate: float = Define(0.5, "", at_most=1e300)
    name: str = Define("x", "")
    limit: int | None = Define(None, "")
    path: str | None = Define(None, "")
    mode: Literal["up", "down"] = Define("up", "")
    speeds: tuple[float, ...] = Define((1.0,), "")
    words: list[str] = Define([], "")
    table: dict[str, int] = Define({}, "")
    part: Part.Params = Define(Part.Params(), "")
    spare: Part.Params | None = Define(None, "")
    by_name: dict[str, Part.Params] = Define({"a": Part.Params()}, "")
    layers: list[Part.Params] = Define([Part.Params()], "")


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("flag:0", "flag", False),
        ("flag : false", "flag", False),
        ("flag=False", "flag", False),
        ("flag:1", "flag", True),
        ("steps:1e3", "steps", 1000),
        ("steps:10_000  # many", "steps", 10000),
        ("rate:1", "rate", 1.0),
        ("name:007", "name", "007"),
        ("name:true", "name", "true"),
        ("name:None", "name", "None"),
        ("name:it's a/b#c; steps:1", "name", "it's a/b#c"),
        ("name:'a;b: # c'", "name", "a;b: # c"),
        ("limit:3", "limit", 3),
        ("path:123", "path", "123"),
        ("path:C:/x=y", "path", "C:/x=y"),
        ("path:'None'", "path", "None"),
        ("path:none", "path", None),
        ("mode:down", "mode", "down"),
        ("speeds:0.9, 1", "speeds", (0.9, 1.0)),
        ("speeds:[0.9,  # slow\n 1]\nsteps:1", "speeds", (0.9, 1.0)),
        ("layers[0].dim:7", "layers[0].dim", 7),
        ("by_name.a.dim:7", "by_name.a.dim", 7),
        ("part.depth:3; part:test_hyperparams.WidePart", "part.depth", 3),
        ("spare:test_hyperparams.WidePart", "spare.dim", 64),
    ],
)
def test_an_override_is_read_by_the_declared_type(text, key, value):
    got = Tree().FromText(text).Get(key)
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes:1", "unknown key stpes. Did you mean steps"),
        ("part.dmi:1", "Did you mean part.dim"),
        ("dim:1", "Did you mean part.dim or"),
        ("layers[1].dim:1", "unknown key"),
        ("spare.dim:1", "spare is None"),
        ("steps:1.5", "steps must be an integer, but is 1.5"),
        ("steps:true", "must be an integer"),
        ("steps:None", "must be an integer"),
        ("steps:", "but is empty"),
        ("steps:1,rate:2", "must be an integer"),
        ("flag:2", "true or false"),
        ("rate:nan", "must be a number"),
        ("rate:1e999", "must be a number"),
        ("limit:x", "an integer or None"),
        ("mode:left", "one of 'up', 'down'"),
        ("speeds:['a']", r"tuple\[float"),
        ("name:'open", "must be a string"),
        ("part.dim:0", "part.dim must be at least 1"),
        ("part:None", "part must be Part.Params"),
        ("part:Tree", "not a known class"),
        ("steps 5", "expected `key : value`"),
        ("steps:1;steps:2", "given twice"),
    ],
)
def test_a_bad_override_fails_and_changes_nothing(text, message):
    p = Tree()
    with pytest.raises(UserError, match=message):
        p.FromText(f"table:{{'a': 1}};{text}")
    assert p == Tree()


@pytest.mark.parametrize("third_line", ["steps : x", "nonsense"])
def test_errors_name_the_file_and_line(third_line):
    with pytest.raises(UserError, match=r"^my\.txt:3: "):
        Tree().FromText(f"# note\nflag : 0\n{third_line}\n", "my.txt")


def test_text_never_runs_or_imports_code(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("class Part: pass")
    monkeypatch.syspath_prepend(tmp_path)
    for text in ("part:trap.Part", "steps:__import__('trap')", "words:[__import__('trap')]"):
        with pytest.raises(UserError):
            Tree().FromText(text)
    assert "trap" not in sys.modules


parts = st.builds(Part.Params, dim=st.integers(1)) | st.builds(WidePart.Params, depth=st.integers())
numbers = st.floats(allow_nan=False, allow_infinity=False, max_value=1e300)
awkward = st.text() | st.text("'\"\\;#:[]\n None")
trees = st.fixed_dictionaries(
    {
        "flag": st.booleans(),
        "steps": st.integers(),
        "rate": numbers,
        "name": awkward,
        "limit": st.none() | st.integers(),
        "path": st.none() | awkward,
        "speeds": st.lists(numbers, max_size=3),
        "words": st.lists(awkward, max_size=3),
        "table": st.dictionaries(awkward, st.integers(), max_size=3),
        "part": parts,
        "spare": st.none() | parts,
        "by_name": st.dictionaries(st.sampled_from(["a", "b", "dim"]), parts),
        "layers": st.lists(parts, max_size=12),
    }
)


@given(trees, trees)
def test_text_loads_back_onto_any_other_tree(values, others):
    p = Tree(**values)
    loaded = Tree(**others).FromText(p.ToText())
    assert repr(loaded.Set(table={}, by_name={})) == repr(p.Copy().Set(table={}, by_name={}))
    loaded = Tree(**others).FromText(p.ToText())
    assert (loaded.table, loaded.by_name, loaded) == (p.table, p.by_name, p)


@given(st.text("steprd.[]0:;='\"(\n #-e1", max_size=30))
def test_any_text_applies_or_is_a_user_error(text):
    try:
        p = Tree().FromText(f"steps:{text}")
    except UserError:
        return
    assert type(p.steps) is int


def test_text_is_sorted_lines():
    p = Params().Define("b", 1.5, "").Define("a", WidePart.Params(), "")
    assert p.ToText() == "a : test_hyperparams.WidePart\na.depth : 2\na.dim : 64\nb : 1.5\n"


def test_define_at_run_time():
    p = Params().Define("n", 1, "").Define("any", None, "").Define("f", None, "", float | None)
    p.Define("sub", Params().Define("on", False, ""), "").Define("sizes", [1], "")
    p.FromText("n:2; any:[1, 'a']; f:3; sub.on:1; sizes:[2, 3]")
    assert (p.n, p.any, repr(p.f), p.sub.on, p.sizes) == (2, [1, "a"], "3.0", True, [2, 3])
    assert p.Copy().FromText(p.ToText()) == p
    assert not hasattr(Params(), "n")
    with pytest.raises(UserError, match="already defined"):
        p.Define("n", 2, "")
    with pytest.raises(UserError, match="must be an integer"):
        p.n = "2"


def test_a_misspelt_attribute_is_an_error():
    with pytest.raises(UserError, match="Did you mean steps"):
        Tree().step = 1
    with pytest.raises(UserError, match="Did you mean steps"):
        Tree(step=1)


def test_copies_and_defaults_share_nothing():
    p = Tree()
    copy = p.Copy()
    p.by_name["a"].dim = 9
    p.words.append("x")
    assert copy == Tree() != p
    assert copy.TextDiff(p) == (
        "- by_name.a.dim : 4\n+ by_name.a.dim : 9\n- words : []\n+ words : ['x']\n"
    )


def test_frozen_params_refuse_every_change():
    p = Tree().Freeze()
    for change in (
        lambda: p.Set(steps=1),
        lambda: p.FromText("steps:1"),
        lambda: p.Define("more", 1, ""),
        lambda: p.layers[0].Set(dim=2),
        lambda: p.words.append("x"),
    ):
        with pytest.raises(UserError, match="frozen"):
            change()
    assert p == Tree()
    assert p.Copy().Set(steps=1).steps == 1


def test_instantiate_builds_the_owner_from_a_frozen_copy():
    class Plain(WidePart):
        pass

    p = Plain.Params(depth=5)
    built = p.Instantiate(80)
    p.depth = 6
    assert (type(built), built.p.depth, built.arguments) == (Plain, 5, (80,))
    assert WidePart.Params().cls is WidePart
    with pytest.raises(UserError, match="frozen"):
        built.p.depth = 7
