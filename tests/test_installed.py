"""glyphline as users install it, away from the checkout. The tests run in order on one project."""

import json
import re
import shutil
import subprocess
import sysconfig
import venv
import zipfile

import pytest
from imports import ROOT
from support import activated, commit_all, image_folder, labels_in, read_json, render, run, write

pytestmark = pytest.mark.slow

LATER_STAGES = ["convert", "train", "export", "evaluate", "register"]


class Installation:
    """A new environment that borrows this one's dependencies, but not its glyphline."""

    def __init__(self, folder):
        self.checkout, self.project, self.bin = folder / "copy", folder / "mine", folder / "env/bin"
        for name in "src", "stages":
            litter = shutil.ignore_patterns("*.egg-info", "__pycache__")
            shutil.copytree(ROOT / name, self.checkout / name, ignore=litter)
        for name in "pyproject.toml", "README.md":
            shutil.copy(ROOT / name, self.checkout)
        commit_all(self.checkout)
        venv.create(folder / "env")
        (packages,) = folder.glob("env/lib/*/site-packages")
        write(packages / "borrowed.pth", sysconfig.get_path("purelib"))

    def pip(self, action, *arguments):
        offline = ("--no-deps", "--no-build-isolation", "--no-index")
        run(self.bin / "python", "-m", "pip", action, *offline, *arguments)

    def run(self, *command, cwd=None):
        env = activated()
        env["PATH"] = f"{self.bin}:{env['PATH']}"
        done = subprocess.run(
            command, cwd=cwd or self.project, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def repro(self, *targets):
        stages = re.findall(r"Running stage '(\w+)'", self.run("dvc", "repro", *targets))
        assert stages[0] == "stamp"
        return stages[1:]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    installation = Installation(folder)
    installation.pip("wheel", installation.checkout, "--wheel-dir", folder / "dist")
    (installation.wheel,) = folder.glob("dist/*.whl")
    installation.pip("install", "--ignore-installed", installation.wheel)
    names = [f"scans/{number}.png" for number in range(60)]
    image_folder(installation.project, names)
    write(installation.project / "my labels.csv", "".join(f"{name},123\n" for name in names))
    return installation


def test_the_wheel_holds_every_file_of_the_package(installed):
    packed = {
        name for name in zipfile.ZipFile(installed.wheel).namelist() if "dist-info" not in name
    }
    expected = {
        f"{package}/{path.relative_to(folder).as_posix()}"
        for package, folder in (
            ("glyphline", ROOT / "src/glyphline"),
            ("glyphline/stages", ROOT / "stages"),
        )
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert packed == expected
    home = installed.run("python", "-c", "import glyphline; print(glyphline.__file__)")
    assert home.startswith(str(installed.bin.parent))


def test_from_the_wheel_init_and_repro_register_a_model(installed):
    installed.run(
        "glyphline",
        "init",
        "--source",
        "my labels.csv",
        "-S",
        "train.steps=60",
        "-S",
        "train.batch_size=8",
    )
    assert installed.repro() == LATER_STAGES
    assert read_json(installed.project, "models/registered.json")["version"] == 1
    assert (
        installed.run("glyphline", "predict", "models/model.onnx", "scans/0.png").split()[1]
        == "123"
    )
    assert installed.repro() == []


def test_dvc_notices_the_labels_and_the_images(installed):
    render("123", seed=99).save(installed.project / "scans/0.png")
    assert installed.repro("convert") == ["convert"]
    labels = installed.project / "my labels.csv"
    labels.write_text(labels.read_text().replace("123", "132", 1))
    assert installed.repro("convert") == ["convert"]


def test_dvc_notices_each_edit_of_the_corrections(installed):
    params = installed.project / "params.yaml"
    params.write_text(params.read_text().replace("corrections: null", "corrections: mine.csv"))
    for text in "321", "231":
        write(installed.project / "mine.csv", f"key,text\nscans/5.png,{text}\n")
        assert installed.repro("convert") == ["convert"]
        assert labels_in(installed.project / "data/records")["scans/5.png"] == text


def test_an_upgrade_from_a_git_url_outdates_every_stage(installed):
    with (installed.checkout / "src/glyphline/errors.py").open("a") as module:
        module.write("# a later commit, of the same version\n")
    commit_all(installed.checkout)
    url = f"git+{installed.checkout.as_uri()}"
    installed.pip("install", "--force-reinstall", url)
    assert installed.repro("convert") == ["convert"]
    status = json.loads(installed.run("dvc", "status", "--json"))
    assert all("release.json" in str(status[stage]) for stage in LATER_STAGES[1:])
