import runpy
import sys
from pathlib import Path

keeper = runpy.run_path(str(Path(__file__).with_name("__init__.py")))["switch_off_extras"]()
sys.platform = "darwin"  # so it adopts no orphans
runpy.run_path(keeper, run_name="__main__")
