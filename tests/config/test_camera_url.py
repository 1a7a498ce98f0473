from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.config.camera_url import parse_camera_url
from shiftwatch.core.redaction import redact_secrets

# No other text in these tests contains Q or Z, so either letter in the output is a leak.
SECRETS = st.lists(st.text("@:/#?%!+&=;,.40é", max_size=3), min_size=1, max_size=4).map(
    lambda separators: "Q" + "Z".join(separators) + "Z"
)
URL_TEMPLATES = (
    "rtsp://admin:{secret}@{host}/stream",
    "rtsp://{host}/user=admin&password={secret}&channel=1",
    "rtsp://admin:{secret}@{host}/cam?pw={secret}",
    "http://{host}/video.cgi?user=admin&pw={secret}",
    "http://{host}?{secret}",
    "rtsps://{host}/{secret}?enableSrtp",
)


@given(
    SECRETS, st.sampled_from(["192.0.2.1", "192.0.2.1:554", "[::1]:554", "cam", "cam.example:80"])
)
def test_no_part_of_a_secret_is_shown(secret, host):
    for template in URL_TEMPLATES:
        text = template.format(secret=secret, host=host)
        shown_before_parsing = redact_secrets(f"No such command '{text}'.")
        url = parse_camera_url(text)
        shown = f"{url} {url!r} {url.default_name} {redact_secrets(url.secret_url)}"
        assert not set("QZ") & set(shown + shown_before_parsing), text
        if not host.startswith("cam"):
            assert urlsplit(url.secret_url).netloc.rpartition("@")[2] == host


@given(st.text("ab1 @:/#?%!+40é", min_size=6, max_size=12))
def test_password_is_encoded_once_and_redacted_by_value(password):
    url = parse_camera_url("rtsp://192.0.2.1/s", "viewer", password)
    assert unquote(urlsplit(url.secret_url).password) == password
    assert redact_secrets(url.secret_url) == "rtsp://***"
    assert password not in redact_secrets(f"refused {password} here")


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://host/user=admin&password=Top@Secret99&channel=1",
        "rtsp://host:554/user=admin&password=Top@Secret99",
        "http://host/video?user=admin&pw=Top@Secret99",
        "http://host/video?password=Left77&Right22",
        "rtsps://host/TOKEN?enableSrtp",
    ],
)
def test_path_and_query_reach_the_camera_unchanged(text):
    assert parse_camera_url(text).secret_url == text


@pytest.mark.parametrize("password", ["hunter22", "hunter22/@#", "p@ss/word", "12/34", "a=b@c"])
def test_unencoded_password_before_the_host_is_accepted(password):
    parts = urlsplit(parse_camera_url(f"rtsp://u:{password}@h/s").secret_url)
    assert (parts.hostname, unquote(parts.password), parts.path) == ("h", password, "/s")


def test_path_is_redacted_outside_a_url():
    parse_camera_url("rtsp://192.0.2.1/a1b2c3d4e5f6?enableSrtp")
    assert redact_secrets("DESCRIBE /a1b2c3d4e5f6?enableSrtp failed") == "DESCRIBE *** failed"


def test_links_and_redacted_urls_are_left_readable():
    text = f"see http://127.0.0.1:8470/events ({parse_camera_url('rtsp://192.0.2.1/s')})."
    assert redact_secrets(text) == "see http://127.0.0.1:8470/events (rtsp://192.0.2.1/***)."


def test_default_names_differ_by_stream_and_ignore_the_login():
    names = [parse_camera_url(f"rtsp://192.0.2.1/{index}").default_name for index in range(16)]
    assert len(set(names)) == 16
    assert all(name.startswith("192.0.2.1-") for name in names)
    assert parse_camera_url("rtsp://u:hunter22@192.0.2.1/0/").default_name == names[0]
    assert parse_camera_url("rtsp://192.0.2.1:554/").default_name == "192.0.2.1:554"
