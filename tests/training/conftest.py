from importlib.util import find_spec
from pathlib import Path

from support.training_fixtures import grouped_clips, renderer, wan_directories, write_test_config  # noqa: F401

if not find_spec("diffusers"):  # only the loop works without the train extra
    collect_ignore = [str(path) for path in Path(__file__).parent.rglob("test_*.py") if path.name != "test_loop.py"]
