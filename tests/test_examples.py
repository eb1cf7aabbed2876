"""The examples in the docstrings run, and each public class has one."""

import doctest
import inspect
from importlib import import_module

import pytest
from processes import ROOT

import ddtorch

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "ddtorch").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_of_a_module_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted and not failed


@pytest.mark.parametrize("package", ["", ".data", ".models", ".nn", ".optim", ".solvers"])
def test_each_public_class_has_an_example(package):
    home = import_module(ddtorch.__name__ + package)
    classes = [each for name in home.__all__ if inspect.isclass(each := getattr(home, name))]
    assert classes and not [each for each in classes if ">>> " not in (each.__doc__ or "")]
