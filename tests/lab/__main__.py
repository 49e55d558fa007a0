"""Bring the lab up or take it down: PYTHONPATH=tests python -m lab up|down."""

import argparse

from .fleet import Lab

parser = argparse.ArgumentParser(prog="python -m lab", description="GPUFLEET_LAB_DIR names the lab's state folder.")
parser.add_argument("action", choices=["up", "down"])
if parser.parse_args().action == "up":
    print(f"The lab is up. Its inventory is {Lab.up().inventory}")
else:
    Lab().down()
