import subprocess
import sys

import pytest


@pytest.mark.parametrize('switch', ['enable', 'disable'])
def test_importing_leaves_the_garbage_collector_as_it_was(switch):
    program = (
        f'import gc; gc.{switch}(); before = gc.isenabled(), gc.get_freeze_count()\n'
        'import mmdet_moqt; assert (gc.isenabled(), gc.get_freeze_count()) == before'
    )
    subprocess.run([sys.executable, '-c', program], check=True)
