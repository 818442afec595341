"""glyphline as users install it, away from the checkout."""

import json
import shutil
import sysconfig
import venv
import zipfile

import pytest
from imports import ROOT
from support import (
    ask,
    built_once,
    commit_all,
    image_folder,
    labels_in,
    read_json,
    render,
    repro,
    run,
    set_params,
    started,
    warmed,
    write,
)

pytestmark = pytest.mark.slow

LATER_STAGES = ["convert", "train", "export", "evaluate", "register"]


class Installation:
    """A new environment that borrows this one's dependencies, but not its glyphline."""

    def __init__(self, folder, project):
        self.bin, self.project = folder / "env/bin", project
        if not self.bin.exists():
            venv.create(folder / "env")
        (self.packages,) = folder.glob("env/lib/*/site-packages")
        if not (borrowed := self.packages / "borrowed.pth").exists():
            write(borrowed, sysconfig.get_path("purelib"))

    def pip(self, action, *arguments):
        offline = ("--no-deps", "--no-build-isolation", "--no-index")
        run(self.bin / "python", "-m", "pip", action, *offline, *arguments)

    def run(self, *command):
        """With the environment's own `python` and `glyphline`."""
        env = warmed() | {"PYTHONPATH": ""}
        env["PATH"] = f"{self.bin}:{env['PATH']}"
        return run(*command, cwd=self.project, env=env).stdout

    def repro(self, *targets):
        """The stages run the installed code, with its libraries already imported."""
        stages, _ = repro(self.project, *targets, env=warmed() | {"PYTHONPATH": str(self.packages)})
        assert stages[0] == "stamp"
        return stages[1:]


def copy_of_the_checkout(folder):
    for name in "src", "stages":
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.egg-info", "__pycache__")
        )
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, folder)
    return folder


def install_and_run(folder):
    installation = Installation(folder, folder / "mine")
    installation.pip("wheel", copy_of_the_checkout(folder / "copy"), "--wheel-dir", folder / "dist")
    installation.pip("install", "--ignore-installed", *folder.glob("dist/*.whl"))
    names = [f"scans/{number}.png" for number in range(60)]
    image_folder(installation.project, names)
    write(installation.project / "my labels.csv", "".join(f"{name},123\n" for name in names))
    options = "-S train.steps=60 -S train.batch_size=8"
    installation.run("glyphline", "init", "--source", "my labels.csv", *options.split())
    return installation.repro()


@pytest.fixture
def installed(tmp_path_factory, tmp_path):
    """The wheel's environment, with a copy of its project after `init` and `dvc repro`."""
    folder, stages = built_once(tmp_path_factory, "installed", install_and_run)
    installation = Installation(folder, shutil.copytree(folder / "mine", tmp_path / "mine"))
    (installation.wheel,), installation.first_stages = folder.glob("dist/*.whl"), stages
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
    assert installed.first_stages == LATER_STAGES
    assert read_json(installed.project, "models/registered.json")["version"] == 1
    assert (
        installed.run("glyphline", "predict", "models/model.onnx", "scans/0.png").split()[1]
        == "123"
    )
    assert installed.repro() == []


def check_pages(installation):
    image_folder(installation.project / "new", ["a.png"])
    for line, script in ("serve models/model.onnx", "page.js"), ("label new", "label.js"):
        with started(line, installation.bin, cwd=installation.project) as server:
            assert script.encode() in ask(server.url)[1]
            assert [ask(f"{server.url}/static/{name}")[0] for name in (script, "base.css")] == [
                200
            ] * 2


def test_from_the_wheel_the_servers_find_their_pages(installed):
    check_pages(installed)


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


def test_dvc_notices_a_change_in_a_linked_subfolder(installed, tmp_path):
    image_folder(installed.project / "named", [f"123_{number}.png" for number in range(20)])
    render("45", 1).save(write(tmp_path / "elsewhere/45.png", b""))
    (installed.project / "named/linked").symlink_to(tmp_path / "elsewhere")
    set_params(installed.project, convert={"source": "named"})
    installed.repro("convert")
    render("67", 2).save(tmp_path / "elsewhere/67.png")
    assert installed.repro("convert") == ["convert"]
    assert labels_in(installed.project / "data/records")["linked/67.png"] == "67"


def test_an_upgrade_from_a_git_url_outdates_every_stage(installed, tmp_path):
    checkout = copy_of_the_checkout(tmp_path / "later")
    with (checkout / "src/glyphline/core/errors.py").open("a") as module:
        module.write("# a later commit, of the same version\n")
    commit_all(checkout)
    installed = Installation(tmp_path, installed.project)
    installed.pip("install", "--ignore-installed", f"git+{checkout.as_uri()}")
    assert installed.repro("convert") == ["convert"]
    check_pages(installed)
    status = json.loads(installed.run("dvc", "status", "--json"))
    assert all("release.json" in str(status[stage]) for stage in LATER_STAGES[1:])
