from importlib.util import find_spec

from support.training_fixtures import wan_directories  # noqa: F401

collect_ignore_glob = [] if find_spec("diffusers") else ["test_*.py"]
