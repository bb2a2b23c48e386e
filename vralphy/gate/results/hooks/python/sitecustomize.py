"""Python imports this at start-up, from PYTHONPATH. It patches pytest and unittest if they are ever imported."""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
HOOKS = {"_pytest.config": "vralphy_pytest", "unittest": "vralphy_unittest"}


def load(name):
    from importlib.util import module_from_spec, spec_from_file_location

    if name not in sys.modules:
        spec = spec_from_file_location(name, os.path.join(HERE, name + ".py"))
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


class PatchOnImport:
    def find_spec(self, name, path=None, target=None):
        if name not in HOOKS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        hook = HOOKS.pop(name)  # another finder may call this one in turn, which must not recurse
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        HOOKS[name] = hook
        if spec and type(spec.loader).__name__ == "SourceFileLoader":  # safe to patch: it loads no other module
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                execute(module)
                load("vralphy_records")
                load(hook).install(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def leave_sys_path():
    """Take this folder off `sys.path`, leaving the path as it would have been without vralphy."""
    # In `PYTHONPATH=src:$PYTHONPATH`, an unset variable leaves an empty entry, which means the working folder.
    fills_gap = os.environ.get("VRALPHY_PYTHONPATH_WAS_EMPTY") and os.environ.get("PYTHONPATH") != HERE
    sys.path[:] = [os.getcwd() if entry == HERE else entry for entry in sys.path if entry != HERE or fills_gap]


def import_shadowed_sitecustomize():
    """Import the project's or the system's own `sitecustomize`, which this file has hidden."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


leave_sys_path()
if sys.version_info >= (3, 8) and "VRALPHY_RESULTS" in os.environ:
    sys.meta_path.insert(0, PatchOnImport())
import_shadowed_sitecustomize()
