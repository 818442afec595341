"""What a reviewer finds in MLflow's real UI."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import free_port, glyphline, is_up, read_json, refused, warmed
from warm import pid_behind


@contextlib.contextmanager
def ui():
    """The address that `glyphline ui` prints.

    It must keep its own process, as it has to on Windows, and take the server along when stopped.
    """
    script = "import os; del os.execve, os.execv; import glyphline.__main__"
    line = ["warm-python", "-c", script, "ui", "--port", str(port := free_port())]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(line, env=warmed(), **options) as process:
        address = process.stdout.readline().split()[1]
        try:
            while not is_up(url := f"http://127.0.0.1:{port}"):
                assert process.poll() is None
            yield address
            process.send_signal(signal.SIGTERM)
            process.wait()
            assert not is_up(url)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid_behind(process), signal.SIGKILL)


@pytest.mark.slow
def test_a_reviewer_gets_from_the_run_to_its_curves_report_and_model(project, page):
    shutil.copy(project / "mlflow.db", ".")
    accuracy = f"{read_json(project, 'report/metrics.json')['accuracy']:.1%}"
    expect.set_options(timeout=60_000)
    page.context.set_default_timeout(60_000)

    def follow(name):
        page.get_by_role("link", name=name, exact=True).first.click()

    def opened(name):
        with page.expect_popup() as tab:
            follow(name)
        return tab.value

    with ui() as address:
        page.goto(address)
        page.get_by_text("images #1").first.wait_for()
        page.screenshot(path="runs.png")
        follow("images #1")
        expect(page.get_by_text(f"accuracy of {accuracy} on")).to_be_visible()
        page.screenshot(path="run.png")

        expect(page.get_by_text("Show more")).to_be_visible()  # and the links work without it
        curves = opened("loss")
        expect(curves.locator(".scatterlayer .js-line").nth(1)).to_be_attached()
        for curve in "train_loss", "val_loss":
            expect(curves.get_by_text(f"images #1 ({curve})")).to_be_visible()
        curves.screenshot(path="curves.png")
        curves.close()

        artifacts = opened("The report")
        report = artifacts.frame_locator("iframe").first
        expect(report.locator(".figures")).to_contain_text(accuracy)
        chart = report.get_by_alt_text("Accuracy against coverage")
        assert chart.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
        artifacts.screenshot(path="report.png")
        artifacts.close()

        page.locator("a[href*='/models/glyphline/versions/1']").first.click()
        expect(page.get_by_text("Promoted to champion: there was no champion.")).to_be_visible()
        expect(page.get_by_text("@ champion")).to_be_visible()
        page.screenshot(path="model.png")
        follow("reader")
        expect(page.get_by_text("glyphline v1").first).to_be_visible()
        expect(page.get_by_text("Not registered")).to_have_count(0)


def test_the_ui_finds_the_store_above_it_and_prints_no_address_that_it_lacks(project, monkeypatch):
    assert "no runs to show" in refused("ui")
    shutil.copy(project / "mlflow.db", ".")
    (below := Path("below").resolve()).mkdir()
    monkeypatch.chdir(below)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = glyphline(f"ui --port {taken.getsockname()[1]}")
    assert ("is in use" in result.stderr, result.stdout) == (True, "")
    assert not list(below.iterdir())
