import json

import pytest

from shiftwatch.config.loading import MAX_FILE_BYTES, load_config
from shiftwatch.core.errors import UserError

CAMERA = "cameras:\n  Porch:\n    url: rtsp://192.0.2.1/s\n    username: u\n"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "c.yaml")

    return load_text


@pytest.mark.parametrize("value", ["012345", "22:30", "no", "null", "1e3", "0x1F", "~", "p#w"])
def test_scalars_are_read_as_strings(load_text, value):
    assert load_text(f"{CAMERA}    password: {value}\n").cameras["Porch"].password == value


@pytest.mark.parametrize("name", ["Back Porch", "Entrée", "101", "a/b", "<b>", "=1+1", "no"])
def test_printable_camera_names_are_accepted(load_text, name):
    assert list(load_text(CAMERA.replace("Porch", name)).cameras) == [name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_bom_and_crlf_are_accepted(load_text, encoding):
    assert load_text(CAMERA.replace("\n", "\r\n"), encoding) == load_text(CAMERA)


def test_merge_key_shares_settings(load_text):
    config = load_text(
        CAMERA.replace("Porch:", "Porch: &a") + "  Gate:\n    url: rtsp://h/2\n    <<: *a\n"
    )
    assert (config.cameras["Gate"].url, config.cameras["Gate"].username) == ("rtsp://h/2", "u")


@pytest.mark.parametrize(
    ("extra_lines", "message"),
    [
        ("    username: v\n", "line 5: 'username' was already given on line 4"),
        ("    pasword: hunter22\n", "line 5.*Did you mean 'password'"),
        ("    password: !hunter22\n", "line 5: put quotes"),
        ("    password: &hunter22\n", "line 5: put quotes"),
        ("    password: #hunter22\n", "line 5: the password is empty"),
        ("    password: @hunter22\n", "line 5: this is not valid YAML"),
        ("\tpassword: hunter22\n", "line 5.*not tabs"),
        ("    alerts_per_day: many\n", "line 5.*alerts_per_day.*number"),
        ("    schedule: mon-fry\n", "line 5.*a day is misspelt"),
        ("    ignore: [[0, 0], [1, 0], [1, 1]]\n", "line 5.*list of polygons"),
        ("    privacy: [[[0,0],[1,0],[1,1]]]\n    clip_url: rtsp://h/1\n", "clip_url cannot"),
        ("retention:\n  quota: 8\n", "line 6.*with its unit"),
        ("site:\N{NO-BREAK SPACE}a\nbackend: cpu\n", "no-break spaces"),
        ("  Gate: {url: rtsp://h/1, password: hunter22}", "cameras > Gate: .*no username"),
        ("camras:\n", "line 5.*Did you mean 'cameras'"),
        ("retention:\n  day: 8\n", "line 6.*Did you mean 'days'"),
        ("  Gate:\n    username: u\n", "line 5.*'url' is missing"),
        ("  Gate:\n    url: rtps://u:hunter22@h/\n", "not an RTSP or HTTP URL"),
        ("x: " + "[" * 5000, "nested"),
        ("x: &x [*x]", "aliases"),
        ("#" * MAX_FILE_BYTES, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_its_line_and_omits_the_password(load_text, extra_lines, message):
    with pytest.raises(UserError, match=message) as error:
        load_text(CAMERA + extra_lines)
    assert "hunter22" not in str(error.value)


def test_too_many_cameras_are_refused(load_text):
    with pytest.raises(UserError, match="at most 128"):
        load_text(json.dumps({"cameras": {str(n): {"url": "rtsp://h/"} for n in range(129)}}))


@pytest.mark.parametrize(
    "extra_lines",
    [
        "    password=hunter22\n",
        "    password=hunter22: x\n",
        "    password hunter22:\n",
        "  Gate: {url: rtsp://h/1, password=hunter22}\n",
        "  Gate: {url: rtsp://h/1, password:hunter22}\n",
        "  Gate: {url: rtsp://h/1, password: Top,hunter22}\n",
        "  Gate: {url: rtsp://h/1, password: Top,hunter22,hunter22}\n",
        "  hunter22:\n",
        "  rtsp://h/hunter22: {username: u}\n",
        "  Gate: {url: h/hunter22}\n",
        "    schedule: mon\n      hunter22\n",
        "    schedule: mon, hunter\n",
        "web: {listen: hunter22}\n",
        "web: {url: 'http://[hunter22]'}\n",
        "web: {proxy: hunter22}\n",
        "backend: hunter22\n",
        "alerts: {webhooks: {hunter22}}\n",
    ],
)
def test_error_quotes_no_value_or_unknown_key(load_text, extra_lines):
    with pytest.raises(UserError, match=r"line \d") as error:
        load_text(CAMERA + extra_lines)
    assert "hunter" not in str(error.value).partition("c.yaml")[2]


@pytest.mark.parametrize(
    "extra_lines",
    [
        "models: ~nosuchuser/x",
        "    models: ~nosuchuser/x",
        "web: {certificate: ~nosuchuser/x}",
        "web: {certificate: /x, key: ~nosuchuser/x}",
        "alerts: {mqtt: {host: b, ca_file: ~nosuchuser/x}}",
    ],
)
def test_unknown_home_directory_is_reported(load_text, extra_lines):
    with pytest.raises(UserError, match=r"line 5.*no home directory"):
        load_text(CAMERA + extra_lines)


def test_models_path_is_relative_to_the_file_or_home(load_text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/installer")
    config = load_text(f"{CAMERA}    models: ~/porch\nmodels: site\n")
    assert config.models == tmp_path / "site"
    assert str(config.get_bundle_directory("Porch")) == "/home/installer/porch"
