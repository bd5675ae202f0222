"""The suites: their tasks, their papers' protocols, and where their data comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any, NamedTuple

from fieldfit._bench import domains

_Options = Mapping[str, Any]
_SGD = {"optimiser": "sgd"}
MEAN = "mean"  # in a table, the task that stands for all
UNSHIFTED_SHAPES = ("one-class", "97-3", "duplicates", "5")


class PlainModel(NamedTuple):
    """How a model is fine-tuned without fieldfit. With an `arch` of its own, it ignores --arch."""

    arch: str | None = None
    length: int = 1  # in times the usual epochs


# By the ending of their tasks' names.
PLAIN_MODELS = {
    "plain": PlainModel(),
    "long": PlainModel(length=3),
    "no-bn": PlainModel("convnext_atto.d2_in1k"),
}


@dataclass(frozen=True)
class Task:
    """Domains go by their names on disk. `test` is scored, where it is not `target` itself.

    The source model comes from `train`, unless it is fine-tuned in a `plain` loop, or lies in the
    user's folder `own_model`. Only then may there be no `source`. The images of the domain
    `unknown` are mixed into the target, and have no class.
    """

    name: str
    source: str | None
    target: str
    test: str | None = None
    shape: str | None = None
    wrong_prior: bool = False
    arch: str | None = None
    paper_training: _Options = field(default_factory=dict)
    plain: PlainModel | None = None
    own_model: str | None = None
    unknown: str | None = None
    methods: Sequence[str] = ()  # in place of the suite's

    @property
    def is_own(self) -> bool:
        """Whether its model was trained without fieldfit, as far as the task knows."""
        return bool(self.plain or self.own_model)


@dataclass(frozen=True)
class Suite:
    """The `paper_` options are those of `train`, of `adapt` and of testing in the papers.

    A suite that `scores_fresh` keeps images from adaptation, and scores them too. Its tables also
    have the simple baselines.
    """

    tasks: Sequence[Task]
    read: domains.Reader
    origin: str
    arch: str
    methods: Sequence[str] = ("shot", "es", "kshot", "eks", "auto")
    priors: Sequence[str] = ("none", "UB(0)")
    gamma: float = 1.0
    paper_training: _Options = field(default_factory=lambda: {"resize": "margin", **_SGD})
    paper_adapting: _Options = field(default_factory=lambda: {"epochs": 15, **_SGD})
    paper_testing: _Options = field(default_factory=dict)
    scores_fresh: bool = False


_CRST_SETTINGS = {
    "statistics": "source",
    "match_colours": False,
    "epochs_per_round": 2,
    "energy": "paper",
}
_PAPERS_RESNET, _SMALL_RESNET = "resnet50.tv_in1k", "resnet18.a1_in1k"
_OFFICE = "Office-31 is at https://faculty.cc.gatech.edu/~judy/domainadapt/."
_SELF_TRAINING = ("bn", "auto", "cbst", "cbst-ebm", "crst", "crst-ebm")


def _pairs(*names: str, train: str = "", test: str = "") -> list[Task]:
    return [
        Task(f"{a[0]}-{b[0]}".upper(), a + train, b + train, b + test if test else None)
        for a, b in permutations(names, 2)
    ]


def _digits(source: str, target: str, arch: str | None = None) -> Task:
    augment = {"augment": "shift,rotate" if source == "usps" else "none"}
    splits = f"{source}/train", f"{target}/train", f"{target}/test"
    return Task(f"{source}-{target}".upper(), *splits, arch=arch, paper_training=augment)


def plain_twin(task: Task, kind: str = "plain") -> Task:
    return replace(task, name=f"{task.name}-{kind}", plain=PLAIN_MODELS[kind])


def _with_plain_twins(*tasks: Task) -> list[Task]:
    return [*tasks, *map(plain_twin, tasks)]


def _unshifted(domain: str, prefix: str = "", arch: str | None = None) -> list[Task]:
    return [Task(prefix + s, domain, domain, shape=s, arch=arch) for s in UNSHIFTED_SHAPES]


SUITES = {
    "office31": Suite(
        _pairs("amazon", "dslr", "webcam"),
        domains.class_folders,
        _OFFICE,
        _PAPERS_RESNET,
        gamma=0.2,
    ),
    "office31-open": Suite(
        [
            replace(task, unknown=task.target.replace("/shared", "/unknown"))
            for task in _pairs("amazon", "dslr", "webcam", train="/shared")
        ],
        domains.open_set_office,
        _OFFICE,
        _PAPERS_RESNET,
        ("shot", "auto"),
        priors=("none",),
        gamma=0.2,
    ),
    "office-home": Suite(
        _pairs("Art", "Clipart", "Product", "Real*World"),
        domains.class_folders,
        "Office-Home is at https://www.hemanthdv.org/officeHomeDataset.html.",
        _PAPERS_RESNET,
        gamma=1.5,
    ),
    "domainnet40": Suite(
        _pairs("clipart", "painting", "real", "sketch", train="_train", test="_test"),
        domains.domainnet_list,
        "It needs the cleaned domains from https://ai.bu.edu/M3SDA/, and the lists "
        "DOMAIN_{train,test}_mini.txt from https://github.com/tsun/KUDA.",
        _PAPERS_RESNET,
    ),
    "digits": Suite(
        [_digits("svhn", "mnist", "dtn"), _digits("mnist", "usps"), _digits("usps", "mnist")],
        domains.torchvision_digits,
        "torchvision.datasets.MNIST, USPS and SVHN fetch it, given that folder and download=True.",
        "lenet",
        paper_training={"epochs": 30, **_SGD},
        paper_adapting={"epochs": 30, "augment": "none", **_SGD},
    ),
    "pacs": Suite(
        _pairs("art_painting", "cartoon", "photo", "sketch"),
        domains.class_folders,
        "PACS is at https://sketchx.eecs.qmul.ac.uk/downloads/.",
        _SMALL_RESNET,
        paper_training={},
        paper_adapting={},
    ),
    "camvid": Suite(
        [Task("day-dusk", "day", "dusk"), Task("day-holdout", "day", "day-holdout")],
        domains.folder,
        "CamVid is at http://mi.eng.cam.ac.uk/research/projects/VideoRec/CamVid/. Split it into "
        "day, day-holdout and dusk, each with images/ and masks/, beside a classes.txt.",
        "fpn",
        _SELF_TRAINING,
        priors=("none",),
        paper_training={},
        paper_adapting={},
    ),
    "gta5-cityscapes": Suite(
        [Task("GTA5-Cityscapes", "[gG][tT][aA]5", "leftImg8bit/train", "leftImg8bit/val")],
        domains.folder,
        "It needs gta5/ from https://download.visinf.tu-darmstadt.de/data/from_games/, and "
        "leftImg8bit/ and gtFine/ from https://www.cityscapes-dataset.com.",
        "deeplabv2",
        _SELF_TRAINING,
        priors=("none",),
        paper_training={"batch_size": 2},
        paper_adapting={
            "settings": _CRST_SETTINGS,
            "rate": 5e-4,
            "batch_size": 2,
            "epochs": 6,
            **_SGD,
        },
        paper_testing={"test_scales": (0.5, 0.75, 1.0), "test_flip": True},
    ),
    "stress": Suite(
        _with_plain_twins(
            *(Task(shape, "amazon", "webcam", shape=shape) for shape in ("skewed", "third", "100")),
            Task("no-shift", "amazon", "amazon", shape="held-out"),
            Task("wrong-prior", "amazon", "webcam", wrong_prior=True),
            *_unshifted("amazon"),
            *_unshifted(domains.DEMO_DIGITS, "digits-", "lenet"),
        ),
        domains.stress_domain,
        _OFFICE,
        _SMALL_RESNET,
        paper_training={},
        paper_adapting={},
        scores_fresh=True,
    ),
    "field": Suite(
        (),  # its tasks are the pairs that lie in --data
        domains.pair_side,
        "It needs folders NAME/source and NAME/target, each with one folder of images for each "
        "class, or with images/ and masks/. A model in NAME/model may stand in for NAME/source.",
        _SMALL_RESNET,
        ("shot", "auto"),
        priors=("none",),
        paper_training={},
        paper_adapting={},
        scores_fresh=True,
    ),
}
