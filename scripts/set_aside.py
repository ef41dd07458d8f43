"""Free a run's folder for other inputs, by renaming it. The same inputs keep it, and resume."""

import argparse
import json
from itertools import count
from pathlib import Path


def claim(folder: Path, inputs: list[str]) -> None:
    record = folder / "inputs.json"
    text = json.dumps({"version": 1, "inputs": [str(Path(name)) for name in inputs]})
    if record.exists() and record.read_text(encoding="utf8") != text:
        names = (folder.with_name(f"{folder.name}-{number}") for number in count(1))
        earlier = folder.rename(next(name for name in names if not name.exists()))
        print(f"{folder} held a run on other inputs. That is now {earlier}.")
    folder.mkdir(parents=True, exist_ok=True)
    record.write_text(text, encoding="utf8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", nargs="+", help="the paths of the config and the corpora")
    args = parser.parse_args()
    claim(args.folder.resolve(), args.inputs)
