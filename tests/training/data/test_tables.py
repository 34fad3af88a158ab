import pytest

from comfyui_viper.models.errors import ViperError
from support.datasets import summarize_examples, touch_files, write_files


@pytest.mark.parametrize(
    "table",
    [
        'video,prompt,reference\nv/a.mp4,"Falls, then; ""rests""",v/b.mp4\nv/b.mp4,,\n',
        '\ufeffsep=;\r\nVideo; Prompt ;Reference\r\nv\\a.mp4;"Falls, then; ""rests""";v\\b.mp4\r\n;;\r\nv\\b.mp4;;\r\n',
        'Clips\t\t\n\n\treference\tprompt\tvideo\n1\t./v/b.mp4\t"Falls,\nthen; ""rests"""\tv/a.mp4\n2\t\t\tv/b.mp4',
    ],
)
def test_spreadsheet_export_formats_are_parsed(tmp_path, table):
    touch_files(tmp_path, "v/a.mp4", "v/b.mp4")
    (tmp_path / "metadata.csv").write_bytes(table.encode())
    expected = [("a.mp4", 'Falls, then; "rests"', ["b.mp4"]), ("b.mp4", "", [])]
    assert summarize_examples(tmp_path) == summarize_examples(tmp_path / "metadata.csv") == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"movie,prompt\na.mp4,x", "no column named video"),
        (b"video,label\na.mp4,x", "no column named prompt, only label"),
        (b"video,prompt,physics group\na.mp4,x,y", "column physics_group.*group"),
        (b"video,prompt,ref clip\na.mp4,x,y", "column ref_clip.*reference"),
        (b"video,prompt,refrence\na.mp4,x,a.mp4", "column refrence.*reference"),
        (b"video,prompt\na.mp4,falls, then rests", "line 2: there are too many cells"),
        (b'video,prompt\na.mp4,"falls\na.mp4,x', "line 3.*quotes"),
        (
            b"video,prompt\nx.mp4,a\n,b\na.mp4,c",
            "(?s)line 2: there is no clip 'x.mp4'.*line 3: the video cell is empty",
        ),
        (b"video,prompt,reference\na.mp4,x,./a.mp4", "its own reference"),
        ("video,prompt\na.mp4,café".encode("cp1252"), "CSV UTF-8"),
        ("video,prompt\na.mp4,x".encode("utf-16-le"), "CSV UTF-8"),
        (b"video,prompt\n", "has no clips"),
    ],
)
def test_csv_errors_are_reported(tmp_path, table, message):
    touch_files(tmp_path, "a.mp4")
    (tmp_path / "metadata.csv").write_bytes(table)
    with pytest.raises(ViperError, match=message):
        summarize_examples(tmp_path)


def test_decomposed_unicode_paths_match_composed_file_names(tmp_path):
    touch_files(tmp_path, "caf\u00e9.mp4")
    (tmp_path / "metadata.csv").write_bytes("video,prompt\ncafe\u0301.mp4,Drops".encode())
    assert [prompt for _, prompt, _ in summarize_examples(tmp_path)] == ["Drops"]


def test_integer_and_float_group_ids_are_equal(tmp_path):
    rows = '{"video": "a.mp4", "group": 1}\n{"video": "b.mp4", "group": 1.0}'
    write_files(tmp_path, {"a.mp4": "", "b.mp4": "", "metadata.jsonl": rows})
    assert summarize_examples(tmp_path) == [("a.mp4", "", ["b.mp4"]), ("b.mp4", "", ["a.mp4"])]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"video": "a.mp4",}', "line 2: this is not JSON"),
        ('"a.mp4"', "line 2: this is not an object"),
        ('{"video": "a.mp4", "prompt": ["x", "y"]}', "line 2: prompt is not one text"),
    ],
)
def test_json_errors_are_reported(tmp_path, line, message):
    write_files(tmp_path, {"a.mp4": "", "metadata.jsonl": '{"video": "a.mp4", "prompt": "x"}\n' + line})
    with pytest.raises(ViperError, match=message):
        summarize_examples(tmp_path)
