"""Stored privacy masks survive concurrent edits, renames and the loss of the database."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.config.arguments import add_url_cameras
from shiftwatch.config.camera_url import parse_camera_url
from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.renames import follow_renames
from shiftwatch.config.schema import Config
from shiftwatch.config.stored import StoredCamera, StoredSettings
from shiftwatch.core.data_directory import LOCK_FILE
from shiftwatch.core.errors import UserError
from shiftwatch.offline.camera_settings import (
    load_analysis_config,
    load_event_masks,
    load_stream_masks,
)
from shiftwatch.store import settings
from shiftwatch.store.database import Database

LEFT = [[0.0, 0.0], [0.5, 0.0], [0.5, 1.0]]
RIGHT = [[0.5, 0.0], [1.0, 0.0], [1.0, 1.0]]


def save_values(directory, version=None, camera="Porch", **values):
    with Database(directory, create=True) as database:
        return settings.save_overrides(database, camera, AnalysisConfig(**values), version)


def load_masks(directory, camera="Porch"):
    return settings.load_settings(directory).get_overrides(camera).get("privacy")


def build_urls(**paths):
    return {name: parse_camera_url(f"rtsp://192.0.2.1/{path}") for name, path in paths.items()}


def build_masked_settings(**paths):
    """Returns settings in which the camera A has the mask LEFT."""
    stored = StoredSettings()
    follow_renames(stored, build_urls(**paths))
    stored.cameras["A"].overrides = {"privacy": [LEFT]}
    return stored


def build_legacy_settings(*names):
    camera = {"overrides": {"privacy": [LEFT]}, "is_configured": True}
    return StoredSettings(cameras={name: StoredCamera(**camera) for name in names})


def test_stale_version_is_refused(tmp_path):
    stale_version = settings.load_settings(tmp_path).get_version("Porch")
    version = save_values(tmp_path, stale_version, privacy=[LEFT])
    with pytest.raises(settings.SettingsConflictError, match="changed elsewhere"):
        save_values(tmp_path, stale_version, privacy=[RIGHT])
    assert load_masks(tmp_path) == [LEFT]
    save_values(tmp_path, version, privacy=[])
    assert load_masks(tmp_path) == []


def test_write_without_version_may_add_but_not_remove_masks(tmp_path):
    save_values(tmp_path, privacy=[LEFT])
    save_values(tmp_path, alerts_per_day=3)
    with pytest.raises(settings.SettingsConflictError, match="remove a privacy mask"):
        save_values(tmp_path, privacy=[RIGHT])
    save_values(tmp_path, privacy=[RIGHT, LEFT])
    assert load_masks(tmp_path) == [RIGHT, LEFT]


@pytest.mark.parametrize("content", [b"", b"damaged" * 999, "older copy"], ids=len)
def test_masks_survive_the_database(tmp_path, content):
    save_values(tmp_path, alerts_per_day=3)
    if content == "older copy":
        content = (tmp_path / "events.db").read_bytes()
    save_values(tmp_path, privacy=[LEFT])
    (tmp_path / "events.db").write_bytes(content)
    assert len(load_analysis_config(tmp_path, Config(), "Porch").privacy) == 1


def test_masks_survive_the_settings_file(tmp_path):
    save_values(tmp_path, privacy=[LEFT])
    (tmp_path / LOCK_FILE).touch()
    (tmp_path / settings.SETTINGS_FILE).unlink()
    assert len(load_analysis_config(tmp_path, Config(), "Porch").privacy) == 1


@pytest.mark.parametrize("content", [b"", b"damaged" * 999], ids=len)
def test_loss_of_both_copies_withholds_images_until_confirmed(tmp_path, content):
    (tmp_path / LOCK_FILE).touch()
    (tmp_path / "events.db").write_bytes(content)
    settings.initialize_settings(tmp_path)
    (tmp_path / "events.db").unlink()
    save_values(tmp_path, alerts_per_day=3)
    with pytest.raises(UserError, match="confirm-masks"):
        load_analysis_config(tmp_path, Config(), "Porch")
    with pytest.raises(UserError, match="confirm-masks"):
        load_stream_masks(tmp_path, Config(), ["Porch"], build_urls(A=1)["A"])
    settings.confirm_masks(tmp_path, "Porch")
    assert load_analysis_config(tmp_path, Config(), "Porch").alerts_per_day == 3
    assert settings.load_settings(tmp_path).is_withheld("Gate")


@pytest.mark.parametrize("content", ["", "{", '{"cameras": {"A": {"overrides": {"privacy": 1}}}}'])
def test_damaged_settings_file_withholds_images(tmp_path, content):
    save_values(tmp_path, privacy=[LEFT])
    (tmp_path / settings.SETTINGS_FILE).write_text(content)
    assert settings.load_settings(tmp_path).is_withheld("Porch")
    assert load_masks(tmp_path) == [LEFT]


def test_new_data_directory_withholds_nothing(tmp_path):
    assert not settings.load_settings(tmp_path / "missing").is_withheld("Porch")
    settings.initialize_settings(tmp_path)
    (tmp_path / LOCK_FILE).touch()
    assert not settings.load_settings(tmp_path).is_withheld("Porch")


def test_merge_keeps_the_masks_of_both_directories(tmp_path):
    save_values(tmp_path / "old", privacy=[LEFT], alerts_per_day=3)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    version = settings.load_settings(tmp_path / "new").get_version("Porch")
    save_values(tmp_path / "new", version, privacy=[RIGHT], alerts_per_day=5)
    settings.merge_settings(tmp_path / "old", tmp_path / "new")
    overrides = settings.load_settings(tmp_path / "new").get_overrides("Porch")
    assert overrides == {"privacy": [RIGHT, LEFT], "alerts_per_day": 5}


def test_swapped_names_swap_settings():
    stored = build_masked_settings(A=1, B=2)
    assert follow_renames(stored, build_urls(A=2, B=1)) == {"A": "B", "B": "A"}
    assert (stored.get_overrides("A"), stored.get_overrides("B")) == ({}, {"privacy": [LEFT]})
    assert follow_renames(stored, build_urls(A=2, B=1)) == {}


def test_new_url_under_the_same_name_keeps_settings():
    stored = build_masked_settings(A=1)
    assert follow_renames(stored, build_urls(A=2)) == {}
    assert stored.get_overrides("A") == {"privacy": [LEFT]}
    assert not stored.is_withheld("A")


def test_new_name_and_url_together_withhold_images():
    stored = build_masked_settings(A=1, C=3)
    follow_renames(stored, build_urls(B=2, C=3, D=3))
    assert [stored.is_withheld(name) for name in "BCD"] == [True, False, False]
    follow_renames(stored, build_urls(E=2))
    assert stored.is_withheld("E")


@given(st.lists(st.dictionaries(st.sampled_from("ABC"), st.integers(1, 3)), max_size=8))
def test_mask_follows_its_stream_through_any_renames(configurations):
    stored = build_masked_settings(A=1)
    for paths in configurations:
        follow_renames(stored, build_urls(**paths))
        for name, path in paths.items():
            assert path != 1 or stored.get_overrides(name)["privacy"] == [LEFT]


@pytest.mark.parametrize(
    ("legacy_name", "url"),
    [
        ("h/stream2", "rtsp://u:hunter22@h/stream2"),
        ("h/video?user=u&pwd=***&x=1", "http://h/video?user=u&pwd=hunter22&x=1"),
        ("h/TOKEN?enableSrtp", "rtsps://h/TOKEN?enableSrtp"),
    ],
)
def test_settings_follow_a_legacy_default_name(legacy_name, url):
    stored = build_legacy_settings(legacy_name, "h/other")
    url = parse_camera_url(url)
    assert follow_renames(stored, {url.default_name: url}) == {url.default_name: legacy_name}
    assert stored.get_overrides(url.default_name) == {"privacy": [LEFT]}
    assert not stored.is_withheld(url.default_name)
    stored.cameras[url.default_name].overrides = {"privacy": []}
    assert follow_renames(stored, {url.default_name: url}) == {}


def test_rename_during_the_upgrade_is_inferred_and_needs_confirmation():
    stored = build_legacy_settings("A")
    assert follow_renames(stored, build_urls(B=1)) == {"B": "A"}
    assert stored.get_overrides("B") == {"privacy": [LEFT]}
    assert stored.is_withheld("B")


def test_offline_commands_follow_a_rename(tmp_path):
    settings.replace_settings(tmp_path, build_masked_settings(A=1))
    config = Config(cameras={"B": {"url": "rtsp://192.0.2.1/1"}})
    assert len(load_analysis_config(tmp_path, config, "B").privacy) == 1
    for path, expected_count in ((1, 1), (2, 0)):
        url = build_urls(A=path)["A"]
        assert len(load_stream_masks(tmp_path, Config(), [url.default_name], url)) == expected_count


def test_previous_name_gets_the_masks_of_the_current_one(tmp_path):
    stored = build_masked_settings(A=1)
    follow_renames(stored, build_urls(B=1))
    stored.cameras["B"].overrides = {"privacy": [RIGHT]}
    stored.cameras["B"].file_privacy = AnalysisConfig(privacy=[LEFT[::-1]]).privacy
    settings.replace_settings(tmp_path, stored)
    assert len(load_analysis_config(tmp_path, Config(), "A").privacy) == 3
    names, polygons = load_event_masks(tmp_path, Config(), "B")
    assert (names, len(polygons)) == (["B", "A"], 2)


def test_alert_filter_follows_a_legacy_default_name():
    config = Config(alerts={"mqtt": {"host": "broker", "cameras": ["h/stream2", "Gate"]}})
    config = add_url_cameras(config, ["rtsp://h/stream2"], [])
    assert config.alerts.mqtt.cameras == (*config.cameras, "Gate")
