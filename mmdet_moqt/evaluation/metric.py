"""MMDetection's COCO metric, on the reader's ground truth and for each test set apart."""

import contextlib
import io

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.coco import to_coco
from ..data.reader import read_split
from ..data.records import Split
from ..data.rle import encode_masks
from .summary import PREFIX


@METRICS.register_module()
class InstanceMetric(CocoMetric):
    default_prefix = None

    def __init__(self):
        super().__init__(metric='segm', prefix=PREFIX)
        self.prefix = None

    def process(self, data_batch, data_samples):
        for sample in data_samples:
            p = sample['pred_instances']
            masks = p['masks'] if isinstance(p['masks'], list) else encode_masks(p['masks'])
            self.results.append(
                (sample['img_path'], masks, p['scores'].tolist(), p['labels'].tolist())
            )

    def compute_metrics(self, results):
        by_path = {path: rest for path, *rest in results}
        metrics = {}
        for split in self.dataset_meta['splits']:
            truth = read_split(Split(**split), self.dataset_meta['classes'])
            records = [
                {'image_id': i, 'segmentation': mask, 'score': score, 'category_id': label + 1}
                for i, sample in enumerate(truth.samples, 1)
                for mask, score, label in zip(*by_path.get(sample.path, ()), strict=True)
            ]
            with contextlib.redirect_stdout(io.StringIO()):
                coco = COCO()
                coco.dataset = to_coco(truth)
                coco.createIndex()
                run = COCOeval(coco, coco.loadRes(records) if records else COCO(), 'segm')
                run.evaluate()
                run.accumulate()
                run.summarize()
            for item, value in zip(('', '_50', '_75', '_s', '_m', '_l'), run.stats, strict=False):
                metrics[f'{split["name"]}/{PREFIX}/segm_mAP{item}'] = float(value)
        return metrics
