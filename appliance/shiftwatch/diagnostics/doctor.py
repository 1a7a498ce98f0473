"""The checks of `shiftwatch doctor`. They store nothing and print no camera name or URL."""

import io
import os
import platform
import re
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime

from shiftwatch.config.loading import load_config
from shiftwatch.core import board
from shiftwatch.core.errors import UserError
from shiftwatch.core.redaction import redact_secrets
from shiftwatch.inference.backend import Backend, measure_step_ms, run_self_test
from shiftwatch.inference.bundle import Bundle, load_bundle
from shiftwatch.inference.engine_cache import get_engine_directory, read_engine_manifest
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend, open_cuda
from shiftwatch.inference.tensorrt_backend import open_cached_engines, start_tensorrt_server
from shiftwatch.ipc.control import DaemonNotRunningError, send_command
from shiftwatch.video.hardware_decoder import START_TIMEOUT_S, HardwareDecoder
from shiftwatch.video.timestamps import TimestampNormalizer

# Regular expression to remedy. The first that matches the TensorRT server's error is used.
_TENSORRT_REMEDIES = {
    "No module named 'tensorrt": "On a Jetson: sudo apt install nvidia-jetpack. Elsewhere, install "
    f"TensorRT 10, and set {board.PYTHON_VARIABLE} to the Python that has it",
    "No module named": "Install numpy and pycuda for {python}, as docs/tensorrt.md shows",
    "Illegal instruction": "NumPy 1.19.5 does this on a Jetson: {python} -m pip install "
    "numpy==1.19.4",
    "libnvdla_compiler": "sudo apt install nvidia-l4t-dla-compiler. For a container, install it "
    "on the host and recreate the container",
    "No such file": f"Set {board.PYTHON_VARIABLE} to the Python that has tensorrt and pycuda",
    "cuInit|libcuda": "Check NVIDIA's driver. Add this user to the groups video and render, and "
    "start a container with --runtime nvidia",
    "": "Check that this works, and that memory is free: {python} -c 'import tensorrt, "
    "pycuda.driver'",
}


@dataclass(frozen=True)
class Problem:
    cause: str
    remedy: str


def _read_first_line(path: Path) -> str:
    with suppress(OSError):
        return re.split("[\0\n]", path.read_text(errors="replace"))[0].strip("# ")
    return ""


def _redact_text(text: str) -> str:
    home = str(Path.home()).rstrip("/")
    return redact_secrets(text.replace(f"{home}/", "~/") if home else text)


def _encode_test_video() -> io.BytesIO:
    video = io.BytesIO()
    with av.open(video, "w", "mpegts") as container:
        stream = container.add_stream("libx264", 10, {"preset": "ultrafast"}, width=640, height=360)
        frame = av.VideoFrame.from_ndarray(np.full((540, 640), 128, np.uint8), "yuv420p")
        for frame.pts in range(round(10 * (START_TIMEOUT_S + 5))):
            container.mux(stream.encode(frame))
    video.seek(0)
    return video


def check_hardware_decoding() -> str | None:
    with av.open(_encode_test_video(), "r") as container:
        stream = container.streams.video[0]
        with closing(HardwareDecoder(stream, TimestampNormalizer(1))) as decoder:
            for packet in container.demux(stream):
                if packet.size and decoder.decode_packet(packet) and decoder.is_hardware_active:
                    return None
                if decoder.failure:
                    break
                time.sleep(0.1)
            return decoder.failure or "the decoder is slower than real time"


class Doctor:
    """Prints each result immediately, because the checks are slow on a Jetson Nano."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def print_result(self, title: str, result: object) -> None:
        print(f"{title + ':':<12}{_redact_text(str(result))}", flush=True)

    def add_problem(self, cause: object, remedy: str) -> None:
        self.problems.append(Problem(_redact_text(str(cause)), _redact_text(remedy)))

    def run_checks(
        self, config_path: Path | None, bundle_directory: Path | None, data_directory: Path
    ) -> None:
        self._check_system()
        backend_name = "auto"
        try:
            config = load_config(config_path)
            backend_name, bundle_directory = config.backend, bundle_directory or config.models
        except UserError as error:
            self.add_problem(error, "Correct the configuration. The rest was tested without it")
        try:
            bundle = load_bundle(bundle_directory)
        except UserError as error:
            self.add_problem(
                error, "Replace the bundle, or reinstall Shiftwatch for the shipped one"
            )
        else:
            self.print_result("Models", f"bundle {bundle.digest}, weights {bundle.weights_digest}")
            with closing(self._select_backend(bundle, backend_name, data_directory)) as backend:
                self.print_result("Back end", f"{backend.description} (backend: {backend_name})")
                self._check_networks(backend)
        self._check_decoding()
        with suppress(DaemonNotRunningError, UserError, OSError):
            self.print_result(
                "Daemon", f"running with {send_command(data_directory, 'status')['backend']}"
            )

    def _check_system(self) -> None:
        self.print_result(
            "Shiftwatch", f"{version('shiftwatch')}, Python {platform.python_version()}"
        )
        model = _read_first_line(Path("/proc/device-tree/model")) or platform.machine()
        memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
        self.print_result(
            "Board", f"{model}, {len(os.sched_getaffinity(0))} cores, {memory_gib:.1f} GiB"
        )
        if board.is_jetson():
            release = ", ".join(_read_first_line(board.TEGRA_RELEASE).split(", ")[:2])
            self.print_result("L4T", release or f"unknown, since {board.TEGRA_RELEASE} is missing")
        name = "Linux"
        with suppress(OSError):
            name = platform.freedesktop_os_release()["PRETTY_NAME"]
        self.print_result(
            "System", f"{name}, kernel {platform.release()}, {' '.join(platform.libc_ver())}"
        )
        libraries = (
            f"{module.__name__} {module.__version__}" for module in (av, cv2, np, onnxruntime)
        )
        self.print_result("Libraries", ", ".join(libraries))

    def _select_backend(self, bundle: Bundle, backend_name: str, data_directory: Path) -> Backend:
        """Open the backend the daemon would select. Off a Jetson, either GPU backend passes."""
        may_use_gpu = backend_name == "auto" and board.may_have_gpu()
        if backend_name == "auto" and not may_use_gpu:
            self.print_result("GPU", "no NVIDIA GPU was found")
        problem_count = len(self.problems)
        if (may_use_gpu or backend_name == "tensorrt") and (
            backend := self._open_tensorrt(bundle, data_directory)
        ):
            return backend
        if (may_use_gpu and not board.is_jetson()) or backend_name == "cuda":
            try:
                backend = open_cuda(bundle)
            except UserError as error:
                self.add_problem(
                    error,
                    "Check that nvidia-smi works, then: pip uninstall onnxruntime && "
                    "pip install --force-reinstall 'onnxruntime-gpu[cuda,cudnn]'",
                )
            else:
                del self.problems[problem_count:]
                return backend
        return OnnxRuntimeBackend(bundle)

    def _open_tensorrt(self, bundle: Bundle, data_directory: Path) -> Backend | None:
        try:
            with closing(start_tensorrt_server(bundle)) as client:
                device_info = client.device_info
        except UserError as error:
            self.print_result("TensorRT", error)
            remedy = next(
                remedy
                for pattern, remedy in _TENSORRT_REMEDIES.items()
                if re.search(pattern, str(error))
            )
            self.add_problem(error, remedy.format(python=board.get_tensorrt_python()))
            return None
        self.print_result("GPU", "{gpu}, {architecture}, CUDA {cuda}".format(**device_info))
        self.print_result("TensorRT", "{tensorrt}, under Python {python}".format(**device_info))
        try:
            manifest = read_engine_manifest(
                get_engine_directory(data_directory, bundle, device_info)
            )
            for line in manifest.format_lines() if manifest else ["none"]:
                self.print_result("Engine", line)
            return open_cached_engines(bundle, data_directory)
        except (UserError, OSError) as error:
            self.add_problem(
                error, "Run `shiftwatch build` as the daemon's user, with the same --data"
            )
            return None

    def _check_networks(self, backend: Backend) -> None:
        try:
            self.print_result(
                "Self-test", f"passed, within {run_self_test(backend):.1e} of the golden outputs"
            )
            step_times = (
                f"{model} {measure_step_ms(backend, model):.1f} ms"
                for model in backend.bundle.model_names
            )
            self.print_result(
                "Speed", f"{', '.join(step_times)} a frame; each camera needs 10 a second"
            )
        except UserError as error:
            self.print_result("Self-test", "failed")
            self.add_problem(
                error, "Export the bundle again. If it is the shipped one, report this"
            )

    def _check_decoding(self) -> None:
        failure = check_hardware_decoding() if board.is_jetson() else None
        self.print_result(
            "Decoding", "hardware" if board.is_jetson() and not failure else "software"
        )
        if failure:
            self.add_problem(
                f"hardware decoding failed: {failure}",
                "sudo apt install nvidia-l4t-gstreamer gstreamer1.0-tools "
                "gstreamer1.0-plugins-bad, and add this user to the group video",
            )
