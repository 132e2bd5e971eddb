"""Results as tables, as HTML and as text."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import perfmodel
from perfmodel.notebook import rows, views
from perfmodel.study.results import CaseResult, Result

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
ROOT = Path(__file__).parents[2]
TRAFFIC = {"request_rate": 30, "input_len": 2000, "output_len": 50, "duration": "5s", "slo": "500ms,40ms"}
MARKUP = '<img src=x onerror="alert(1)">*a*\x1b[31m'


def shown(result):
    page = BeautifulSoup(result._repr_html_(), "html.parser")
    (root,) = page.find_all(recursive=False)
    assert not page.select("script, link, html, body, nav, h1, h2, [id]")
    selectors = re.findall(r"([^{}]+)\{", root.style.extract().string)
    assert all(each.strip().startswith(".perfmodel-result") for some in selectors for each in some.split(","))
    assert isinstance(result, dict) or re.fullmatch(rf"<{type(result).__name__}: .{{10,400}}>", repr(result))
    return root


def test_a_comparison_has_a_row_for_each_policy():
    result = perfmodel.compare(**TRAFFIC, policy=["fcfs", "sjf"], replicas=1, no_bound=True)
    frame = result.to_frame().set_index("policy")
    assert frame.ttft_s_p99.to_dict() == {name: each.ttft_s["p99"] for name, each in result.policies.items()}
    assert frame[["gpus", "tp", "model"]].drop_duplicates().values.tolist() == [[4, 4, "llama-3.1-70b"]]
    root = shown(result)
    assert {"fcfs", "sjf"} <= {cell.text for cell in root.select("tbody th")}
    assert [item.text for item in root.select("details li")] == result.assumptions


def test_a_split_has_columns_for_each_pool():
    pools = {"prefill": {"replicas": 2}, "decode": {"replicas": 1, "tp": 2}}
    row = perfmodel.compare(**TRAFFIC, **pools, policy="fcfs", no_bound=True).to_frame().iloc[0]
    assert (row.gpus, row.pools_prefill_gpus, row.pools_decode_tp) == (10, 8, 2)
    assert 0 < row.pools_decode_utilization <= 1


def test_a_plan_opens_with_its_decision():
    plan = perfmodel.plan(**TRAFFIC, policy="fcfs", samples=0, no_bound=True)
    first = plan.to_frame().iloc[0]
    assert (first.kind, first.gpus, first.options) == ("decision", plan.decision.gpus, plan.decision.options)
    assert f"{first.gpus} " in shown(plan).select_one(".answer").text
    hopeless = perfmodel.plan(**TRAFFIC | {"slo": "1ms,"}, policy="fcfs", no_bound=True)
    assert hopeless.to_frame()[["kind", "gpus"]].values.tolist() == [["policy", None]]
    shown(hopeless)


def test_the_other_results():
    ceiling, fitted = perfmodel.upper_bound(**TRAFFIC, replicas=1), perfmodel.fit()
    prediction = perfmodel.predict(3000, slo="2s,")
    assert ceiling.to_frame().share.item() == ceiling.share
    assert prediction.to_frame().budget_s.item() == prediction.budget_s
    assert fitted.to_frame().set_index("name").mape["actual"] == fitted.regimes["actual"]["mape"]
    for result in (ceiling, fitted, prediction):
        shown(result)


def test_every_result_has_its_views():
    for module in ("papers.claims", "planning.capacity", "planning.results", "study.comparison"):
        importlib.import_module(f"perfmodel.{module}")
    for module in ("study.fitting", "study.prediction", "validation.calibrating", "validation.validating"):
        importlib.import_module(f"perfmodel.{module}")
    kinds = {each.__name__ for base in (Result, CaseResult) for each in base.__subclasses__()}
    assert kinds - {"CaseResult"} | {"TraceFacts"} == views._PAGES.keys() == rows._TABLES.keys()


def test_a_users_text_stays_text():
    log = pd.DataFrame({"arrival_s": [0, 1], "input_tokens": 9, "output_tokens": 9, "class": [MARKUP, "b"]})
    root = shown(perfmodel.show_trace(trace=log))
    assert not root.select("img, em")
    assert MARKUP.replace("\x1b", "\\x1b") in root.text


def test_a_command_on_a_synthetic_trace_loads_no_pandas():
    call = "perfmodel.show_trace(input_len=9, output_len=9, request_rate=1)._repr_html_()"
    script = f"import sys, perfmodel; {call}; print('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_the_example_notebook_runs_and_stores_no_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    cells = json.loads((ROOT / "examples" / "sizing.ipynb").read_text())["cells"]
    names = {}
    for cell in (each for each in cells if each["cell_type"] == "code"):
        assert (cell["outputs"], cell["execution_count"]) == ([], None)
        exec("".join(cell["source"][:-1]), names)
        assert "<" in eval(cell["source"][-1], names)._repr_html_()
    attainment = names["attainment"]
    assert attainment.loc[1, 1] < 0.5 < 0.99 < attainment.loc[0.5, 2]
    assert names["check"].gpus == names["plan"].decision.gpus
