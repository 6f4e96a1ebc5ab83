"""Whether a test set suits the training set beside it."""

from ...data.classes import classes_of_folders, folder_of, same_classes, shown_by_paths
from ...data.copies import copied_records
from ...data.records import MEAN_FILE, Records
from ...data.sources import Source
from ...data.tables import Tables
from ...runtime.files import digest
from ..recording import identity_of_data

_SAMPLE = 300


def compare_data(train: Source | Tables, test: Source | Tables) -> tuple[list[str], list[str]]:
    """Errors, and warnings."""
    problem = None
    if not (isinstance(train, Tables) or isinstance(test, Tables)):
        problem = _other_numbering(train, test) or _other_split(train, test)
    overlap = _overlap(train, test)
    errors = [problem] if problem else []
    if not overlap:
        return errors, []
    return errors, [
        f"{overlap} are used for both training ({train.origin}) and testing ({test.origin}), so "
        "the test scores are too high"
    ]


def _overlap(train: Source | Tables, test: Source | Tables) -> str | None:
    if identity_of_data(train) == identity_of_data(test):
        return "the same images"
    if not isinstance(train, Records) or not isinstance(test, Records):
        return None
    if train.is_small and test.is_small:
        copies = copied_records(train, test)
        return f"{len(copies):,} of the {len(test):,} test images" if copies else None
    # Large ones are known by the few images that 'pack' noted, or by their means.
    sample = set(train.summary().get("sample", ()))
    means = [digest(records.origin / MEAN_FILE) for records in (train, test)]
    same_mean = means[0] is not None and means[0] == means[1] and len(train) == len(test)
    return "some images" if same_mean or sample & set(test.held_out_marks()) else None


def _other_numbering(train: Source, test: Source) -> str | None:
    if train.classes and test.classes and not (train.names_inferred or test.names_inferred):
        for label, (ours, theirs) in enumerate(zip(train.classes, test.classes)):
            if not same_classes([ours], [theirs]):
                return (
                    f"label {label} is '{ours}' in {train.origin} but '{theirs}' in {test.origin}. "
                    f"Pack the second with --labels {train.origin / 'labels.txt'}"
                )
        return None
    in_train, in_test = _labels_by_name(train), _labels_by_name(test)
    if differ := [name for name in in_train if in_test.get(name, in_train[name]) != in_train[name]]:
        name = differ[0]
        return (
            f"the images in {name}/ have the label {in_train[name]} in {train.origin} but "
            f"{in_test[name]} in {test.origin}. Number both lists alike"
        )
    return None


def _labels_by_name(source: Source) -> dict[str, int]:
    """Where a source has no class names, the folders in its paths may show them."""
    if source.classes:
        return {name: label for label, name in enumerate(source.classes)}
    if isinstance(source, Records):
        entries = [source.entry(index) for index in range(min(len(source), _SAMPLE))]
    else:
        entries = list(zip(source.names, source.labels[:_SAMPLE].tolist()))
    paths, labels = zip(*entries)
    shown = shown_by_paths(paths, labels, classes_of_folders(set(map(folder_of, paths))).get)
    return {name: label for label, name in shown.items() if name} if len(shown) > 1 else {}


def _other_split(train: Source, test: Source) -> str | None:
    if not isinstance(train, Records) or not isinstance(test, Records):
        return None
    if not test.is_of_another_split(train.summary().get("held_out", [])):
        return None
    return (
        f"{train.origin} and {test.origin} were packed from different splits of one folder, which "
        "changed in between, so they may share images. Pack both again"
    )
