"""What programs may rely on, as the installed glyphline has it. As a script, it prints that."""

import inspect
import json
from importlib.metadata import entry_points
from unittest.mock import patch

import typer

import glyphline

_PROTOCOLS = ("__contains__", "__getitem__", "__iter__", "__len__")


def signature(function):
    return [
        [
            name,
            parameter.kind.name,
            None if parameter.default is parameter.empty else repr(parameter.default),
        ]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def python_api():
    """The signature of each exported name, and of each public method."""
    found = {}
    for name in glyphline.__all__:
        value = getattr(glyphline, name)
        is_error = isinstance(value, type) and issubclass(value, Exception)
        found[name] = [] if is_error else signature(value)
        for method, function in vars(value).items() if isinstance(value, type) else ():
            if inspect.isfunction(function) and (method[0] != "_" or method in _PROTOCOLS):
                found[f"{name}.{method}"] = signature(function)
    return found


def commands():
    """Each command's arguments in order, and its flags."""
    apps = []
    (script,) = entry_points(group="console_scripts", name="glyphline")
    with (
        patch.object(typer.Typer, "__call__", lambda app: apps.append(app)),
        patch("signal.signal"),
    ):
        script.load()()
    found = {}
    for name, command in typer.main.get_command(apps[0]).commands.items():
        found[name], position = {}, 0
        for parameter in command.params:
            flags = [*parameter.opts, *parameter.secondary_opts]
            if parameter.param_type_name == "argument":
                flags, position = [f"argument {position}"], position + 1
            for flag in flags:
                found[name][flag] = {
                    "type": str(parameter.type_descriptor.annotation),
                    "default": str(parameter.default),
                    "required": parameter.required,
                    "many": parameter.multiple or parameter.nargs != 1,
                }
    return found


def surface():
    return {"python": python_api(), "commands": commands()}


if __name__ == "__main__":
    print(json.dumps(surface()))
