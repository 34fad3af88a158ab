from comfyui_viper.models.errors import ErrorCollector
from comfyui_viper.training.data.dataset import list_examples
from comfyui_viper.training.data.split import Split
from support.datasets import touch_files, write_files


def partition_directory(split, directory):
    """Returns the training and validation examples. The content hash is a file's text, or its path if it is empty."""
    examples = list_examples(directory, ErrorCollector())
    content_hashes = {clip: clip.read_text() or str(clip) for example in examples for clip in example.group}
    return split.partition_examples(examples, content_hashes, 8)


def test_validation_clips_are_neither_targets_nor_references_in_training(tmp_path):
    touch_files(tmp_path, *(f"{group}/{member}.mp4" for group in range(5) for member in range(4)))
    training, validation = partition_directory(Split(), tmp_path)
    assert (len(training), len(validation)) == (16, 4)
    assert not {example.video for example in validation} & {clip for example in training for clip in example.group}


def test_train_and_test_directories_define_splits_and_not_groups(tmp_path):
    touch_files(tmp_path, "train/a.mp4", "train/b.mp4", "train/clay/c.mp4", "test/clay/d.mp4")
    training, validation = partition_directory(Split(), tmp_path)
    assert [(example.video.name, example.references) for example in training] == [
        ("a.mp4", []),
        ("b.mp4", []),
        ("c.mp4", []),
    ]
    assert [(example.video.name, example.references) for example in validation] == [
        ("d.mp4", [tmp_path / "train/clay/c.mp4"])
    ]


def test_split_is_stable_when_clips_are_added_removed_renamed_edited_or_copied(tmp_path):
    clips = tmp_path / "clips"
    write_files(clips, {f"{index}.mp4": f"clip {index}" for index in range(50)})

    def get_validation_names():
        split = Split.load_if_exists(tmp_path) or Split()
        names = {example.video.name for example in partition_directory(split, clips)[1]}
        split.save(tmp_path)
        return names

    initial_names = get_validation_names()
    write_files(clips, {"00.mp4": "added"})
    assert get_validation_names() == initial_names
    assert len(initial_names) == 8
    renamed, edited, copied, removed, *rest = sorted(initial_names)
    (clips / renamed).rename(clips / "renamed.mp4")
    write_files(clips, {edited: "edited", "copy.mp4": (clips / copied).read_text()})
    (clips / removed).unlink()
    assert get_validation_names() == {"renamed.mp4", edited, copied, "copy.mp4", *rest}
    (clips / "copy.mp4").unlink()
    assert get_validation_names() == {"renamed.mp4", edited, copied, *rest}
