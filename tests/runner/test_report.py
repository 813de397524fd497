import base64
import html.parser
import json

import numpy as np
import pytest
import tensorflow as tf

from asrkit import registry
from asrkit._store.logdir import Logdir
from asrkit._store.scores import write_values
from asrkit.runner.monitor._charts import chart
from asrkit.runner.monitor._report import write_report
from support.corpora import NO_BLOCKS, some_utterances, write_subset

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
    assert [text for tag, text in page.texts if tag == "del" and text.strip()][
        -4:
    ] == HOSTILE.split()
    assert ("td", "3-1-<i>") in page.texts
    assert ("pre", (tmp_path / "run/control/params.txt").read_text()) in page.texts
    before, after = (
        tf.io.decode_png(base64.b64decode(image["src"].removeprefix("data:image/png;base64,")))
        for image in page.all("img")
    )
    assert before.shape[0] == 80
    assert np.unique(after[before != after]).tolist() == [128]  # A mask holds the mean.


def test_the_worst_come_first_with_each_error_marked_and_a_long_run_stays_small(tmp_path):
    logdir = Logdir(tmp_path)
    logdir.train.mkdir()
    write_values(logdir.dev_decoder.file(7), {"wer": 0.5})
    logdir.dev_decoder.references_file.write_text("right a b\none a b c\nthree a b c d e\n")
    logdir.dev_decoder.hypotheses_file(7).write_text("right a b\none a c\nthree x b d e y\n")
    lines = (json.dumps({"step": step, "loss": 1 / step}) for step in range(1, 50_000))
    logdir.metrics_file.write_text("\n".join(lines) + '\n{"step": 5')

    write_report(registry.get_params("demo.Conformer"), logdir, newest=7)

    text = logdir.report_file.read_text()
    rows = [line[8:] for line in text.splitlines() if line.startswith("<tr><td>")]
    assert rows == [
        'three<td>3<td dir="auto"><del>a</del> <ins>x</ins> b <del>c</del> d e <ins>y</ins>',
        'one<td>1<td dir="auto">a <del>b</del> c',
    ]
    assert len(text) < 30_000


@pytest.mark.parametrize("values", [[0], [3, 3], [1e-9, 1e9], [-2, 0.5], [np.nan, 1, np.inf]])
def test_a_curve_stays_inside_its_chart(values):
    (line,) = Page(chart("", {"": dict(enumerate(values, 1))}, log=True)).all("polyline")
    points = np.array([point.split(",") for point in line["points"].split()], float)
    assert len(points) == np.isfinite(values).sum()
    assert ((points > 0) & (points < [460, 230])).all()
