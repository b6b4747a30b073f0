"""A resumable copy puts each source where the user meant, or says why it cannot."""

import pytest


@pytest.mark.parametrize("size", [5, 200_000])
@pytest.mark.parametrize("inner", ["u/f", "u/f/below"])
def test_sources_that_would_share_a_place_are_refused(cluster, root, tmp_path, inner, size):
    (tmp_path / inner).parent.mkdir(parents=True)
    (tmp_path / inner).write_bytes(b"x" * size)
    (tmp_path / "f").write_text("other")
    command = ["put", "--resume", "-f", "--move", "u/", "f", f"{root}/to/"]
    done = cluster.run(*command, cwd=tmp_path, code=1)
    assert f"{root}/to/f: two sources would go there" in done.stderr
    assert (tmp_path / inner).exists()
    assert (tmp_path / "f").exists()
    assert not cluster.fs.listdir(root)


def test_folders_of_one_name_from_two_sources_merge(fs, root, tmp_path):
    for name in ("a/d/one", "d/two"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    fs.put([f"{tmp_path}/a/", tmp_path / "d"], f"{root}/", resume=True)
    assert [entry.path for entry in fs.listdir(f"{root}/d")] == [f"{root}/d/one", f"{root}/d/two"]


def test_the_parent_of_a_link_is_that_of_where_it_leads(cluster, root, tmp_path):
    (tmp_path / "s/sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("s/sub")
    (tmp_path / "s/f").write_text("meant")
    (tmp_path / "f").write_text("other")
    cluster.run("put", "--resume", "--move", "link/../f", f"{root}/f", cwd=tmp_path)
    assert cluster.fs.read_bytes(f"{root}/f") == b"meant"
    assert (tmp_path / "f").read_text() == "other"
    cluster.run("get", "--resume", f"{root}/f", "link/../back", cwd=tmp_path)
    assert (tmp_path / "s/back").read_text() == "meant"
