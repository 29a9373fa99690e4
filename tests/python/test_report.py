"""`ingot bench --report`, in a browser."""

import json
import shutil
import subprocess

import onnx
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import ingot

MARKUP = "</script><img src=x onerror=alert(1)><!--{style}"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def report_of(browser, tmp_path):
    """Opens a model's report. It must cause no error and ask for nothing else."""
    page = browser.new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda request: request.url.endswith("/report.html") or faults.append(request.url))

    def open_report(model, *options):
        command = ["ingot", "bench", model, "--runs=3", "--report", tmp_path / "report.html", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = torch.nn.Linear(32, 96), torch.nn.GELU(), torch.nn.Linear(96, 32)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


def exported(module, folder):
    program = ingot.export(module.eval(), (torch.randn(5, 32),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    program.save(folder / "model.pt2")
    return folder / "model.pt2"


def saved_onnx(nodes, path):
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, 8])]
        for name in ("v0", nodes[-1].output[0])
    ]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *ends)), path)
    return path


def test_a_reader_finds_what_fused_and_what_it_holds(report_of, tmp_path):
    page = report_of(exported(torch.nn.Sequential(Block(), Block()), tmp_path), "--dim", "input.0=1000")
    expect(page.locator("#nodes .name")).to_have_text(["0 ›", "1 ›"])
    expect(page.locator("#nodes path")).to_have_count(1)
    page.locator("#nodes button", has_text="1 ›").click()
    page.locator("#nodes button", has_text="up").click()
    details = page.locator("#details")
    expect(details.locator(".chip")).to_have_text(["linear", "gelu of 1.act"])
    expect(details).to_contain_text(f"{(32 + 96) * 4} kB of workspace")
    details.get_by_role("button", name="3. ").click()
    expect(page.locator("#nodes .selected .name")).to_have_text("down")

    names = page.locator("tbody button")
    assert sorted(names.all_inner_texts()) == ["*.down", "*.up"]
    page.get_by_role("button", name="line", exact=True).click()
    expect(names).to_contain_text(["self.down(self.act(self.up(x)))"])
    expect(page.locator("#roofline circle")).to_have_count(2)
    page.locator("#workspace .pointer").click(position={"x": 2, "y": 20})
    expect(details.locator("strong")).to_contain_text("0. ")


def test_a_models_names_stay_text(report_of, tmp_path):
    nodes = [
        onnx.helper.make_node("Softmax", ["v0"], ["v1"], name="/<b>bold<b>/" + MARKUP.replace("/", "|")),
        onnx.helper.make_node("MatMul", ["v1", "v1"], ["v2"], name=MARKUP),
    ]
    page = report_of(saved_onnx(nodes, tmp_path / "<i>&amp;.onnx"))
    expect(page.locator("h1")).to_have_text("<i>&amp;.onnx")
    expect(page.locator("#nodes")).to_contain_text("<b>bold<b>")
    page.get_by_role("button", name="line", exact=True).click()
    page.locator("tbody button", has_text=MARKUP).click()
    expect(page.locator("#details")).to_contain_text(MARKUP)
    expect(page.locator("img, b, i")).to_have_count(0)


def test_five_thousand_steps_come_a_page_at_a_time(report_of, tmp_path):
    nodes = [onnx.helper.make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"], name=f"n{i}") for i in range(5000)]
    page = report_of(saved_onnx(nodes, tmp_path / "long.onnx"))
    expect(page.locator("#pages")).to_contain_text("1 to 200 of 5,000")
    page.get_by_role("button", name="step", exact=True).click()
    assert page.locator("*").count() < 5000
    page.locator("#filter").fill("'n4321'")
    page.locator("tbody button").click()
    expect(page.locator("#pages")).to_contain_text("4,201 to 4,400")
    expect(page.locator("#nodes .selected")).to_be_in_viewport()


def test_a_model_without_steps_has_a_report(report_of, tmp_path):
    module = torch.nn.Identity()
    ingot.compile(torch.export.export(module, (torch.empty(0),)), tmp_path / "empty.so")
    expect(report_of(tmp_path / "empty.so").locator("h1")).to_have_text("empty.so")


def test_the_totals_add_up_the_steps(tmp_path):
    model = exported(torch.nn.Sequential(Block(), Block(), Block()), tmp_path)
    profile = json.loads(subprocess.check_output(["ingot", "bench", model, "--runs=3", "--profile", "--json"]))
    for totals, key in (("kernels", "name"), ("lines", "source")):
        assert 0 < len(profile[totals]) < len(profile["steps"])
        for total in profile[totals]:
            own = [step for step in profile["steps"] if step[key] == total[key]]
            assert total["us_per_call"] == pytest.approx(sum(step["us_per_call"] for step in own), abs=0.01)
            assert total["runs_per_call"] == sum(step["runs_per_call"] for step in own)
