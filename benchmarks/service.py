"""A pretrained pipeline's memory under `spacy.load` and `load_bounded`, and with a classifier.

Each case is a process that loads the pipeline and annotates the same State of the Union
paragraphs. The two loaders must find the same entities, tags and parses.
"""

import argparse
import json
import sys
from pathlib import Path

from scripts.demo_data import split_addresses
from spacy_membound.units import format_bytes

from .commands import spacy_command
from .measure import measure, print_table, save_result, work_dir
from .synthetic import write_corpus

N_TEXTS = 200

SERVE = """
import hashlib, json, psutil, spacy, sys
loader, folder, path, work = sys.argv[1:]
if loader == "spacy.load":
    nlp = spacy.load(folder)
else:
    from spacy_membound import classify, load_bounded
    nlp = load_bounded(folder)
loaded, found = psutil.Process().memory_info().rss, hashlib.sha256()
for text in json.load(open(path)):
    if work == "classify":
        next(classify(nlp, [text]))
    else:
        found.update(nlp(text).to_array(["TAG", "HEAD", "DEP", "LEMMA", "ENT_TYPE"]).tobytes())
print(json.dumps([loaded, psutil.Process().memory_info().rss, found.hexdigest()]))
"""

JOIN = """
import sys
from spacy_membound import load_bounded
nlp = load_bounded(sys.argv[1])
nlp.add_pipe("textcat", source=load_bounded(sys.argv[2]))
nlp.to_disk(sys.argv[3])
"""


def add_classifier(pipeline: str, work: Path) -> Path:
    """As docs/service.md does it."""
    data, config = write_corpus(work / "train.jsonl", n_docs=260, length=100), work / "config.cfg"
    train = ["train", config, "-o", work / "training", "--overwrite", "--paths.train", data]
    for command in ["init-config", config, "--holdout", 0.2, "--force"], train:
        measure(spacy_command("membound", *command)).check()
    joined = work / "service"
    measure([sys.executable, "-c", JOIN, pipeline, work / "training/model-best", joined]).check()
    return joined


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", nargs="?", default="en_core_web_lg", help="a name or a folder")
    pipeline = parser.parse_args().pipeline
    work = work_dir("service")
    addresses = [record["text"] for record in split_addresses(0)["test"]]
    paragraphs = [line[:2000] for text in addresses for line in text.splitlines() if line.strip()]
    (work / "texts.json").write_text(json.dumps(paragraphs[:N_TEXTS]))
    joined = add_classifier(pipeline, work)
    cases = {
        "spacy.load": ("spacy.load", pipeline, "annotate"),
        "load_bounded": ("load_bounded", pipeline, "annotate"),
        "load_bounded, with a classifier": ("load_bounded", joined, "annotate"),
        "the same, through classify": ("load_bounded", joined, "classify"),
    }
    runs, digests = [], set()
    for name, (loader, folder, task) in cases.items():
        run = measure([sys.executable, "-c", SERVE, loader, folder, work / "texts.json", task])
        loaded, held, digest = json.loads(run.check().output.splitlines()[-1])
        digests |= {digest} if task == "annotate" else set()
        runs.append({"case": name, "loaded": loaded, "afterwards": held, "peak": run.peak_bytes})
    print_table(
        ["Case", "After loading", f"After {N_TEXTS} texts", "Peak"],
        [[name, *map(format_bytes, sizes)] for name, *sizes in map(dict.values, runs)],
    )
    print("The same annotations:", len(digests) == 1)
    result = {"pipeline": Path(pipeline).name, "runs": runs, "same_annotations": len(digests) == 1}
    save_result("service", result)


if __name__ == "__main__":
    main()
