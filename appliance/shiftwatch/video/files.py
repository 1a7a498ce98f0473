"""Video files as streams of frames."""

import hashlib
import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Self

import av

from shiftwatch.core.errors import UserError
from shiftwatch.video.decoder import UNTIMED_FORMATS, Decoder
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.sampling import Frame
from shiftwatch.video.timestamps import DEFAULT_STEP_S, TimestampNormalizer

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts"}
    | {".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv"}
    | {".ts", ".vob", ".webm", ".wmv"}
)
_UNFINISHED_SUFFIX = re.compile(r"(_|\.(part|partial|filepart|crdownload|te?mp))$")
_EXCLUDED_DIRECTORY = re.compile(
    r"\..*|@(eadir|recycle|recently-snapshot|__thumb|tmp|sharesnap)|#(recycle|snapshot)|__macosx"
    r"|\$recycle\.bin|recycler|system volume information|lost\+found|thumb(nail)?s",
    re.IGNORECASE,
)

type SkipCallback = Callable[[Path], None]

# A recorder that saves only on motion leaves real pauses inside a file.
MAX_PAUSE_S = 86_400
# MPEG streams are joined by concatenation, so there a longer step is a jump in the timestamps.
MAX_MPEG_PAUSE_S = 60
_MPEG_FORMATS = frozenset({"mpegts", "mpeg"})
# Above this, decoding is a job's slowest stage, and is spread over several cores.
THREADED_DECODING_MIN_PIXELS = 1280 * 720
# FFmpeg would render a text file as video, and follow a playlist to other files.
_NON_VIDEO_FORMATS = frozenset({"tty", "hls", "concat", "dash", "bin", "xbin", "adf", "idf"})


def _is_video_file(path: Path) -> bool:
    name = _UNFINISHED_SUFFIX.sub("", path.name.lower())
    return name[:1] != "." and Path(name).suffix in VIDEO_SUFFIXES and path.is_file()


def _walk_videos(root: Path, on_skip: SkipCallback) -> Iterator[Path]:
    walk = root.walk(on_error=lambda error: on_skip(Path(error.filename)))
    for directory, directory_names, file_names in walk:
        for name in list(filter(_EXCLUDED_DIRECTORY.fullmatch, directory_names)):
            directory_names.remove(name)
            on_skip(directory / name)
        for name in file_names:
            if _is_video_file(directory / name):
                yield directory / name
            else:
                on_skip(directory / name)


def find_videos(paths: Iterable[Path], on_skip: SkipCallback = lambda path: None) -> list[Path]:
    """Returns `paths` without duplicates, with each directory replaced by the videos under it.

    `on_skip` is called with every other file, and each excluded or unreadable directory.
    """
    videos: list[Path] = []
    for path in paths:
        if path.is_dir():
            directory_videos = sorted(_walk_videos(path, on_skip))
            if not directory_videos:
                raise UserError(f"{path} holds no videos (such as .mp4, .mkv or .avi)")
            videos += directory_videos
        elif path.is_file():
            videos.append(path)
        elif re.match(r"\w+:/", str(path)):  # not echoed, since it may contain a password
            raise UserError("this command reads files. To watch a URL, use `shiftwatch run`")
        else:
            raise UserError(f"{path}: no such file or directory")
    return list(dict.fromkeys(videos))


class VideoFile:
    """An open video. Use it as a context manager."""

    def __init__(self, path: Path, rate_hz: float | None = None) -> None:
        """A directory is read as a UCSD clip: images from 001.tif on, at 10 fps.

        `rate_hz` is the frame rate of a raw stream. A file with timestamps ignores it.
        """
        self.path = path
        self._read_lock, self._is_closed = threading.Lock(), False
        source, options = str(path), {"protocol_whitelist": "file"}
        if path.is_dir():
            source, options["framerate"] = source.replace("%", "%%") + "/%03d.tif", "10"
        try:
            # The prefix keeps a colon in a file's name from being read as a protocol.
            self._container = av.open(f"file:{source}", container_options=options)
        except PermissionError:
            raise UserError(f"{path}: permission denied") from None
        except av.FFmpegError:
            raise UserError(f"{path} is not a video, or is too damaged to open") from None
        streams = [stream for stream in self._container.streams.video if stream.codec_context]
        if not streams or self._container.format.name in _NON_VIDEO_FORMATS:
            self._container.close()
            raise UserError(f"{path} is not a video: it holds no pictures that can be decoded")
        self.stream = streams[0]
        self._format = self._container.format.name
        self.has_timestamps = self._format not in UNTIMED_FORMATS
        if self.has_timestamps:
            rate_hz = float(self.stream.guessed_rate or 0)
            self._step_s = 1 / rate_hz if 1 <= rate_hz <= 240 else DEFAULT_STEP_S
        elif rate_hz := rate_hz or float(self.stream.codec_rate or 0):
            self._step_s = 1 / rate_hz
        else:
            self._container.close()
            raise UserError(f"{path}: its frame rate is unknown. Give it with --fps")

    def _create_normalizer(self) -> TimestampNormalizer:
        max_step_s = MAX_MPEG_PAUSE_S if self._format in _MPEG_FORMATS else MAX_PAUSE_S
        return TimestampNormalizer(max_step_s, self._step_s)

    @cached_property
    def duration_s(self) -> float:
        """Reads every packet if the container has no duration, or may have a wrong one."""
        declared_s = max(self._container.duration or 0, 0) / av.time_base
        is_estimate = self._format in {*_MPEG_FORMATS, "dhav"} or not self.has_timestamps
        if declared_s and not is_estimate:
            return declared_s
        timestamps, duration_s = self._create_normalizer(), 0.0
        with (
            suppress(av.FFmpegError, IndexError),
            av.open(f"file:{self.path}", "r", self._format) as container,
        ):
            for packet in container.demux(container.streams[self.stream.index]):
                if packet.size:
                    is_timed = self.has_timestamps and packet.dts is not None
                    dts_s = float((packet.dts or 0) * (packet.time_base or 0)) if is_timed else None
                    duration_s = timestamps.normalize_timestamp(dts_s) + self._step_s
        return round(duration_s, 6)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._read_lock:  # after an error, a thread may still be reading ahead
            self._is_closed = True
            self._container.close()

    def get_start_time(self) -> datetime:
        """Returns the recorder's time, else the modification time minus the duration."""
        first_timestamp_s = (self._container.start_time or 0) / av.time_base
        if 9e8 < first_timestamp_s < 4e9:  # a Unix time, from 1998 to 2096
            clock_time = datetime.fromtimestamp(first_timestamp_s, UTC)
            is_local_time = self._format == "dhav"  # which FFmpeg has read as UTC
            return clock_time.replace(tzinfo=None).astimezone(UTC) if is_local_time else clock_time
        with suppress(KeyError, ValueError):
            creation_time = datetime.fromisoformat(self._container.metadata["creation_time"])
            if 1980 < creation_time.year < 2200:  # writers with no clock record 1904 or 1970
                return creation_time.replace(tzinfo=creation_time.tzinfo or UTC)
        modification_time = datetime.fromtimestamp(self.path.stat().st_mtime, UTC)
        return modification_time - timedelta(seconds=min(self.duration_s, 1e8))

    def compute_fingerprint(self) -> str:
        """Returns a hash of the file's name and content, which does not depend on its directory."""
        size = self.path.stat().st_size
        digest = hashlib.sha256(b"%b/%d/" % (os.fsencode(self.path.name), size))
        with self.path.open("rb") as file:
            for offset in (0, size // 2):
                file.seek(offset)
                digest.update(file.read(1 << 20))
        return digest.hexdigest()[:32]

    def read_frames(self, packet_buffer: PacketBuffer | None = None) -> Iterator[Frame]:
        """Yields sampled frames, with time 0 at the first. Packets are added to `packet_buffer`."""
        try:
            decoder = Decoder(self.stream, self._create_normalizer())
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None
        codec = self.stream.codec_context
        if codec.width * codec.height > THREADED_DECODING_MIN_PIXELS:
            codec.thread_type, codec.thread_count = "AUTO", min(len(os.sched_getaffinity(0)), 4)
        frame_count = 0
        try:
            packets = self._container.demux(self.stream)
            while True:
                with self._read_lock:
                    if self._is_closed:
                        return
                    if (packet := next(packets, None)) is None:
                        break
                    frames = decoder.decode_packet(packet)
                    if packet_buffer:
                        packet_buffer.add_packet(packet, decoder.time_s)
                        packet_buffer.geometry = decoder.geometry
                frame_count += len(frames)
                yield from frames
        except av.FFmpegError, IndexError:  # PyAV's IndexError: a stream appeared mid-file
            decoder.damaged_count += 1
        if not frame_count:
            raise UserError(f"{self.path} is damaged: none of its pictures can be decoded")
        if decoder.damaged_count:
            log.warning("%s is damaged; what cannot be decoded was left out", self.path)
