"""Where each data set is published, the hashes of its files, and whom to credit."""

from collections.abc import Callable
from dataclasses import dataclass

from noisygraph.datasets.formats import Parts, parse_gnn_benchmark, parse_planetoid

_PLANETOID = "https://github.com/kimiyoung/planetoid/raw/af6abf468a772cc055bec88c52e4d6f51b7c37e3"
_SHCHUR = "https://github.com/shchur/gnn-benchmark/raw/1e72912a0810cdf27ae54fd589a3b43358a2b161"


@dataclass(frozen=True)
class Entry:
    """A data set. `files` maps names to git blob ids, in the order in which `parse` takes them."""

    address: str
    files: dict[str, str]
    parse: Callable[..., Parts]
    split: str
    credit: str


def _planetoid(name: str, credit: str, **pins: str) -> Entry:
    files = {f"ind.{name}.{part.replace('_', '.')}": pin for part, pin in pins.items()}
    split = "Yang et al. 2016: 20 nodes a class to train, 500 to validate, 1,000 to test"
    return Entry(f"{_PLANETOID}/data/", files, parse_planetoid, split, credit)


def _gnn_benchmark(file: str, pin: str, credit: str) -> Entry:
    split = "one fixed random draw: 20 nodes a class to train, 30 to validate, the rest to test"
    return Entry(f"{_SHCHUR}/data/npz/", {file: pin}, parse_gnn_benchmark, split, credit)


CATALOGUE = {
    "cora": _planetoid(
        "cora",
        "Sen et al. 2008",
        allx="44d53b1fece343538e45592caac521d73c6f98d6",
        ally="04fbd0b083d09341fcf16b395c642329637f0542",
        graph="4d3bf85dfc8b1c105a2c995597a1b3eed6947925",
        test_index="ded8092db4cd767a367eebe09003b954a5316f24",
        tx="6e856d777401ee15dc8619db76c97d0a40ba2d60",
        ty="da1734ab670b5c8ecee78a9c30b35566df916f4b",
        y="58e30ef120d3553cfaac33ff28c6b5436dbef661",
    ),
    "citeseer": _planetoid(
        "citeseer",
        "Sen et al. 2008",
        allx="592091071ac35b78599c722d0e60b1c655711728",
        ally="7503f81a0b6ac1cc21cb5a97073542a6b1dfe99c",
        graph="a01dca663d0103c130f525017a4a9c313037e286",
        test_index="62d9e3d5ed53c66b069125af98529d76c70d9b3e",
        tx="b2aff18aa1fc6f4f5e8c64db7643b59b24e42584",
        ty="3795f79df0cd1123f4478b77c148a5fbacc4cefb",
        y="e857ac49b611da98e101a068cf4855350274f68a",
    ),
    "pubmed": _planetoid(
        "pubmed",
        "Namata et al. 2012",
        allx="3b86bccf08111c37c632a9dd8ab63db25ea76361",
        ally="4c8bcdc80882dd225fe4dd4fafd723baa616ac97",
        graph="76eb87e628a6b9d43fc31ea42c8c6c8f3e52b404",
        test_index="41f6befcb7750cc4858cb852f2b349a9598cb2f4",
        tx="eee4f3c988fde0da87a9ec7b01ca5e7863c1b1f1",
        ty="225a0bb9bb6430e3925d04688daf6a0da964c07a",
        y="e86670576c85340eeb2271b3c918bfa89322b2cf",
    ),
    "photo": _gnn_benchmark(
        "amazon_electronics_photo.npz",
        "97323743cb56aca9dd611f5b4b46862c1c9c6bd9",
        "McAuley et al. 2015; Shchur et al. 2018",
    ),
    "computers": _gnn_benchmark(
        "amazon_electronics_computers.npz",
        "8120e4148a330b3fafe37c4476823302d9d834b9",
        "McAuley et al. 2015; Shchur et al. 2018",
    ),
    "cs": _gnn_benchmark(
        "ms_academic_cs.npz",
        "9bdd7da943d86b74297e8d32e99eb64245b52835",
        "Shchur et al. 2018",
    ),
    "physics": _gnn_benchmark(
        "ms_academic_phy.npz",
        "8d8bc12e29aa67f6753a712080eae81079bd7d01",
        "Shchur et al. 2018",
    ),
}
