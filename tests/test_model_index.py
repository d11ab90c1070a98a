from pathlib import Path

import mmengine

import mmdet_moqt

ROOT = Path(mmdet_moqt.__file__).parent / '.mim'


def test_the_index_lists_each_bundled_config_and_claims_nothing_more():
    index = mmengine.load(ROOT / 'model-index.yml')
    listed = []
    for metafile in (mmengine.load(ROOT / path) for path in index['Import']):
        collections = [collection['Name'] for collection in metafile['Collections']]
        for model in metafile['Models']:
            assert model.keys() == {'Name', 'In Collection', 'Config'}
            assert model['In Collection'] in collections
            assert Path(model['Config']).stem == model['Name']
            listed.append(ROOT / model['Config'])
    folders = [ROOT / 'configs' / name for name in ('.', 'ablations', 'baselines')]
    assert sorted(listed) == sorted(path for folder in folders for path in folder.glob('*.py'))
