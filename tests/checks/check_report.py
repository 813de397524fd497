"""report.html in headless Chromium, which must be on the PATH, or be named by $CHROMIUM."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import asrkit
from asrkit.runner.monitor._report import write_report
from support.own_recipes import Tiny
from support.scored_runs import ScoredRun
from support.tones import SETTINGS, write_tones

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --autoplay-policy=no-user-gesture-required"
)
# Plays each clip for a moment, and decodes it. Gives its seconds, its peak and the time played.
PLAY = """async () => {
  const found = [];
  for (const player of document.querySelectorAll("audio")) {
    await player.play();
    while (!player.currentTime) await new Promise(done => player.ontimeupdate = done);
    player.pause();
    const bytes = Uint8Array.from(atob(player.src.split(",")[1]), c => c.charCodeAt(0));
    const clip = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer);
    found.push([clip.duration, Math.max(...clip.getChannelData(0)), player.currentTime]);
  }
  return found;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which(os.environ.get("CHROMIUM", "chromium"))):
        pytest.fail("there is no chromium on the PATH. Install it, or set $CHROMIUM.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=FLAGS.split())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    top = tmp_path_factory.mktemp("tones")
    for seed, split in enumerate(("train", "dev", "test")):
        relabel = (lambda text: text.replace("mi fa", "mi")) if seed else str  # So errors remain.
        write_tones(top / "data", split, 30, seed, relabel)
    asrkit.train(Tiny, data_dir=top / "data", logdir=top / "run", overrides=SETTINGS)
    return top / "run/report.html"


def opened(browser, file, width):
    """Opens a page with all of its parts unfolded. It must fit, and fetch and log nothing."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(file.as_uri())
    assert not page.locator("pre").is_visible()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.locator("pre").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [each for each in events if not each.startswith("data:")] == [file.as_uri()]
    return page


@pytest.mark.parametrize("width", [320, 1200])
def test_the_page_fits_and_every_example_plays(browser, trained, width):
    page = opened(browser, trained, width)
    clips = page.evaluate(PLAY)
    assert len(clips) == page.locator(".example").count() > 3
    for seconds, peak, played in clips:
        assert 0.15 < seconds < 0.6
        assert peak == pytest.approx(0.3, abs=0.1)
        assert played > 0


def test_persian_starts_at_the_right_and_long_labels_fit_a_phone(browser, tmp_path):
    run = ScoredRun(tmp_path / "a").add(10, ["ok دنیا"], references=["سلام دنیا"])
    write_report(run.p, run.logdir, 10)
    page = opened(browser, run.logdir.report_file, 320)
    assert page.locator("dd ins").bounding_box()["x"] > 270

    labels = [f"<img src=x onerror=console.log({n})>{'long' * 40}" for n in range(40)]
    run = ScoredRun(tmp_path / "b", recipe="fsdd.Classifier")
    run.add(10, labels[1:] + labels[:1], references=labels, measure="accuracy")
    run.logdir.dev_decoder.file(10).write_text("accuracy: 0\n")
    write_report(run.p, run.logdir, 10)
    assert opened(browser, run.logdir.report_file, 320).locator(".matrix tr").count() == 31
