import base64
import html.parser
import io
import json
import re

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import registry
from asrkit._store.logdir import Logdir
from asrkit._store.scores import write_values
from asrkit.runner.monitor._charts import chart
from asrkit.runner.monitor._report import write_report
from asrkit.runner.score._controller import control
from support.corpora import NO_BLOCKS, noise, some_utterances, write_subset
from support.scored_runs import ScoredRun, spoiled

HOSTILE = '<script>alert(1)</script> <img/src=x> &amp; "'


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.tags[-1][0], data))

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_a_run_leaves_a_page_that_needs_nothing_else_and_keeps_text_as_text(trainer, tmp_path):
    write_subset(tmp_path / "data/train-a", some_utterances([1, 2]))
    write_subset(tmp_path / "data/dev-<b>", {"3-1-<i>": (1, HOSTILE)})
    overrides = f"{NO_BLOCKS};train.max_steps:10;train.save_interval_steps:5"
    flags = [f"--data_dir={tmp_path / 'data'}", f"--logdir={tmp_path / 'run'}"]
    trainer("--model=librispeech.ConformerCtc", f"--model_params_override={overrides}", *flags)

    page = Page((tmp_path / "run/report.html").read_text())

    assert not {"script", "link", "a", "b", "i"} & {tag for tag, _ in page.tags}
    assert [len(line["points"].split()) for line in page.all("polyline")] == [2] * 5
    assert [x for tag, x in page.texts if tag == "del" and x.strip()][-4:] == HOSTILE.split()
    assert ("text", "Training step") in page.texts
    assert {("bdi", "3-1-<i>"), ("bdi", "LibriSpeech (train-a)")} < {*page.texts}
    assert any(text.endswith(" parameters") for _, text in page.texts)
    assert ("pre", (tmp_path / "run/control/params.txt").read_text()) in page.texts
    (source,) = [each["src"].removeprefix("data:audio/mpeg;base64,") for each in page.all("audio")]
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(source)))
    assert (len(samples) / rate, samples.std()) == pytest.approx((1, 0.08), rel=0.3)
    before, after = (
        tf.io.decode_png(base64.b64decode(image["src"].removeprefix("data:image/png;base64,")))
        for image in page.all("img")
    )
    assert before.shape[0] == 80
    assert np.unique(after[before != after]).tolist() == [128]  # A mask holds the mean.


def report_of(run, newest=10):
    control(run.p, run.logdir)
    write_report(run.p, run.logdir, newest)
    return run.logdir.report_file.read_text()


def rows_under(heading, text):
    """Returns the first table after a heading, as the text of each row's cells."""
    rows = text.partition(heading)[2].partition("</table>")[0].split("<tr>")[2:]
    return [[re.sub("<.*?>", "", f"<td{x}").strip() for x in row.split("<td")[1:]] for row in rows]


def test_an_old_run_has_its_worst_first_with_each_error_marked_and_stays_small(tmp_path):
    logdir = Logdir(tmp_path)
    logdir.train.mkdir()
    write_values(logdir.dev_decoder.file(7), {"wer": 0.5})
    logdir.dev_decoder.references_file.write_text("right a b\none a b c\nthree a b c d e\n")
    logdir.dev_decoder.hypotheses_file(7).write_text("right a b\none a c\nthree x b d e y\n")
    lines = (json.dumps({"step": step, "loss": 1 / step}) for step in range(1, 50_000))
    logdir.metrics_file.write_text("\n".join(lines) + '\n{"step": 5')

    write_report(registry.get_params("demo.Conformer"), logdir, newest=7)

    text = logdir.report_file.read_text()
    assert re.findall('<dd dir="ltr">(.*?)(?:<dt>|</dl>)', text) == [
        *("<del>a</del> b <del>c</del> d e", "<ins>x</ins> b d e <ins>y</ins>"),
        *("a <del>b</del> c", "a c"),
    ]
    assert len(text) < 30_000


def test_the_errors_are_split_up_before_and_after_and_what_got_worse_is_shown(tmp_path):
    columns = {HOSTILE: ["<b>", ""] * 30, "snr": [str(row) for row in range(60)]}
    about = {"speakers": ["ann"] * 20 + ["bo"] * 40, "columns": columns, "corpus": HOSTILE}
    run = ScoredRun(tmp_path)
    for dataset in ("dev", "test"):
        run.add(0, spoiled(range(20, 60), 2), dataset, **about)
        run.add(10, spoiled([3, 4, 59]), dataset, **about)

    text = report_of(run)

    assert "took the WER on Test from 26.67% to 1.00%. The gain is beyond chance." in text
    assert rows_under(">speaker<", text) == [
        ["ann", "20", "0.0%", "2.0%"],
        ["bo", "40", "40.0%", "0.5%"],
    ]
    assert rows_under(">snr<", text)[0] == ["0 to 14", "15", "0.0%", "2.7%"]
    assert rows_under("Commonest", text)[0] == ["w3a → x", "0", "1"]
    worse = text.partition("What got worse")[2].partition("<h2>")[0]
    assert re.findall(r"<bdi>(u\d+)", worse) == ["u3", "u4"]
    assert not {"script", "img", "b"} & {tag for tag, _ in Page(text).tags}


def test_a_veto_is_the_first_thing_on_the_page(tmp_path):
    run = ScoredRun(tmp_path, "task.metric:cer;train.guard_corpus:a;train.max_steps:10")
    run.add(0, spoiled(range(60)), measure="cer").add(10, spoiled([]), measure="cer")
    run.add(0, spoiled(range(3)), "guard").add(10, spoiled(range(30)), "guard")
    top = report_of(run).partition("<h2>")[0]
    assert "found nothing better" in top
    assert "The guard vetoed step 10 (10.00%)" in top
    assert re.search(r'Guard WER.*?class="figure">1.00%<', top)


def test_persian_runs_right_to_left_and_chinese_is_marked_by_character(tmp_path):
    references, hypotheses = ["سلام دنیا", "你好世界"], ["ok دنیا", "你好时界"]
    text = report_of(ScoredRun(tmp_path).add(10, hypotheses, references=references))
    assert '<dd dir="rtl"><ins>ok</ins> دنیا' in text
    assert '<dd dir="ltr">你好<ins>时</ins>界' in text


def test_a_classifier_has_its_matrix_and_figures_for_each_label(tmp_path):
    true, said = ["a/b", "a/b", "a/b", "no way"], ["a/b", "a/b", "no way", "no way"]
    run = ScoredRun(tmp_path, recipe="fsdd.Classifier")
    run.add(10, said, references=true, measure="accuracy", higher_is_better=True)
    write_values(run.logdir.dev_decoder.file(10), {"accuracy": 0.75})
    text = report_of(run)
    assert rows_under("Confusion matrix", text) == [["a/b", "2", "1"], ["no way", "", "1"]]
    assert rows_under("By label", text) == [
        ["no way", "1", "50.0%", "100.0%", "66.7%"],
        ["a/b", "3", "100.0%", "66.7%", "80.0%"],
    ]


@pytest.mark.parametrize(("is_wanted", "name"), [(True, "a.wav"), (False, "a.wav"), (True, "gone")])
def test_audio_is_left_out_if_it_is_private_or_has_gone(tmp_path, is_wanted, name):
    soundfile.write(tmp_path / "a.wav", noise(1, rate=44100), 44100)
    clips = [[str(tmp_path / name), 0, -1, -1, 44100, -1, 44100, 0, -1]]
    run = ScoredRun(tmp_path / "run", f"train.report_audio:{is_wanted}")
    run.logdir.example_file("before").write_bytes(b"a spectrogram")
    text = report_of(run.add(10, ["a"], references=["b"], clips=clips))
    assert ("<audio" in text, "<img" in text) == (is_wanted and name == "a.wav", is_wanted)
    assert ("not at hand" in text) == (name == "gone")


@pytest.mark.parametrize("values", [[0], [3, 3], [1e-9, 1e9], [-2, 0.5], [np.nan, 1, np.inf]])
def test_a_curve_stays_inside_its_chart(values):
    (line,) = Page(chart("", "", {"": dict(enumerate(values, 1))}, log=True)).all("polyline")
    points = np.array([point.split(",") for point in line["points"].split()], float)
    assert len(points) == np.isfinite(values).sum()
    assert ((points > 0) & (points < [420, 240])).all()
