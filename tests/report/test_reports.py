"""The report that `plan`, `compare` and `bound` write with --out."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import perfmodel
from perfmodel.options.scenario import build_scenario
from perfmodel.planning.chart_data import timeline_of
from perfmodel.planning.charts import plan_charts
from perfmodel.planning.sweep import Sweep
from perfmodel.report.pages import figures
from perfmodel.report.rebuild import rebuilding_words
from perfmodel.report.theme import panel
from perfmodel.study.case import open_case
from tests.cli.running import answer, refusal, run, write_trace

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x$ $\\nope$", "_a|b*", "聊天", "long" * 40]
BUSY = {"request_rate": 40, "input_len": 4000, "output_len": 20, "duration": "5s", "slo": "1s,100ms"}
COMMANDS = {
    "search": "plan --request-rate 40 --input-len 4000 --output-len 20 --duration 5s --slo 1s,100ms "
    "--policy fcfs --policy sjf --chunk 512,2048 --price 4 --spares 1 --samples 1",
    "hostile": "compare --trace classes.csv --policy fcfs --replicas 1 --slo 300ms, --no-bound",
    "hopeless": "plan --trace chatbot --duration 5s --slo 1ms, --policy fcfs --no-bound",
    "at-once": "plan --trace 'it is $HOME.csv' --slo 60s, --policy fcfs --samples 0",
    "closed": "compare --clients 4 --input-len 500 --output-len 20 --policy fcfs",
    "proven": "compare --request-rate 40 --input-len 4000 --output-len 20 --duration 5s --policy fcfs",
    "bound": "bound --request-rate 40 --input-len 4000 --output-len 20 --duration 5s --slo 1s, --replicas 2",
}


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.figures, self.texts, self._open = set(), [], {}, []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "figure":
            self.figures.append(dict(attrs)["id"])
        if tag in ("h1", "pre", "th", "dl", "body"):
            self._open.append(tag)
            self.texts.setdefault(tag, []).append("")

    def handle_endtag(self, tag):
        if tag in self._open:
            self._open.remove(tag)

    def handle_data(self, data):
        for tag in self._open:
            self.texts[tag][-1] += data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(path := tmp_path_factory.mktemp("reports")):
        names = [*HOSTILE, *(f"other {at}" for at in range(70))]
        rows = [
            (at * 3, 20_000 if name in HOSTILE else 200, 5, name)
            for at, name in enumerate([*names, *HOSTILE])
        ]
        write_trace(rows, ["class"], "classes.csv")
        write_trace([(0, 100, 5)] * 8, name="it is $HOME.csv")
        for name, command in COMMANDS.items():
            run(f"{command} --out {name}")
    return path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_plan_opens_with_the_answer_of_its_json(folder):
    stored = json.loads((folder / "search/report.json").read_text())
    assert stored == {"format_version": 1} | answer(COMMANDS["search"])
    page, best = Parsed(folder / "search/report.html"), stored["decision"]
    assert page.texts["h1"] == [f"You need {best['total_gpus']} gb200 GPUs."]
    tiles, (low, high) = page.texts["dl"][0], best["gpus_range"]
    assert (
        f"Monthly cost{best['total_gpus'] * 4 * 730:,}" in tiles and f"How sure{low} to {high} GPUs" in tiles
    )
    first_screen = page.texts["body"][0].partition("What to run")[0]
    assert not re.search(r"SLO|TTFT|TPOT|TP\d|KV|replica|fcfs|chunk|prefix", first_screen)
    command = shlex.split(page.texts["pre"][0])
    assert command == ["vllm", "serve", "CHECKPOINT", *best["serve_args"]]
    assert f"fewer than {best['floor_gpus']} GPUs" in page.texts["body"][0]
    assert command[command.index("--max-num-batched-tokens") + 1] == str(best["deployment"]["chunk"])
    assert f"On {best['replicas']} replicas" in page.texts["body"][0].rpartition("Misses")[2]
    assert "The Pareto front of cost" in page.texts["body"][0]
    always = ["worst-class", "all-requests", "pareto", "goodput", "fairness", "ttft-1"]
    assert page.figures == [*always, "load"] and "no request misses its SLO" in page.texts["body"][0]


def test_a_plan_with_misses_draws_their_causes_and_times(folder):
    assert Parsed(folder / "hostile/report.html").figures[-4:] == ["causes", "lengths", "load", "misses"]


@pytest.mark.parametrize("name", ["search", "at-once", "bound", "proven"])
def test_every_claim_about_all_schedulers_has_its_condition(folder, name):
    with chdir(folder):
        printed = " ".join(run(COMMANDS[name]).stdout.split())
    for text in ((folder / name / "report.md").read_text(), printed):
        sentences = re.split(r"\.\s", text)
        claims = [each for each in sentences if re.search(r"([Nn]o|any|best) schedule|at most \S+ of", each)]
        assert claims and all("our step times" in each for each in claims), claims


@pytest.mark.parametrize("name", COMMANDS)
def test_markdown_has_the_same_figures_as_files(folder, name):
    linked = re.findall(r"^!\[.+\]\(figures/(.+)\.svg\)$", (folder / name / "report.md").read_text(), re.M)
    assert linked == Parsed(folder / name / "report.html").figures
    assert sorted(linked) == sorted(path.stem for path in (folder / name / "figures").iterdir())


@pytest.mark.parametrize("name", ["at-once", "closed", "bound"])
def test_the_printed_command_rebuilds_the_same_bytes(folder, name, tmp_path):
    line = Parsed(folder / name / "report.html").texts["pre"][-1]
    assert line in (folder / name / "report.md").read_text()
    shell = ["sh", "-c", f"perfmodel() {{ printf '%s\\0' \"$@\"; }}; {line}"]
    words = subprocess.run(shell, capture_output=True, text=True, check=True).stdout.split("\0")[:-1]
    shutil.copy(folder / "it is $HOME.csv", tmp_path)
    with chdir(tmp_path):
        run(shlex.join([*words, "--json"]))
    assert contents(tmp_path / name) == contents(folder / name)


def test_a_scenario_file_is_spelled_out(tmp_path):
    (file := tmp_path / "a.toml").write_text("tp = [2, 4]\nprefix_caching = false\nexact = true\nseed = 3\n")
    words = rebuilding_words("plan", build_scenario({"scenario": file}, searches=True), Path("a b"))
    assert " ".join(words) == "perfmodel plan --tp 2 --tp 4 --no-prefix-caching --seed 3 --exact --out 'a b'"


def test_names_stay_text(folder):
    page = Parsed(folder / "hostile/report.html")
    assert "script" not in page.tags and "lengths" in page.figures
    assert set(HOSTILE) <= set(page.texts["th"])
    markdown = (folder / "hostile/report.md").read_text()
    assert "<script" not in markdown and "| \\$x\\$ \\$\\\\nope\\$ |" in markdown
    drawn = {
        text
        for path in folder.glob("hostile/figures/ttft-*")
        for text in ElementTree.parse(path).getroot().itertext()
    }
    assert set(HOSTILE[:3]) <= drawn


@pytest.mark.parametrize(
    ("name", "said", "absent"),
    [
        ("hopeless", "More replicas cannot help", "vllm serve"),
        ("at-once", "On 1 replica, no request misses", "one fewer than"),
        ("at-once", "All requests arrive at once", "arriving faster or slower"),
        ("closed", "The clients set the pace", "Proven"),
        ("hostile", "the 6 of 76 classes that do worst", "Proven"),
        ("bound", "Bound by replica time", "Goodput"),
    ],
)
def test_odd_cases_say_what_applies(folder, name, said, absent):
    text = Parsed(folder / name / "report.html").texts["body"][0]
    assert said in text and absent not in text
    assert not re.search(r"\b(nan|inf|None)\b", text)


@pytest.mark.parametrize("command", ["plan", "compare", "bound"])
@pytest.mark.parametrize("name", ["report.html", "report.md", "report.json", "figures/load.svg"])
def test_a_users_file_is_refused_before_any_work(tmp_path, command, name):
    (tmp_path / "figures").mkdir()
    (tmp_path / name).write_text("mine")
    assert "would be replaced" in refusal(f"{command} --trace absent.csv --out {tmp_path}")
    assert contents(tmp_path) == {name: b"mine"}


def test_a_second_report_removes_only_its_own_old_figures(folder, tmp_path):
    shutil.copytree(folder / "hostile", out := tmp_path / "out")
    (out / "figures/mine.svg").write_text("mine")
    run(f"{COMMANDS['closed']} --out {out}")
    left = {path.stem for path in (out / "figures").iterdir()}
    assert left == {"mine", *Parsed(folder / "closed/report.html").figures}


def test_the_drawn_numbers_agree_with_other_commands():
    options = BUSY | {"policy": ["fcfs", "sjf"]}
    plan = perfmodel.plan(**options, samples=0)
    charts = plan_charts(plan, Sweep(1))
    for scores in charts.by_replicas.values():
        assert all(score.worst <= score.overall <= charts.ceiling[count] for count, score in scores.items())
    assert charts.ceiling[plan.floor_replicas - 1] < plan.target
    heaviest = charts.loads[-1]
    compared = perfmodel.compare(**options, replicas=heaviest.replicas, load=heaviest.speed)
    assert heaviest.scores["sjf"].goodput == pytest.approx(compared.policies["sjf"].goodput_rps)
    assert heaviest.ceiling == pytest.approx(compared.bound_share)


def test_misses_near_the_target_are_drawn_far_apart():
    charts = plan_charts(perfmodel.plan(**BUSY, policy="fcfs", samples=0, bound=False), Sweep(1))
    (ax,) = panel(figures.worst_class, charts, 0.99).axes
    on_axes = ax.transData + ax.transAxes.inverted()
    none, few, too_many, every = (on_axes.transform((1, 1 - met))[1] for met in (1, 0.998, 0.989, 0))
    assert 0 < none < few < too_many - 0.15 < every < 1


def test_the_load_over_time_averages_to_the_offered_load():
    case = open_case(build_scenario({"trace": "chatbot", "duration": "20s"}))
    work = timeline_of(case).work
    assert sum(work) / len(work) == pytest.approx(case.offered_load * case.replicas)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    quiet = ("background-networking", "component-update", "sync", "quic", "gpu")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with api.sync_playwright() as playwright:
        flags = [f"--disable-{each}" for each in quiet]
        yield playwright.chromium.launch(executable_path=chromium, args=flags, chromium_sandbox=not is_root)


@pytest.mark.parametrize("name", COMMANDS)
def test_in_a_browser(browser, folder, name, tmp_path):
    alone = Path(shutil.copy(folder / name / "report.html", tmp_path))
    page, requests, problems = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(str(problem)))
    page.goto(alone.as_uri())
    images = page.evaluate("[...document.images].map(each => [each.naturalWidth, each.alt])")
    assert len(images) == len(list((folder / name / "figures").iterdir())) > 0
    assert all(width > 300 and alt for width, alt in images)
    for width, height in ((1280, 800), (360, 740)):
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        headlines = page.locator(".facts" if name != "hopeless" else "h1 + p").bounding_box()
        assert headlines["y"] + headlines["height"] <= height
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert not problems
    page.close()
