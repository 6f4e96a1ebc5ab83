"""The report in a browser: on a screen, a phone and paper, in the dark and by keyboard."""

import csv
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import class_folders, needs, results
from playwright.sync_api import expect, sync_playwright

from placesvgg_caffe.cli import main
from placesvgg_caffe.formats.log import read_log

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = needs(CHROMIUM, "Chromium is absent")

LONG = "a very long name that differs from another only at its end, "
ODD = ["<img src=x onerror=alert(1)>", "=SUM(1,2)", 'café "$x$" &amp;', f"{LONG}1", f"{LONG}2"]
ODD += ["東京都の伝統的な木造建築の内部にある畳の部屋と縁側と小さな庭"]
UNMEASURED = "without validation"


def make_run(folder, classes, *depths):
    class_folders(folder / "photos/train", [*classes, UNMEASURED], each=1)
    class_folders(folder / "photos/val", classes, each=1, seed=1)
    flags = ["--preset", "small", "--stretch", "0.0005", "--depth", *depths]
    assert main(["reproduce", *flags, "--data", f"{folder}/photos", "--out", f"{folder}/run"]) == 0
    return folder / "run"


@pytest.fixture(scope="module", params=[11, 365])
def run(request, tmp_path_factory):
    classes = ODD + [f"scene {n}" for n in range(request.param - len(ODD) - 1)]
    return make_run(tmp_path_factory.mktemp("report"), classes, "11", "13")


@pytest.fixture(scope="module")
def browser():
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def visit(browser):
    pages = []

    def opened(run, width=1200, **settings):
        page = browser.new_page(viewport={"width": width, "height": 800}, **settings)
        pages.append(page)
        page.goto((Path(run).absolute() / "report.html").as_uri())
        return page

    yield opened
    for page in pages:
        page.close()


def each(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map(e => {expression})")


def overflow(page):
    return each(page, "html", "e.scrollWidth - e.clientWidth")[0]


def downloaded(page, name):
    with page.expect_download() as download:
        page.locator(f"a[download='{name}.csv']").press("Enter")
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def test_on_a_screen(run, visit):
    page, figures = visit(run), results(run)
    classes = sorted(path.name for path in (run.parent / "photos/train").iterdir())
    assert all(each(page, "img", "e.naturalWidth")) and overflow(page) == 0
    assert set(each(page, "[src], [href]", "(e.src || e.href).slice(0, 5)")) == {"data:"}
    assert "not measured here" in page.inner_text("#paper") and "60.6" in page.inner_text("#paper")
    best = max(figures, key=lambda name: figures[name]["top1"])
    assert page.inner_text(".best td") == best == page.inner_text("[open] > summary").split()[0]
    assert re.search(r"vgg13 starts from the trained VGG-11", page.inner_text("#curves"))
    logged = read_log(run / "snapshots/vgg11/vgg11.log")
    curve = {int(row["iteration"]): row["loss"] for row in downloaded(page, "vgg11_curves")}
    assert {n: float(loss) for n, loss in curve.items() if loss} == logged.loss
    assert len(each(page, "#curves img", "1")) == 2 + 3 + 3
    assert re.match(r"Predicted: .*\nTrue: .*\n.*0\.png", page.inner_text("[open] figcaption"))

    rows = each(page, "[open] .classes tbody tr", "[...e.cells].map(c => c.innerText)")
    assert sorted(row[0] for row in rows) == classes
    assert rows[-1][0] == UNMEASURED and "Not measured" in rows[-1][3]
    sheet = {row["class"].lstrip("'"): row for row in downloaded(page, f"{best}_classes")}
    assert sheet["=SUM(1,2)"]["class"] == "'=SUM(1,2)" and sheet[UNMEASURED]["top1"] == ""
    assert rows[0][3] == sheet[rows[0][0]]["taken_for"].lstrip("'") + "\xa0(1)"

    # Each count lies under its prediction's name, and beside its true class's.
    middle = "(r => Math.round((r.left + r.right) / 2))(e.getBoundingClientRect())"
    columns = dict(each(page, "[open] .matrix [scope=col]", f"[{middle}, e.innerText]"))
    cells = each(page, "[open] .matrix td[style]", f"[e.parentNode.cells[0].innerText, {middle}]")
    stored = np.load(run / "results" / best / "predictions.npz")
    pairs = {(classes[a], classes[b]) for a, b in zip(stored["labels"], stored["predicted"])}
    assert {(true, columns[place]) for true, place in cells} == pairs
    assert len(downloaded(page, f"{best}_confusion")) == len(pairs)


def test_on_a_phone(run, visit):
    page = visit(run, 360, is_mobile=True, has_touch=True)
    each(page, "details", "e.open = true")
    assert overflow(page) == 0 and not each(page, "[title], title:not(head *)", "1")
    assert min(each(page, "body *", "parseFloat(getComputedStyle(e).fontSize)")) >= 13
    assert min(each(page, "#curves img", "e.width / e.naturalWidth")) > 0.75
    box = page.locator(".scroll:has(.matrix)").first
    box.evaluate("e => e.scrollTo(1e6, 1e6)")
    edge, name = box.bounding_box(), box.locator("[scope=row]").last.bounding_box()
    assert name["x"] == pytest.approx(edge["x"], abs=1) and name["width"] < edge["width"] / 2
    assert box.locator("[scope=col]").last.bounding_box()["y"] == pytest.approx(edge["y"], abs=1)


def test_on_paper(run, visit):
    page = visit(run, 720, color_scheme="dark")
    assert not all(each(page, "table", "e.checkVisibility()"))
    page.emulate_media(media="print")
    assert all(each(page, "table:not(.matrix), .mistakes img", "e.checkVisibility()"))
    assert overflow(page) == 0 and brightness(page, "h1")[0] == 255
    assert not any(each(page, ".scroll", "e.scrollHeight - e.clientHeight"))
    # Printers drop backgrounds, but not strokes.
    assert each(page, ".legend path", "getComputedStyle(e).stroke")[0] == "rgb(0, 114, 178)"


def brightness(page, selector):
    """Of an element's background and of what stands out most from it, as they are painted."""
    shot = np.frombuffer(page.locator(selector).first.screenshot(), np.uint8)
    pixels = cv2.imdecode(shot, cv2.IMREAD_GRAYSCALE).astype(int).ravel()
    ground = np.bincount(pixels).argmax()
    return ground, pixels[np.abs(pixels - ground).argmax()]


def test_in_the_dark(run, visit):
    preferred, forced = visit(run, color_scheme="dark"), visit(run, color_scheme="dark")
    session = forced.context.new_cdp_session(forced)
    session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
    parts = ("#paper td", "#curves img", "[open] [scope=row]", "[open] .matrix td[style]")
    for page in (preferred, forced, visit(run, color_scheme="dark", forced_colors="active")):
        assert brightness(page, "h1")[0] < 40
        for selector in parts:
            ground, ink = brightness(page, selector)
            assert abs(ground - ink) > 90, selector


def test_by_keyboard(run, visit):
    page, reached = visit(run, 400), []
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('details:not([open]) > summary')"):
            page.keyboard.press("Enter")
        reached.append(page.evaluate("document.activeElement.ariaLabel"))
    assert reached.count("Confusion matrix") == 2 and all(each(page, "details", "e.open"))
    box = page.get_by_label("Confusion matrix").first
    box.press("ArrowRight")
    expect(box).not_to_have_js_property("scrollLeft", 0)


def test_few_classes_and_missing_photographs(cli, tmp_path, visit):
    run = make_run(tmp_path, ["beach", "city"], "11")
    shutil.rmtree(run / "data")
    cli("report", run)
    page = visit(run)
    assert "top-5" not in page.inner_text("#ours").lower()
    assert "top5" not in page.inner_text("#curves")
    assert "The photographs are missing" in page.inner_text("[open]")
