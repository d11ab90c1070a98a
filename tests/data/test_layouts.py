import numpy as np
import pytest

from mmdet_moqt.data import DataError, apply_data, check_config
from mmdet_moqt.data.layouts import find_splits
from tests import data_files as files
from tests.data_files import ap_of_true_masks, base_config

NAMES = ('COD10K-CAM-1.jpg', 'COD10K-CAM-2.jpg')
NON_CAM = 'COD10K-NonCAM-3.jpg'
YOLO = ''.join(
    f'{label} ' + ' '.join(map(str, np.divide(files.polygon(box), (60, 40) * 4))) + '\n'
    for label, box in enumerate(files.BOXES)
)
PROTOCOL = {'COD10K': 100, 'NC4K': 100}
COD10K_LAYOUTS = {
    'official': """COD10K-v3/Train/Image COD10K-v3/Train/CAM_Instance_Train.json
        COD10K-v3/Test/Image COD10K-v3/Test/CAM_Instance_Test.json NC4K/Imgs NC4K/Instance""",
    'official without json': """COD10K-v3/Train/Image COD10K-v3/Train/GT_Instance
        COD10K-v3/Test/Image COD10K-v3/Test/GT_Instance NC4K/Imgs NC4K/Instance""",
    'OSFormer': """COD10K-v3/Train/Image COD10K-v3/annotations/train_instance.json
        COD10K-v3/Test/Image COD10K-v3/annotations/test2026.json NC4K/Imgs NC4K/nc4k_test.json""",
    'DCNet': """COD10K/Train_Image_CAM COD10K/annotations/train_instance.json COD10K/Test_Image_CAM
        COD10K/annotations/test2026.json NC4K/test/image NC4K/nc4k_test.json""",
    'SINet': """TrainDataset/Imgs TrainDataset/GT TestDataset/COD10K/Imgs TestDataset/COD10K/GT
        TestDataset/NC4K/Imgs TestDataset/NC4K/Instance""",
}
OTHER_LAYOUTS = {
    'plain': 'train/images train.json val/images val.json',
    'COCO': """train2017 annotations/instances_train2017.json
        val2017 annotations/instances_val2017.json""",
    'Roboflow': 'train train/_annotations.coco.json valid valid/_annotations.coco.json',
    'CVAT': """images/Train annotations/instances_Train.json
        images/val annotations/instances_val.json""",
    'json in each split': 'train train/coco.json val val/coco.json',
    'YOLO by split': 'train/images train/labels val/images val/labels',
    'YOLO by kind': 'images/train labels/train images/val labels/val',
    'masks by split': 'train/images train/masks val/Imgs val/GT',
    'masks by kind': 'images/train masks/train images/val masks/val',
}


def write_layout(root, layout, names=NAMES):
    """`layout` is pairs of paths: an image folder, then its annotations."""
    paths = layout.split()
    for images, labels in zip(paths[::2], paths[1::2], strict=True):
        files.write_images(root / images, names)
        if labels.endswith('.json'):
            document = files.coco_document(names, [(4, 'moth'), (9, 'frog')])
            document['annotations'] = document['annotations'][:4]
            files.write_json(root / labels, document)
            continue
        (root / labels).mkdir(parents=True, exist_ok=True)
        for name in names:
            if 'labels' in labels:
                (root / labels / name).with_suffix('.txt').write_text(YOLO)
                continue
            values = np.array([1, 2] if 'Instance' in labels else [255, 255]) * (name != NON_CAM)
            mask = np.tensordot(values, files.box_masks(), 1).astype(np.uint8)
            files.save((root / labels / name).with_suffix('.png'), mask)


@pytest.mark.parametrize('name', COD10K_LAYOUTS)
def test_cod10k_layouts_have_one_class_and_no_noncam(tmp_path, monkeypatch, name):
    write_layout(tmp_path / 'data', COD10K_LAYOUTS[name], (*NAMES, NON_CAM))
    assert ap_of_true_masks(tmp_path / 'data') == PROTOCOL
    samples = files.training_samples(tmp_path / 'data')
    assert [sample['gt_bboxes_labels'].tolist() for sample in samples] == [[0, 0]] * 2
    monkeypatch.chdir(tmp_path)  # Without --data.
    check_config(base_config(), training=True)
    assert ap_of_true_masks(base_config()) == PROTOCOL


@pytest.mark.parametrize('name', OTHER_LAYOUTS)
def test_other_layouts_keep_their_classes(tmp_path, name):
    write_layout(tmp_path, OTHER_LAYOUTS[name])
    files.write_json(tmp_path / 'metrics.json', {'val': {'AP': 1}})
    labels = [0, 0] if 'masks' in name else [0, 1]
    cfg = apply_data(base_config(), tmp_path)
    assert cfg.model.head.num_classes == max(labels) + 1
    assert ap_of_true_masks(cfg, labels=labels) == {'valid' if name == 'Roboflow' else 'val': 100}
    assert files.training_samples(tmp_path)[0]['gt_bboxes_labels'].tolist() == labels


def test_published_annotations_come_before_the_official_ones(tmp_path):
    for name in ('official', 'official without json', 'OSFormer'):
        write_layout(tmp_path, COD10K_LAYOUTS[name])
    found = [split.annotations.rpartition('/')[2] for split in find_splits(tmp_path)]
    assert found == ['train_instance.json', 'test2026.json', 'nc4k_test.json']


def test_cod10k_without_nc4k_is_scored_with_a_warning(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr('mmdet_moqt.data.layouts._warn', warnings.append)
    write_layout(tmp_path / 'data', ' '.join(COD10K_LAYOUTS['OSFormer'].split()[:4]))
    monkeypatch.chdir(tmp_path)
    for data in (base_config(), tmp_path / 'data', tmp_path / 'data' / 'COD10K-v3'):
        warnings.clear()
        assert ap_of_true_masks(data) == {'COD10K': 100}
        assert 'NC4K was not found' in warnings[0]


def test_absent_cod10k_says_what_goes_where(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError) as error:
        check_config(base_config(), training=True)
    for text in (
        f'{tmp_path}/data/COD10K-v3/annotations/train_instance.json',
        'nc4k_test',
        'OSFormer',
    ):
        assert str(error.value).count(text) == 1


def test_named_beats_json_beats_yolo_beats_masks(tmp_path):
    for labels in ('val/masks', 'val/labels', 'val.json', 'val/_annotations.coco.json'):
        write_layout(tmp_path, f'val/images {labels}')
        assert [split.annotations for split in find_splits(tmp_path)] == [str(tmp_path / labels)]


@pytest.mark.parametrize(
    'layout',
    [
        'val/images val.json val/images annotations/val.json',
        'val/images val/masks val/images val/GT',
        'val2017 annotations/instances_val2017.json test test/_annotations.coco.json',
        'COD10K/Test/Image COD10K/Test/GT_Instance COD10K-v3/Test/Image COD10K-v3/Test/GT_Instance',
    ],
)
def test_a_tie_names_both_readings(tmp_path, layout):
    write_layout(tmp_path, layout)
    with pytest.raises(DataError, match='two ways') as error:
        find_splits(tmp_path)
    assert all(labels in str(error.value) for labels in layout.split()[1::2])


def test_a_split_without_its_images_is_not_passed_over(tmp_path):
    files.write_plain(tmp_path, 'train')
    files.write_json(tmp_path / 'val.json', files.coco_document())
    with pytest.raises(DataError, match=r'a\.png is missing'):
        ap_of_true_masks(tmp_path)


def test_a_folder_too_high_gets_a_hint(tmp_path):
    files.write_plain(tmp_path / 'moths')
    with pytest.raises(DataError, match=r'Did you mean .*moths\?'):
        find_splits(tmp_path)


def test_roboflow_placeholder_category_is_no_class(tmp_path):
    document = files.coco_document(categories=[(1, 'moth')])
    document['categories'][0]['supercategory'] = 'My-Project'
    document['categories'].insert(0, {'id': 0, 'name': 'My-Project', 'supercategory': 'none'})
    files.write_plain(tmp_path, 'train', document)
    assert apply_data(base_config(), tmp_path).train_dataloader.dataset.metainfo.classes == ['moth']


@pytest.mark.parametrize(
    ('file', 'text'),
    [
        ('data.yaml', 'names: [moth, no]'),
        ('mine.yml', '\ufeffnames:\r\n  0: moth\r\n  1: no\r\n'),
        ('classes.txt', 'moth\nno\n\n'),
    ],
)
def test_yolo_class_names(tmp_path, file, text):
    write_layout(tmp_path, OTHER_LAYOUTS['YOLO by kind'])
    (tmp_path / file).write_text(text, encoding='utf-8')
    (tmp_path / 'labels/val/COD10K-CAM-1.txt').write_bytes(
        ('\ufeff' + YOLO.replace('\n', ' \r\n\r\n')).encode()
    )
    assert ap_of_true_masks(tmp_path, labels=[1, 0], classes=['no', 'moth']) == {'val': 100}


@pytest.mark.parametrize(
    ('line', 'message'),
    [
        ('0 0.5 0.5 0.2 0.2', 'a box'),
        ('0 4 6 22 6 22 20', 'from 0 to 1'),
        ('0 0,1 0,1 0,5 0,1 0,5 0,5', 'decimal points'),
        ('0 0.1 0.1 0.5 0.1 0.5 0.5 0.93', 'x, y pairs'),
        ('2 0.1 0.1 0.5 0.1 0.5 0.5', 'no class 2'),
    ],
)
def test_broken_yolo_lines_are_named(tmp_path, line, message):
    write_layout(tmp_path, 'val/images val/labels')
    (tmp_path / 'data.yaml').write_text('names: [moth, frog]')
    (tmp_path / 'val/labels/COD10K-CAM-1.txt').write_text(YOLO + line)
    with pytest.raises(DataError, match=rf'CAM-1\.txt, line 3: .*{message}'):
        ap_of_true_masks(tmp_path)
