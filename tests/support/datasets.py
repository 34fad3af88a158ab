"""Dataset directories of empty clips, for the tests of listing and prompt lookup."""

from comfyui_viper.models.errors import ErrorCollector
from comfyui_viper.training.data.dataset import list_examples


def summarize_examples(path):
    """Returns each example's file name, prompt and reference file names. Raises any listing error."""
    errors = ErrorCollector()
    examples = list_examples(path, errors)
    errors.raise_if_any()
    return [(example.video.name, example.prompt, [clip.name for clip in example.references]) for example in examples]


def touch_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def write_files(directory, files):
    touch_files(directory, *files)
    for name, text in files.items():
        (directory / name).write_text(text, "utf-8")
