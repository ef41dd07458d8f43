"""What is particular to the exports of Prodigy, Label Studio and Doccano."""

import re
from collections.abc import Collection
from typing import Any

from .faults import BadRecord, Faults, option, show_all

VERDICTS = ("accept", "reject", "ignore")
DOCCANO_MARK = "#"
_PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id", "_session_id", "_annotator_id"}
_ANSWER = re.compile(rb'"answer"\s*:\s*(?!\s|"(?:accept|reject|ignore)"|"?[a-z]*\Z)')


def is_prodigy(names: Collection[str]) -> bool:
    return "answer" in names and not _PRODIGY_KEYS.isdisjoint(names)


def has_only_verdicts(json_text: bytes) -> bool:
    """Whether every "answer" in it is one that Prodigy gives."""
    return not _ANSWER.search(json_text)


def asks(json_text: bytes, question: str) -> bool:
    """Whether it has an answer to the Label Studio question of this name."""
    return bool(re.search(rb'"from_name"\s*:\s*"%b"' % re.escape(question.encode()), json_text))


def doccano_text(names: Collection[str]) -> str | None:
    """The text's field, if these are Doccano's. Its older versions called the text "data"."""
    if "id" in names and "label" in names:
        return "text" if {"text", "Comments"} <= set(names) else "data" if "data" in names else None
    return None


class LabelStudio:
    """Makes flat rows of one file's tasks: the fields under "data", and the chosen labels."""

    def __init__(self, label_field: str | None, faults: Faults) -> None:
        self.label_field = label_field
        self.faults = faults
        # The questions that have been answered so far, by `from_name`.
        self.questions: list[str] = []

    @staticmethod
    def is_task(row: dict[str, Any]) -> bool:
        return (
            isinstance(row.get("data"), dict)
            and "text" not in row
            and (
                "annotations" in row
                or "completions" in row
                or row.keys() <= {"id", "data", "meta", "predictions"}
            )
        )

    def flatten(self, task: dict[str, Any], labelled: bool) -> dict[str, Any] | None:
        """None for a task that nobody has annotated, if its labels are needed."""
        row = {**task["data"], **task}
        given = task.get("annotations", task.get("completions"))
        named = self.label_field
        if not labelled or not isinstance(given, list) or (named and "." in named):
            return row
        done = [a for a in given if isinstance(a, dict) and not a.get("was_cancelled")]
        answers = [_answers(a) for a in sorted(done, key=lambda a: bool(a.get("ground_truth")))]
        if (
            named
            and named in row
            and named not in self.questions
            and not any(named in a for a in answers)
        ):
            return row
        if not answers:
            self.faults.tallies["Label Studio tasks left out, as skipped or not annotated"] += 1
            return None
        if any(answer != answers[-1] for answer in answers):
            what = "Tasks whose annotators disagree, read by the ground truth or the last answer"
            self.faults.tallies[what] += 1
        self.questions += [name for name in answers[-1] if name not in self.questions]
        if named is None and len(self.questions) > 1:
            raise BadRecord(
                "ambiguous field",
                f"the label could be in any of {show_all(self.questions)}.",
                f"Choose one with {option('label_field')}.",
            )
        question = named or next(iter(self.questions), "")
        row[named or "label"] = answers[-1].get(question, [])
        return row


def _answers(annotation: dict[str, Any]) -> dict[str, list[Any]]:
    answers: dict[str, list[Any]] = {}
    results = annotation.get("result")
    for result in results if isinstance(results, list) else []:
        value = result.get("value") if isinstance(result, dict) else None
        if isinstance(value, dict) and (labels := chosen_labels(value)) is not None:
            answers.setdefault(str(result.get("from_name")), []).extend(labels)
    return {name: sorted(labels, key=str) for name, labels in answers.items()}


def chosen_labels(value: dict[str, Any]) -> list[Any] | None:
    """The labels in a Label Studio result. A taxonomy's path is joined by slashes."""
    chosen = value.get("choices", value.get("taxonomy"))
    if not isinstance(chosen, list):
        return None
    return ["/".join(map(str, item)) if isinstance(item, list) else item for item in chosen]
