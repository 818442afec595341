"""`glyphline`, `dvc` and `mlflow` as processes that find their libraries already imported.

Importing TensorFlow and MLflow takes most of the time of a short command. So a server imports them
once, and forks for each command. The fork takes the caller's arguments, folder, environment and
streams, and runs the real program, whose own modules it imports afresh. The caller is a small
stand-in on PATH, which passes on signals and the exit status, and takes the fork along if it dies.

A test of start-up itself, such as of what an import prints, needs the real program instead.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from pathlib import Path

FOLDER = "GLYPHLINE_TEST_WARM"  # the variable that names the folder of stand-ins and sockets

# By server. DVC has its own, because importing it sets up logging for the whole process.
_LIBRARIES = {
    "dvc": """
        dvc.cli.parser dvc.repo dvc.repo.index dvc.repo.reproduce dvc.repo.experiments.run
        dvc.repo.experiments.queue.celery dvc.repo.experiments.queue.workspace dvc.parsing
        dvc.config_schema dvc_data.index scmrepo.git dulwich.porcelain git pygit2 networkx
        rich.console ruamel.yaml celery.app.base
    """,
    "python": """
        keras tensorflow tf2onnx mlflow.pyfunc mlflow.store.tracking.sqlalchemy_store
        mlflow.store.model_registry.sqlalchemy_store alembic.command sqlalchemy.dialects.sqlite
        matplotlib.figure matplotlib.backends.backend_agg matplotlib.backends.backend_svg
        jinja2 joblib rapidfuzz rich.progress ruamel.yaml typer
    """,
}
# What glyphline sets before it imports them.
_SETTINGS = {
    "KERAS_BACKEND": "tensorflow",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",
}
# Each stand-in's server and script. `warm-python` takes a script, or `-c` and code.
_PROGRAMS = {
    "dvc": ("dvc", "dvc"),
    "glyphline": ("python", "glyphline"),
    "mlflow": ("python", "mlflow"),
    "warm-python": ("python", None),
}


def start():
    """Write the stand-ins, and start servers that last as long as this process."""
    import shlex  # here, as each stand-in would pay for them
    import subprocess
    import tempfile

    atexit.register((temporary := tempfile.TemporaryDirectory()).cleanup)
    os.environ[FOLDER], folder = temporary.name, Path(temporary.name)
    forks = sys.platform == "linux"  # elsewhere these libraries do not survive it
    for name, (server, script) in _PROGRAMS.items():
        line = [sys.executable, *(["-IS", __file__, f"{folder / server}.socket"] if forks else [])]
        line += [str(Path(sys.executable).with_name(script))] if script else []
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(line)} "$@"\n')
        (folder / name).chmod(0o755)
    for server in _LIBRARIES if forks else ():
        with socket.create_server(f"{folder / server}.socket", family=socket.AF_UNIX) as listener:
            process = subprocess.Popen(
                [sys.executable, "-uP", __file__, "--serve", server, str(listener.fileno())],
                env=os.environ | _SETTINGS,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        atexit.register(process.communicate)


def pid_behind(stand_in):
    """The process that does the work of a running stand-in, for what that cannot pass on."""
    if sys.platform != "linux":
        return stand_in.pid
    return int(Path(os.environ[FOLDER], f"{stand_in.pid}.pid").read_text())


def _call(address, *arguments):
    """The stand-in."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2, os.open(".", os.O_RDONLY)])
        connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
        answers = connection.makefile()
        pid = int(answers.readline())
        Path(address).with_name(f"{os.getpid()}.pid").write_text(str(pid))
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda number, _: os.kill(pid, number))
        sys.exit(int(answers.readline() or 128 + signal.SIGKILL))


def _serve(name, descriptor):
    """Returns only in a fork, with the connection to its stand-in."""
    listener = socket.socket(fileno=int(descriptor))
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        if not gc.get_freeze_count():  # so tests that start no command do not pay for it
            gc.disable()
            for library in _LIBRARIES[name].split():
                importlib.import_module(library)
            gc.freeze()
            gc.enable()
            signal.signal(signal.SIGCHLD, _reap)
        connection = listener.accept()[0]
        if not os.fork():
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def _reap(*_):
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def _take_over(connection):
    """Become the process that the stand-in would have been, and return its arguments."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    *streams, folder = received = socket.recv_fds(connection, 1, 4)[1]
    os.fchdir(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in received:
        os.close(descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    arguments, variables = json.loads(connection.makefile().readline())
    os.environ.clear()
    os.environ.update(variables)
    added = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = map(os.path.abspath, added)
    return arguments


def _run(arguments):
    """As `python` would, with its exit status."""
    try:
        if arguments[0] == "-c":
            sys.argv = ["-c", *arguments[2:]]
            exec(arguments[1], {"__name__": "__main__"})
        else:
            sys.argv = arguments
            sys.path.insert(0, str(Path(arguments[0]).parent))
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def _answer(connection):
    def die_with_the_stand_in():
        connection.recv(1)
        if not finished.is_set():
            os.killpg(0, signal.SIGKILL)

    arguments, finished = _take_over(connection), threading.Event()
    connection.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=die_with_the_stand_in, daemon=True).start()
    status = _run(arguments)
    # Python's own way out, but for taking every module apart, which is slow.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    finished.set()
    connection.sendall(b"%d\n" % status)
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        _answer(_serve(*sys.argv[2:]))
    _call(*sys.argv[1:])
