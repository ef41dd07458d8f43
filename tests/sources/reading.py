from spacy_membound.sources.faults import Faults
from spacy_membound.sources.read import read_records
from spacy_membound.sources.record import ReadOptions


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode("utf8"))
    return path


def read(path, *, labelled=True, faults=None, max_record_bytes=None, **options):
    records = read_records(
        path,
        ReadOptions(**options),
        labelled=labelled,
        faults=Faults() if faults is None else faults,
        max_record_bytes=max_record_bytes,
    )
    return list(records)


def pairs(path, **options):
    """(text, label) for records that have one label each."""
    return [(record.text, *record.cats) for record in read(path, **options)]


def warnings(path, **options):
    faults = Faults()
    read(path, faults=faults, **options)
    return "\n".join([*faults.notes, *faults.tallies])
