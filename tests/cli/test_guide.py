import csv
import re
import shlex

from tests.helpers import ROOT, make_records, run_spacy


def write_csv(path, records, columns):
    with path.open("w", newline="", encoding="utf8") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows({"id": f"r{i}", **record} for i, record in enumerate(records))


def test_the_guides_commands_lead_from_a_csv_to_predictions(tmp_path):
    new = make_records(20, seed=1)
    write_csv(tmp_path / "reviews.csv", make_records(400), ["id", "text", "label"])
    write_csv(tmp_path / "new.csv", new, ["id", "text"])
    guide = (ROOT / "docs" / "guide.md").read_text(encoding="utf8")
    for command in "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines():
        assert command.startswith("python -m spacy ")
        run_spacy(*shlex.split(command)[3:], cwd=tmp_path)
    with (tmp_path / "predictions.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = [(row["id"], row["label"]) for row in csv.DictReader(file)]
    assert rows == [(f"r{i}", record["label"]) for i, record in enumerate(new)]
    assert (tmp_path / "training" / "report.html").exists()
