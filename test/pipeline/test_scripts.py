"""The script language: what it means, and what it says of mistakes."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from kit.graphs import module_of

import intarsia
from intarsia import Pass, Pipeline
from intarsia.dialects import nn
from intarsia.dialects.types import F32, Tensor
from intarsia.passes.decompose import Decompose
from intarsia.passes.layout import Layout
from intarsia.passes.pipeline.parser import DEFAULT
from intarsia.passes.placement.rules import Deny, Pin
from intarsia.passes.rewriting import replace
from intarsia.tools.driver.options import Options
from intarsia.tools.driver.pipelines import configured

EVERYTHING = Path(__file__).with_name("version1.pipeline").read_text()


def schedule_of(pipeline, **options):
    return configured(Options.of({"pipeline": Pipeline(pipeline), **options})).schedule


def names(pipeline, **options):
    return [getattr(step, "name", "repeat") for step in schedule_of(pipeline, **options).steps]


def test_every_statement():
    schedule = schedule_of(EVERYTHING)
    assert names(EVERYTHING) == ["dce", "cse", "layout", "decompose", "repeat"]
    assert schedule.steps[2:4] == [Layout("nchw"), Decompose(("gelu", "softmax"))]
    assert schedule.rules == [Pin("stem/*", "portable"), Deny("softmax", "portable", "line 14 of the pipeline script")]
    assert len(schedule.assertions) == 2


def test_conditions_follow_the_system():
    assert names(EVERYTHING, system="phone", backends="portable")[-1] == "fuse"
    assert names("if objective == energy { cse } else { dce }", objective="energy") == ["cse"]
    assert names("let fast = false\nif $fast or feature(none) { cse } else { dce }") == ["dce"]


def test_a_script_of_rules_alone_gets_the_default_passes():
    assert names("deny conv on portable") == names("include default") == names(DEFAULT.read_text()) != []


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("    ", "\t").replace("\n", " \n").rstrip().encode(),
        lambda text: text.replace(" <= ", "\u00a0<= ").encode(),
    ],
)
def test_files_as_they_are_saved(tmp_path, saved):
    (tmp_path / "a").write_bytes(saved(EVERYTHING))
    loaded = Pipeline.load(tmp_path / "a")
    assert (names(loaded), schedule_of(loaded).rules) == (names(EVERYTHING), schedule_of(EVERYTHING).rules)


def test_files_that_are_no_script(tmp_path):
    for contents, cause in ((b" \n", "is empty"), ("dce".encode("utf-16"), "is not UTF-8")):
        (tmp_path / "a").write_bytes(contents)
        with pytest.raises(intarsia.Error, match=cause):
            Pipeline.load(tmp_path / "a")


def test_includes_are_relative_and_share_variables(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "main").write_text('let order = nchw\ninclude "parts/one"')
    (tmp_path / "parts/one").write_text('include "two"')
    (tmp_path / "parts/two").write_text("layout{to=$order}")
    assert schedule_of(Pipeline.load(tmp_path / "main")).steps == [Layout("nchw")]
    (tmp_path / "parts/two").write_text('\n  include "../main"')
    with pytest.raises(intarsia.Error, match=r"two, line 2, column 11: .*includes itself"):
        Pipeline.load(tmp_path / "main")


def test_includes_cannot_multiply_without_bound(tmp_path):
    for level in range(30):
        (tmp_path / f"s{level}").write_text(f"include s{level + 1}\n" * 2)
    (tmp_path / "s30").write_text("let a = b\n" * 500)
    with pytest.raises(intarsia.Error, match="over the limit of 5000 statements"):
        Pipeline.load(tmp_path / "s0")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("dce\n  simplfy", "line 2, column 3: There is no pass 'simplfy'. Did you mean 'simplify'?"),
        ("if has(portable) {} else { fuze }", "column 28: There is no pass 'fuze'. Did you mean 'fuse'?"),
        ("asert regions < 2", "column 1: 'asert' is no pass and no statement. Did you mean 'assert'?"),
        ("layout{too=nchw}", "column 8: layout has no option 'too'. Did you mean 'to'?"),
        ("layout{to=nchv}", "column 11: The option to of layout cannot be 'nchv'. Did you mean 'nchw'?"),
        ("layout{to=nchw,nhwc}", "column 16: the option to of layout takes one value"),
        ("layout{to=nchw to=nhwc}", "column 16: the option 'to' is given twice"),
        ("let order = a\nlayout{to=$oder}", "line 2, column 11: there is no variable 'oder'. Did you mean 'order'?"),
        ("pin conv to portible", "column 13: There is no backend 'portible'. Did you mean 'portable'?"),
        ("pin conv on portable", "column 10: expected 'to', but found 'on'"),
        ("pin stem/* to portable", "column 9: '/' cannot stand here. Put such a name in straight quotes"),
        ("assert region < 2", "column 8: 'region' is not known here. Did you mean 'regions'?"),
        ("assert regions", "'regions' is not true or false"),
        ("assert cost >= 90%", "'cost' is written as cost(NAME)"),
        ("assert cost(portable) >= 0.9", "column 26: '0.9' is not a share"),
        ("assert latency < 20", "'20' is not a time"),
        ("if system < phone { dce }", "'system' is not a number"),
        ("repeat 0 { dce }", "'0' is no number of rounds"),
        ("repeat { dce", "the script ends inside braces"),
        ("version 2", "this release reads version 1, not 2"),
        ("include missing", "column 9: Cannot read missing"),
        ("repeat {" * 500 + "}" * 500, "nested over 64 deep"),
        ("assert " + "not " * 2000 + "regions > 1", "nested over 64 deep"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes(script, message):
    with pytest.raises(intarsia.Error, match=re.escape(message)):
        schedule_of(script)


def test_mutated_scripts_give_a_schedule_or_a_message():
    rng, outcomes = random.Random(0), set()
    pieces = re.findall(r"\w+|\s+|.", EVERYTHING)
    spare = [*pieces, "\0", "\u2028", "'", "\\", "1e999", "nan", "9" * 5000, "é", "include", "{", "}", "²"]
    for _ in range(250):
        mutant = list(pieces)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutant))
            mutant[at : at + rng.randint(0, 2)] = rng.sample(spare, rng.randint(0, 2))
        try:
            outcomes.add(bool(schedule_of("".join(mutant)).steps))
        except intarsia.Error as error:
            outcomes.add(False)
            assert re.match(r"<pipeline>, line \d+, column \d+: ", str(error))
    assert outcomes == {True, False}


@dataclass(frozen=True)
class DropOne(Pass):
    name = "drop-one"
    kind: str = "neg"

    def run(self, root):
        if op := next((op for op in root.walk() if op.name == f"nn.{self.kind}"), None):
            replace(op, op.x)


def negations(count):
    def build(b, x):
        for _ in range(count):
            x = b.apply(nn.Neg, x)
        return b.apply(nn.Exp, x)

    return module_of(build, x=Tensor((4,), F32))


def negations_left(count, pipeline):
    return str(intarsia.compile(negations(count), pipeline=pipeline, emit="optimize")).count("nn.neg")


def test_repeat_runs_until_nothing_changes():
    assert negations_left(5, Pipeline("repeat { drop-one }", passes=[DropOne])) == 0
    assert negations_left(5, Pipeline("repeat 2 { drop-one{kind=neg} }", passes=[DropOne])) == 3
    with pytest.raises(intarsia.Error, match="line 1, column 1: the IR still changes after 100 rounds"):
        negations_left(101, Pipeline("repeat { drop-one }", passes=[DropOne]))


def test_python_edits_a_pipeline():
    assert negations_left(4, Pipeline.default()) == 0
    assert negations_left(4, Pipeline.default().without("simplify")) == 4
    assert negations_left(4, Pipeline.default().inserting(DropOne(), before="simplify")) == 1
    assert names(Pipeline("repeat { dce, cse }", Layout()).without("layout").inserting("fuse", before="cse")) == [
        "fuse",
        "repeat",
    ]
    with pytest.raises(intarsia.Error, match="Did you mean 'fuse'"):
        Pipeline.default().without("fuze")
    with pytest.raises(intarsia.Error, match="built in Python"):
        intarsia.compile(intarsia.compile(negations(1), pipeline=Pipeline("dce"), emit="optimize"))


def test_a_script_cannot_lower():
    with pytest.raises(intarsia.Error, match="'convert-nn-to-host' belongs to a later phase"):
        negations_left(1, Pipeline("dce, repeat { convert-nn-to-host }"))


def test_the_manuals_scripts_are_valid():
    manual = (Path(__file__).parents[2] / "docs/pipelines.md").read_text()
    scripts = re.findall(r"```pipeline\n(.*?)```", manual, re.DOTALL)
    assert len(scripts) >= 3
    for script in scripts:
        assert schedule_of(script, system="phone", backends="portable").steps


def test_the_manuals_python_runs():
    for page in ("passes", "pipelines"):
        manual, names = (Path(__file__).parents[2] / f"docs/{page}.md").read_text(), {"model": negations(2)}
        for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
            exec(code, names)
        assert "nn.exp" in str(names["ir"])
