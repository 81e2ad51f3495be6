"""The files through which the simulated hypervisor and storage communicate with the test."""
import time


def create(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def stall(directory):
    """Blocks while directory exists, and creates the file "halfway" in it."""
    while True:
        try:
            (directory / "halfway").touch()
        except FileNotFoundError:
            return
        time.sleep(0.05)
