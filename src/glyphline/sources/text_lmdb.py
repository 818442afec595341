"""The LMDB of deep-text-recognition-benchmark and PARSeq: `image-N`, `label-N`, `num-samples`."""

from collections.abc import Iterator

from glyphline.core.samples import SkipReason
from glyphline.records.databases import lmdb_transaction
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.source import MISSING, Sample, Source, key_of
from glyphline.sources.split_names import split_of_file

_IMAGE, _LABEL = b"image-", b"label-"


def is_text_lmdb(file: Entry, opened: OpenFiles) -> bool:
    with lmdb_transaction(opened.on_disk(file).disk_path, _place(file)) as transaction:
        return transaction.get(b"num-samples") is not None


def read_text_lmdbs(root: Entry, files: list[Entry], opened: OpenFiles) -> Source:
    def samples() -> Iterator[Sample]:
        for file in files:
            name = _place(file).relative_to(root) or ""
            prefix, split = f"{key_of(name)}/" if len(files) > 1 else "", split_of_file(name)
            with lmdb_transaction(opened.on_disk(file).disk_path, _place(file)) as transaction:
                cursor = transaction.cursor()
                for key, label in cursor if cursor.set_range(_LABEL) else ():
                    if not key.startswith(_LABEL):
                        break
                    image = transaction.get(key := _IMAGE + key.removeprefix(_LABEL))
                    shown = prefix + key.decode(errors="backslashreplace")
                    text = label.decode(errors="surrogateescape")
                    yield Sample(shown, text, image or SkipReason(MISSING), split)

    locks = [lock for file in files if (lock := file.parent / "lock.mdb").is_file()]
    return Source("images and text in LMDB", samples, [*files, *locks])


def _place(file: Entry) -> Entry:
    return file.parent if file.name == "data.mdb" else file
