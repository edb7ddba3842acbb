"""Naming each picture's split after its folder, or after the list that holds it."""

from collections.abc import Iterable, Mapping, Sequence

from unskew.data.annotated.export import Export
from unskew.data.split_names import TEST, TRAIN, VALIDATION, named_splits, split_of, split_word
from unskew.errors import UnskewError, listing
from unskew.tasks.reading import Reading


def split_by_folders(export: Export, folders: Sequence[str], reading: Reading) -> None:
    words = {folder: split_word(folder) for folder in folders}
    if len(words) < 2:
        return
    if not named_splits(reading) and not any(words.values()):
        export.account.remark(f"The folders {listing(sorted(words))} name no splits, and are read as one set.")
        return
    shared = set.intersection(*(set(folder.split("/")) for folder in words))
    names = {
        folder: word or next((part for part in folder.split("/") if part and part not in shared), ".")
        for folder, word in words.items()
    }
    if len(set(names.values())) > 1:
        for picture, folder in zip(export.pictures, folders, strict=True):
            picture.split = names[folder]


def split_by_lists(export: Export, lists: Mapping[str, Iterable[str]], origin: str, reading: Reading) -> None:
    """Keep the pictures whose paths are listed, and give each the name of its list as its split."""
    members = {name: found for name, paths in lists.items() if (found := set(paths))}
    # A picture takes the last list that holds it: trainval repeats train and val, and test often repeats val.
    splits = {name: split_of(name, reading) or TRAIN for name in members}
    names = sorted(members, key=lambda name: (splits[name], "trainval" not in name))
    last = names[-1]
    if len(names) > 1 and all(members[name] == members[last] for name in names):
        export.account.remark(f"The splits in {origin} all list the same images, so the data has no splits.")
        names = [last]
    for name in names:
        holds_last = "trainval" in name and splits[last] == VALIDATION
        if splits[name] == TRAIN != splits[last] and not holds_last and (both := members[name] & members[last]):
            raise UnskewError(f"{origin} lists {listing(sorted(both), 3)} in both {name} and {last}. Remove one.")
    name_of = {path: name for name in names for path in members[name]}
    unlisted = [picture.path for picture in export.pictures if picture.path not in name_of]
    export.account.leave_out("image", f"no split in {origin} lists it", unlisted)
    export.pictures = [picture for picture in export.pictures if picture.path in name_of]
    # One list of everything is no split, but a list of training images among others must not be scored as a test.
    if len(names) > 1 or named_splits(reading) or (unlisted and splits[last] not in (VALIDATION, TEST)):
        for picture in export.pictures:
            picture.split = name_of[picture.path]
