"""Find, download and parse the data sets that are known by name, such as "mnist".

The files are kept in torchvision's layout. torchvision's own classes are not used, because they
unpack in place, which a read-only folder does not allow.
"""

import io
import math
import struct
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
from numpy.typing import NDArray

from raydal.data.image_folders import commonest_classes, find_image_folder
from raydal.errors import InputError

Arrays = tuple[NDArray[Any], NDArray[Any]]
"""Images and their labels."""
ImageFolder = tuple[Path, Sequence[str]]
"""The folder that holds the class folders, and the classes to read. No classes means all."""

MNIST_SITE = "https://ossci-datasets.s3.amazonaws.com/mnist/"
USPS_SITE = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/"
SVHN_SITE = "http://ufldl.stanford.edu/housenumbers/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    "usps.bz2": "ec16c51db3855ca6c91edd34d0e9b197",
    "usps.t.bz2": "8ea070ee2aca1ac39742fdd1ef5ed118",
    "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
}
_USPS_ROWS = {"usps": 7291, "usps.t": 2007}


def _locate(names: Sequence[str], folders: Sequence[Path], site: str) -> list[Path]:
    """Find each file, compressed or not, in the `folders`, or download it into the first one."""

    def find(name: str) -> Path | None:
        paths = (folder / form for folder in folders for form in (Path(name).stem, name))
        return next((path for path in paths if path.is_file()), None)

    for name in (missing := [name for name in names if not find(name)]):
        import pooch  # slow to import

        try:
            folders[0].mkdir(parents=True, exist_ok=True)
            pooch.get_logger().setLevel("WARNING")
            pooch.retrieve(site + name, f"md5:{CHECKSUMS[name]}", name, folders[0])
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "MD5" in str(error) else type(error).__name__
            raise InputError(
                f"could not download {name} ({cause}): "
                f"fetch {', '.join(missing[missing.index(name) :])} from {site} into {folders[0]}"
            ) from None
    return [find(name) or folders[0] / name for name in names]


def _parse(path: Path, parser: Callable[[bytes], Any]) -> Any:
    try:
        with fsspec.filesystem("file").open(path, compression="infer") as file:
            return parser(file.read())
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (OSError, EOFError, ValueError, struct.error, zlib.error):
        raise InputError(f"{path} is cut off or damaged: delete it to download it again") from None


def _idx(content: bytes) -> NDArray[np.uint8]:
    """Parse an array of bytes in the IDX format, in which MNIST is published."""
    zero, kind, axes = struct.unpack_from(">HBB", content)
    shape = struct.unpack_from(f">{axes}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
    if (zero, kind) != (0, 8) or len(values) != math.prod(shape):
        raise ValueError("not a whole IDX file of bytes")
    return values.reshape(shape)


def _mnist(parts: Sequence[str], folder: Path) -> Arrays:
    names = [f"{part}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1") for part in parts]
    arrays = [_parse(path, _idx) for path in _locate(names, [folder / "MNIST/raw"], MNIST_SITE)]
    images, labels = arrays[: len(parts)], arrays[len(parts) :]
    return np.concatenate(images), np.concatenate(labels).astype(np.int64)


def _colored_mnist(channel: int, folder: Path) -> Arrays:
    """Draw one half of MNIST's training images in one of two channels."""
    images, labels = (np.array_split(array, 2)[channel] for array in _mnist(["train"], folder))
    colored = np.zeros((len(images), 2, *images.shape[1:]), np.uint8)
    colored[:, channel] = images
    return colored, labels


def _libsvm_digits(rows: int, content: bytes) -> Arrays:
    """Parse USPS as LIBSVM publishes it: grey values from -1 to 1, and labels from 1 to 10."""
    from sklearn.datasets import load_svmlight_file  # slow to import

    x, y = load_svmlight_file(io.BytesIO(content), n_features=256, zero_based=False)
    # Text has no length field, so only the count shows a file that was cut at a line's end.
    if len(y) != rows or not content.endswith(b"\n"):
        raise ValueError("not the whole file")
    return (x.toarray().reshape(-1, 16, 16).astype(np.float32) + 1) / 2, y.astype(np.int64) - 1


def _usps(parts: Sequence[str], folder: Path) -> Arrays:
    paths = _locate([f"{part}.bz2" for part in parts], [folder / "USPS", folder], USPS_SITE)
    images, labels = zip(
        *(
            _parse(path, partial(_libsvm_digits, _USPS_ROWS[part]))
            for part, path in zip(parts, paths, strict=True)
        ),
        strict=True,
    )
    return np.concatenate(images), np.concatenate(labels)


def _cropped_digits(content: bytes) -> Arrays:
    """Parse SVHN, whose images are (height, width, channels, rows) and whose label 10 is 0."""
    import scipy.io  # slow to import

    try:
        arrays = scipy.io.loadmat(io.BytesIO(content))
        return arrays["X"].transpose(3, 2, 0, 1), arrays["y"][:, 0].astype(np.int64) % 10
    except (KeyError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise ValueError("not a file of SVHN") from error


def _svhn(parts: Sequence[str], folder: Path) -> Arrays:
    paths = _locate([f"{part}_32x32.mat" for part in parts], [folder / "SVHN", folder], SVHN_SITE)
    images, labels = zip(*(_parse(path, _cropped_digits) for path in paths), strict=True)
    return np.concatenate(images), np.concatenate(labels)


def _image_folder(name: str, domain: str, folder: Path) -> ImageFolder:
    # Copies of Office-Home have "Real_World" where its makers have "Real World".
    for spelling in dict.fromkeys([domain, domain.replace(" ", "_")]):
        if found := find_image_folder(folder / name, spelling):
            return found, ()
    raise InputError(
        f'raydal does not download {name}: put its folder "{domain}", or an archive that holds '
        f"it, into {folder / name}"
    )


def _domainnet_10(domain: str, folder: Path) -> ImageFolder:
    """Keep the ten classes with the most real photos, since QuickDraw's classes are all equal."""
    (path, _), (real, _) = (_image_folder("DomainNet", each, folder) for each in (domain, "real"))
    return path, commonest_classes(real, 10)


def _digits(_folder: Path) -> Arrays:
    from sklearn.datasets import load_digits  # slow to import

    digits = load_digits()
    return digits.images.astype(np.uint8), digits.target


NAMED: dict[str, Callable[[Path], Arrays]] = {
    "digits": _digits,
    "mnist": partial(_mnist, ["train", "t10k"]),
    "mnist:train": partial(_mnist, ["train"]),
    "mnist:test": partial(_mnist, ["t10k"]),
    "usps": partial(_usps, ["usps", "usps.t"]),
    "usps:train": partial(_usps, ["usps"]),
    "usps:test": partial(_usps, ["usps.t"]),
    "svhn": partial(_svhn, ["train", "test"]),
    "svhn:train": partial(_svhn, ["train"]),
    "svhn:test": partial(_svhn, ["test"]),
    "colored-mnist:red": partial(_colored_mnist, 0),
    "colored-mnist:green": partial(_colored_mnist, 1),
}
"""For each data set of arrays, the function that loads it from the data folder."""
_PACS = ("photo", "art_painting", "cartoon", "sketch")
_DOMAINNET = ("real", "quickdraw", "clipart", "infograph", "painting", "sketch")
_OFFICE = ("amazon", "dslr", "webcam")
_OFFICE_HOME = {"art": "Art", "clipart": "Clipart", "product": "Product", "real": "Real World"}
_VISDA = ("train", "validation")
NAMED_IMAGE_FOLDERS: dict[str, Callable[[Path], ImageFolder]] = {
    "pacs:art": partial(_image_folder, "PACS", "art_painting"),
    **{f"pacs:{domain}": partial(_image_folder, "PACS", domain) for domain in _PACS},
    **{f"domainnet:{domain}": partial(_image_folder, "DomainNet", domain) for domain in _DOMAINNET},
    **{f"domainnet-10:{domain}": partial(_domainnet_10, domain) for domain in _DOMAINNET},
    **{f"office-31:{domain}": partial(_image_folder, "Office-31", domain) for domain in _OFFICE},
    **{
        f"office-home:{k}": partial(_image_folder, "Office-Home", v)
        for k, v in _OFFICE_HOME.items()
    },
    **{f"visda:{domain}": partial(_image_folder, "VisDA", domain) for domain in _VISDA},
}
"""For each data set of image files, the function that finds it in the data folder."""
NAMED_PAIRS: dict[str, list[tuple[str, ...]]] = {
    "pacs": [*permutations(_PACS, 2)],
    "office-31": [*permutations(_OFFICE, 2)],
    "office-home": [*permutations(_OFFICE_HOME, 2)],
    "visda": [_VISDA],
    "domainnet-10": [*permutations(_DOMAINNET, 2)],
}
"""For each of those sets, the (source, target) domains on which methods are compared."""


def located(given: str, home: Path) -> str:
    """Resolve a relative path against the folder `home`. A data set's name is returned as it is."""
    return (
        given if given in (*NAMED, *NAMED_IMAGE_FOLDERS) else str(home / Path(given).expanduser())
    )
