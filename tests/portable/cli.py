import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).with_name("__init__.py")))["switch_off_extras"]()
runpy.run_module("vralphy", run_name="__main__", alter_sys=True)
