"""The analysis report: from a model's results on each test set to one HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np

from ..data.images import read_image
from ..data.records import Annotations, Sample
from ..data.rle import Rle, decode_masks
from ..evaluation import Detection, Matches, average_precisions
from ..version import __version__
from . import plots
from .overlay import draw_instances
from .pictures import jpeg_uri, shrink

PICTURE_SIDE = 400
_EXAMPLES = 6
_SIZES = {
    's': ('Small: under 32² px', 0, 32**2),
    'm': ('Medium: 32² to 96² px', 32**2, 96**2),
    'l': ('Large: over 96² px', 96**2, np.inf),
}
_COUNTS = {'1': (1, 1), '2': (2, 2), '3': (3, 3), '4 or more': (4, np.inf)}


class ExpertStudy(NamedTuple):
    """AP from 0 to 100 on some images, and its loss and standard error without each expert."""

    images: int
    ap: float
    losses: dict[tuple[int, int] | None, tuple[float, float]]  # By (layer, expert); None is all.


@dataclass
class SplitResults:
    """A model's predictions on one test set and, for MoQT, what its parts did."""

    name: str
    truth: Annotations
    predictions: Sequence[Sequence[Detection]]
    matches: Matches
    gates: np.ndarray | None = None  # (images, L, M + 1)
    experts: ExpertStudy | None = None
    # For a few image names, rows of captioned pictures.
    insides: dict[str, dict[str, dict[str, np.ndarray]]] = field(default_factory=dict)


def render_page(facts: Mapping[str, str], splits: Sequence[SplitResults], score_thr: float) -> str:
    """A page that needs no other file. `facts` describe the run."""
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters.update(jpeg=lambda image: jpeg_uri(shrink(image, PICTURE_SIDE)), percent=_percent)
    template = pages.from_string(files(__package__).joinpath('analysis.html').read_text('utf-8'))
    sections = [_section(split, score_thr) for split in splits]
    return template.render(facts=facts, sections=sections, thr=score_thr, version=__version__)


def rank_images(split: SplitResults, score_thr: float) -> list[tuple[int, float]]:
    """Images with instances, best first, each with its F1 averaged over the IoU thresholds."""
    matches, counts = split.matches, np.array([sample.count for sample in split.truth.samples])
    kept = matches.scores >= score_thr
    found, wrong = (
        np.bincount(matches.images[kept], flags.mean(0)[kept], len(counts))
        for flags in (matches.hits, matches.misses)
    )
    f1 = 2 * found / np.maximum(found + wrong + counts, 1)
    # Of images with no hit, the one with the most false alarms is the worst.
    return [(i, float(f1[i])) for i in np.lexsort((wrong, -f1)).tolist() if counts[i]]


def _section(split: SplitResults, score_thr: float) -> dict[str, Any]:
    truth, matches = split.truth, split.matches
    counts = np.array([sample.count for sample in truth.samples])
    shown = [[found for found in each if found.score >= score_thr] for each in split.predictions]
    alarms = [i for i in np.flatnonzero(counts == 0).tolist() if shown[i]]
    alarms.sort(key=lambda index: -shown[index][0].score)
    section: dict[str, Any] = {
        'split': split,
        'instances': counts.sum(),
        'empty': np.count_nonzero(counts == 0),
        'alarms': len(alarms),
        'alarm_pictures': {
            truth.samples[i].name: _pictures(truth.samples[i], shown[i], truth.classes)[1]
            for i in alarms[: 2 * _EXAMPLES]
        },
        'gate_plot': None if split.gates is None else plots.gate_plot(split.gates),
    }
    if not counts.any():
        return section

    scores = average_precisions(truth, split.predictions, classwise=True)
    ranked = rank_images(split, score_thr)
    best = ranked[: min(_EXAMPLES, -(-len(ranked) // 2))]
    worst = ranked[len(best) :][::-1][:_EXAMPLES]
    instances = [each for sample in truth.samples for each in sample.instances if not each.crowd]
    groups = {name: (low <= counts) & (counts <= high) for name, (low, high) in _COUNTS.items()}
    return section | {
        'scores': scores,
        'rates': plots.detection_rates(matches, np.array([score_thr])),
        'precision_recall': plots.precision_recall_plot(matches),
        'f1': plots.f1_plot(matches, score_thr),
        'by_size': [
            (name, sum(low <= i.area < high for i in instances), scores[f'segm_mAP_{key}'])
            for key, (name, low, high) in _SIZES.items()
        ],
        'by_count': [
            (name, chosen.sum(), matches.average_precision(chosen.astype(float)))
            for name, chosen in groups.items()
        ],
        'by_class': [
            (name, sum(i.label == label for i in instances), scores[f'{name}_precision'])
            for label, name in enumerate(truth.classes)
        ],
        'galleries': {
            title: [
                (truth.samples[i].name, f1, *_pictures(truth.samples[i], shown[i], truth.classes))
                for i, f1 in images
            ]
            for title, images in (('Best images', best), ('Worst images', worst))
        },
    }


def _pictures(
    sample: Sample, found: Sequence[Detection], classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """An image with its ground truth, and with its predictions."""
    image = shrink(read_image(sample.path), PICTURE_SIDE)

    def draw(instances: Sequence[Any], scores: list[float] | None) -> np.ndarray:
        masks = [_small_mask(instance.mask) for instance in instances]
        return draw_instances(image, masks, [i.label for i in instances], scores, classes)

    return draw(sample.instances, None), draw(found, [each.score for each in found])


def _small_mask(mask: Rle) -> np.ndarray:
    return shrink(decode_masks([mask], mask['size'])[0] * np.uint8(255), PICTURE_SIDE) > 127


def _percent(share: float) -> str:
    return f'{100 * share:.1f}' if share >= 0 else '–'  # Undefined is NaN or -1.
