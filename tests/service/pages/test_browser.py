"""The pages in headless Chromium. With --basetemp DIR, their screenshots stay in DIR/screenshots."""

import os
import shutil

import pytest

from kernelyard.report import render
from kernelyard.report.wording import figure
from kernelyard.schema import Error
from tests.service.storage.test_steps import SPILLS, spilling
from tests.service.stored import MARKUP, gpu_comparison, job, keep, row
from tests.serving import Server, suite_request, until, waiting_for

pytestmark = [pytest.mark.browser, pytest.mark.slow]

WIDE, NARROW = 1280, 360
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
)


class Tab:
    def __init__(self, driver, server, screenshots):
        self.driver, self.server, self.screenshots = driver, server, screenshots

    def open(self, path, width=WIDE):
        self.resize(width, 900)
        self.driver.get(self.server.url + path)
        if self.texts("[name=token]"):
            self.driver.find_element("name", "token").send_keys(self.server.token, "\n")
            until(lambda: self.texts("header button"), 20)
            self.driver.get_log("browser")  # The form came with a 401.

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())"
        return self.driver.execute_script(script, selector)

    def wait_for(self, selector, words):
        until(lambda: any(words in text for text in self.texts(selector)), 30)

    def click(self, text):
        self.driver.find_element("xpath", f"//*[self::a or self::button][normalize-space()='{text}']").click()

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def is_whole(self, selector):
        """Whether each of these is within the window's width, and hides none of its text."""
        test = "e.getBoundingClientRect().right <= innerWidth && e.scrollWidth <= e.clientWidth + 1"
        return self.value(f"[...document.querySelectorAll({selector!r})].every(e => {test})")

    def look(self, name):
        """Takes a screenshot, and checks what holds for every page."""
        until(lambda: self.value("[...document.images].every(image => image.complete)"), 30)
        assert self.value("[...document.images].every(image => image.naturalWidth)")
        assert self.value("document.documentElement.scrollWidth <= innerWidth")
        fetched = self.value("performance.getEntriesByType('resource').map(entry => entry.name)")
        assert fetched and all(url.startswith(self.server.url) for url in fetched)
        assert self.driver.get_log("browser") == []
        self.resize(self.value("innerWidth"), min(2400, self.value("document.documentElement.scrollHeight")))
        self.driver.save_screenshot(self.screenshots / f"{name}.png")


@pytest.fixture(scope="module")
def driver():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def tab(driver, server, tmp_path_factory):
    screenshots = tmp_path_factory.getbasetemp() / "screenshots"
    screenshots.mkdir(exist_ok=True)
    yield Tab(driver, server, screenshots)
    driver.get("about:blank")
    driver.get_log("browser")


def test_an_empty_service_that_then_stops(tab, tmp_path):
    with Server(tmp_path) as tab.server:
        tab.open("/ui/history")
        tab.wait_for("main", "No timings match")
        tab.click("Kernelyard")
        tab.wait_for("#recent", "No jobs yet")
        assert "idle" in tab.texts(".devices .state")
        tab.look("empty")
        assert tab.value("document.cookie") == ""
    tab.wait_for("#offline:not([hidden])", "does not answer")


def test_a_running_job_is_live_until_it_ends(server, tab, gate, tmp_path):
    code = f"{waiting_for(gate)}\nprint({MARKUP!r}, 'é', flush=True)\n{waiting_for(tmp_path / 'second')}"
    running = server.submit(suite_request(code), "bench")
    tab.open(f"/ui/jobs/{running}")
    tab.wait_for("#log", "holding")
    gate.touch()
    tab.wait_for("#log", f"holding\n{MARKUP} é")
    tab.wait_for("h1", "RUNNING")
    tab.look("running")
    queued = server.submit(suite_request(labels={"branch": "main"}))
    tab.open("/")
    assert tab.texts("#now code") == [running, queued]
    tab.look("queue")
    server.client.cancel(queued)
    tab.click(running)
    tab.wait_for("h1", "RUNNING")
    (tmp_path / "second").touch()
    tab.wait_for("h1", "PASSED")
    tab.wait_for("#log", "passed")
    assert tab.texts("#log") == [server.log(running).strip()]
    tab.look("passed")


def test_a_failed_build(server, tab):
    request = suite_request()
    request["source"]["build"] = "echo 'kernel.cu(7): error: expected a \";\"' >&2; exit 1"
    tab.open(f"/ui/jobs/{server.job(server.submit(request), wait=60).id}")
    assert tab.texts("h1")[0].startswith("FAILED")
    tab.wait_for(".verdict", "Cause (build)")
    tab.wait_for("#log", "kernel.cu(7): error")
    tab.look("failed-build")


def test_2000_rows(server, tab):
    cases = [{"a": a, "n": n} for a in range(5) for n in range(1, 101)]
    rows = [row(2 + case["n"] * k, f"impl{k}", case) for case in cases for k in range(1, 5)]
    keep(server.state_dir, large := job(*rows, suite="large"))
    tab.open(f"/ui/jobs/{large.id}")
    assert tab.texts("tbody td:not(.marks):not(:first-child)") == [
        f"{us:.{2 if us < 100 else 1}f}" for us in (row.timings["cold"].median_us for row in rows)
    ]
    assert tab.value("document.documentElement.scrollHeight") < 5000
    tab.look("large")


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_a_gpu_job_in_its_three_modes(server, tab, width):
    keep(server.state_dir, ended := gpu_comparison("modes"))
    tab.open(f"/ui/jobs/{ended.id}", width)
    assert tab.texts("#modes a") == ["cold", "hot", "call"]
    assert "spills 544 bytes" in tab.texts(".verdict")[0] and "ci" in tab.texts("dd")
    tab.look(f"gpu-{width}")
    for mode, method in (("hot", "in cache"), ("call", "launch included"), ("cold", "cache flushed")):
        tab.click(mode)
        tab.wait_for("h2", f"{mode}: median")
        assert tab.texts("[aria-current]") == [mode] and method in tab.texts("main")[0]
        assert tab.value("document.images[0].src").endswith(f"mode={mode}")
        assert {figure(row.timings[mode].median_us) for row in ended.rows} <= set(
            tab.texts("main > .tables td")
        )
    assert tab.is_whole(".tables .scroll, .tables td")


@pytest.mark.parametrize("width", [WIDE, 768, NARROW])
def test_a_long_case_leaves_its_regression_in_view(server, tab, width):
    case = {"layer": "model.layers.0.self_attn.qkv_proj", "dtype": "bfloat16"} | {
        f"size{n}": 4096 for n in range(8)
    }
    keep(server.state_dir, ended := job(row(4, params=case, ratio=1.2), state="failed", suite="long"))
    tab.open(f"/ui/jobs/{ended.id}", width)
    assert tab.texts(".verdict td.bad.strong") and tab.is_whole(".verdict td")
    tab.look(f"long-{width}")


def test_a_large_job_shows_its_wrong_rows_first(server, tab):
    cases = [{"a": a, "n": n} for a in range(3) for n in range(1, 101)]
    wrong = {"status": "wrong", "detail": "3 of 8 values differ", "timings": {}}
    rows = [
        row(2, params=case, ratio=1.2, **(wrong if case["a"] + case["n"] == 102 else {})) for case in cases
    ]
    keep(server.state_dir, large := job(*rows, suite="large-wrong", state="failed"))
    tab.open(f"/ui/jobs/{large.id}")
    assert (tab.texts("h2")[0], tab.texts(".broken b")) == ("Wrong results (1)", ["ours (a=2, n=100)"])
    assert tab.texts("main > .tables td:not(.marks)")[:2] == ["100", "wrong"]
    tab.look("large-wrong")


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_long_text_is_whole_and_a_filter_keeps_the_readers_place(server, tab, width):
    labels = {"branch": f"people/{width}/" + "a-rather-long-name-" * 6, "commit": "4f2a9c1e" * 5}
    error = f"csrc/norm.cu(7): error: no instance of {'cute::Layout<cute::tuple<int, int>>, ' * 70}matches"
    failed = job(state="failed", suite="benchmarks/attention/" * 3 + "suite.py", labels=labels)
    failed.sender, failed.error = "nightly", Error(kind="build", message=f"{error}\n{'more ' * 2000}")
    keep(server.state_dir, *(job(row(1), labels={"commit": f"c{n}"}) for n in range(25)), failed)
    tab.open("/", width)
    assert tab.texts("#recent .label")[:2] == [f"{name}={value}" for name, value in labels.items()]
    assert (tab.texts("#recent .why")[0], tab.texts("#recent .sender")[0]) == (error, "nightly")
    assert tab.is_whole("#recent td")
    place = "Math.round(document.querySelector('.filters').getBoundingClientRect().top)"
    tab.value(f"scrollBy(0, {place} - 100)")
    tab.driver.find_element("name", "label").send_keys(f"branch={labels['branch']}\n")
    until(lambda: tab.texts("#recent td code") == [failed.id] and tab.value(place) == 100, 20)
    tab.look(f"filtered-{width}")
    tab.click(failed.id)
    tab.wait_for(".verdict pre", error)
    assert set(labels.values()) <= set(tab.texts("dd")) and tab.is_whole("dd, .verdict pre")


def test_a_step_leads_to_its_job(server, tab):
    keep(server.state_dir, *(jobs := spilling("stepping", 40)), job(row(9), suite="stepping"))
    for width in (WIDE, NARROW):
        tab.open("/ui/history?suite=stepping", width)
        tab.wait_for("#steps li", SPILLS)
        tab.look(f"steps-{width}")
    tab.click("main")
    until(lambda: len(tab.texts("table")) == 1, 20)
    tab.driver.find_element("css selector", "#steps a").click()
    tab.wait_for("dd", jobs[20].id)


def test_from_a_filter_to_a_comparison_to_a_history_in_a_narrow_window(server, tab):
    rows = [row(4, params={"n": 8}, ratio=1.2), row(30, params={"n": 64}, ratio=0.8)]
    compared = job(*rows, state="failed", suite="narrow", labels={"commit": "4f2a9c1"})
    keep(server.state_dir, job(row(3), suite="narrow"), compared)
    tab.open("/", NARROW)
    tab.driver.find_element("name", "label").send_keys("commit=4f2a9c1\n")
    until(lambda: tab.texts("#recent td code") == [compared.id], 20)
    tab.look("narrow-overview")
    tab.click(compared.id)
    tab.wait_for("h1", "FAILED")
    assert tab.texts(".marks.good") == ["faster"] and "REGRESSION" in tab.texts(".marks.bad")
    tab.look("narrow-job")
    tab.click("hot")
    tab.wait_for("h2", "hot: median")
    assert "15.00" in tab.texts("td") and "30.00" not in tab.texts("td")
    tab.click("Copy as Markdown")
    tab.driver.set_permissions("clipboard-read", "granted")
    assert tab.value("navigator.clipboard.readText()") == render(compared, "md")
    tab.click("8")
    tab.wait_for("h1", "History: narrow (n=8)")
    assert [text.rpartition(", ")[2] for text in tab.texts("main > h2")] == ["alone", "beside a baseline"]
    assert tab.texts("td:nth-child(3)") == ["1.50", "2.00"]
    tab.look("narrow-history")


def test_users_text_stays_text(server, tab):
    params = {"<b>n</b>": MARKUP}
    rows = [row(2, MARKUP, params, differs=MARKUP), row(2, "bad", params, status="wrong", detail=MARKUP)]
    ended = job(*rows, gpu=MARKUP, state="failed", warnings=[MARKUP], suite=MARKUP, labels={"commit": MARKUP})
    keep(server.state_dir, ended)
    for path, link in (("/", None), (f"/ui/jobs/{ended.id}", "td a")):
        tab.open(path)
        assert not tab.texts("img:not(.chart)") and MARKUP in tab.texts("main")[0]
        tab.look("text")
        if link:
            tab.driver.find_element("css selector", link).click()
    tab.wait_for("h1", f"History: {MARKUP}")
    assert not tab.texts("img:not(.chart)") and ended.id in tab.texts("td")
    tab.look("text-history")
