"""One camera's stages. `run`, `scan`, `learn`, `evaluate` and `bench` all use this pipeline.

frame -> features -> cues -> ring buffer -> scoring and rules -> triggers
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.rules import RuleSetConfig
from shiftwatch.core.prefetch import prefetch_items
from shiftwatch.cues.cache import CueCache
from shiftwatch.cues.interface import FrameCues
from shiftwatch.cues.runner import CueRunner
from shiftwatch.cues.track_model import is_moving
from shiftwatch.features.extractor import FeatureExtractor, FrameFeatures
from shiftwatch.features.tracks import Track
from shiftwatch.inference.backend import Backend
from shiftwatch.rules.evaluator import RuleEvaluator
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.results import FrameResult
from shiftwatch.scoring.scorer import LearningMode, Scorer
from shiftwatch.scoring.tamper import TamperDetector
from shiftwatch.video.sampling import Frame


@dataclass(frozen=True, slots=True)
class _CueBatch:
    """The frames that leave the ring buffer when `frame` enters it."""

    frame: Frame
    ready: list[FrameCues]
    flushed: list[FrameCues] | None
    """The last frames of the previous stream, if a change of frame size has ended it."""


def _get_rule_set(config: AnalysisConfig) -> RuleSetConfig:
    """`evaluate` and `bench` have no rules."""
    return config if isinstance(config, RuleSetConfig) else RuleSetConfig()


class Pipeline:
    """Returns one `FrameResult` per frame, about 1 s later."""

    def __init__(
        self,
        backend: Backend,
        baseline: Baseline,
        config: AnalysisConfig,
        learning_mode: LearningMode,
    ) -> None:
        self.is_within_schedule = True
        """Outside the schedule, frames are not learnt and raise no anomaly. Other events go on."""
        self.time_origin = 0.0
        """The Unix time at which `Frame.arrival_s` is 0."""
        self.latest_tracks: tuple[Track, ...] = ()
        """Those of the last frame that was pushed, which has no result yet."""
        self.is_idle = False
        """Whether nothing moved in the frames that were pushed last."""
        self.output_cache: CueCache | None = None
        """If set, every frame's cue outputs are appended to it."""
        self._backend, self._config, self._learning_mode = backend, config, learning_mode
        self._masks = config.ignore + config.privacy
        self._extractor = FeatureExtractor(self._masks, backend)
        self.cue_runner = CueRunner(backend, self._masks)
        self.rule_evaluator = RuleEvaluator(_get_rule_set(config))
        self._extractor.detects_falls = self.rule_evaluator.has_fall_rule
        self._frame_size = (0, 0)
        self.set_baseline(baseline)

    def push_frames(self, frames: Sequence[Frame]) -> list[FrameResult]:
        """Each stage takes all of `frames` in turn, which keeps its code and weights in cache."""
        motions = [self._extractor.extract_motion(frame, self.time_origin) for frame in frames]
        features = list(map(self._extractor.add_tracks, motions))
        self.latest_tracks = features[-1].tracks
        self.is_idle = not any(
            item.has_motion or any(map(is_moving, item.tracks)) for item in features
        )
        batches = [self._compute_cues(self.cue_runner, item) for item in features]
        return [result for batch in batches for result in self.score_batch(batch)]

    def flush_stream(self) -> list[FrameResult]:
        """Returns the pending results. The next frame starts a new stream."""
        self._extractor.end_stream()
        self.latest_tracks = ()
        return self._end_stream(self.cue_runner.flush_stream())

    def analyze_frames(
        self, frames: Iterable[Frame], input_cache: CueCache | None = None
    ) -> Iterator[FrameResult]:
        """Analyses one whole stream, with the stages of `push_frames` on separate threads.

        If `input_cache` is given, cue outputs are read from it and inference is skipped.
        """
        source = input_cache or self.cue_runner
        with ExitStack() as stack:

            def prefetch_stage[Item](items: Iterable[Item]) -> Iterator[Item]:
                return stack.enter_context(closing(prefetch_items(items)))

            frames = prefetch_stage(frames)
            if input_cache:
                features = input_cache.rewind_for(frames, self.time_origin)
            else:
                motions = prefetch_stage(
                    self._extractor.extract_motion(frame, self.time_origin) for frame in frames
                )
                features = prefetch_stage(map(self._extractor.add_tracks, motions))
            for item in features:
                yield from self.score_batch(self._compute_cues(source, item))
        self._extractor.end_stream()
        yield from self._end_stream(source.flush_stream())

    def set_baseline(self, baseline: Baseline) -> None:
        self.scorer = self._create_scorer(baseline)
        is_live = self._learning_mode is LearningMode.LIVE
        # A file is compared with its own first frame, and has no user to accept a new view.
        self.tamper_detector = TamperDetector(
            baseline if is_live else Baseline(),
            self._masks,
            lambda arrival_s: self.time_origin + arrival_s,
            accepts_new_views=not is_live,
        )

    def apply_config(self, config: AnalysisConfig) -> list[FrameResult]:
        """A change of masks ends the stream, and its pending results are returned."""
        self._config, self.scorer.alerts_per_day = config, config.alerts_per_day
        self.rule_evaluator.apply_config(_get_rule_set(config))
        masks = config.ignore + config.privacy
        results = []
        if masks != self._masks:
            results = self.flush_stream()
            self.close()
            self._masks, self._extractor = masks, FeatureExtractor(masks, self._backend)
            self.cue_runner = CueRunner(self._backend, masks)
            self.tamper_detector.set_masks(masks)
        self._extractor.detects_falls = self.rule_evaluator.has_fall_rule
        return results

    def close(self) -> None:
        self._extractor.close()
        self.cue_runner.close()

    def score_batch(self, batch: _CueBatch) -> list[FrameResult]:
        results = [] if batch.flushed is None else self._end_stream(batch.flushed)
        # Tampering is checked on the frame that enters the ring buffer, so the hand that turns
        # a camera raises a tamper event and no anomaly before it.
        self.tamper_detector.check_frame(batch.frame)
        view_baseline = self.tamper_detector.baseline
        if self._learning_mode is LearningMode.LIVE and view_baseline is not self.scorer.baseline:
            self.scorer = self._create_scorer(view_baseline)
        return results + [self._score_frame(cues) for cues in batch.ready]

    def _create_scorer(self, baseline: Baseline) -> Scorer:
        action_classes = self._backend.bundle.manifest.classes
        return Scorer(baseline, action_classes, self._config.alerts_per_day, self._learning_mode)

    def _compute_cues(self, source: CueRunner | CueCache, features: FrameFeatures) -> _CueBatch:
        frame = features.frame
        flushed = source.flush_stream() if frame.size != self._frame_size else None
        self._frame_size = frame.size
        return _CueBatch(frame, source.push_features(features), flushed)

    def _end_stream(self, remaining: list[FrameCues]) -> list[FrameResult]:
        results = [self._score_frame(cues) for cues in remaining]
        self.scorer.end_stream()
        self.tamper_detector.end_stream()
        self.rule_evaluator.end_stream()
        return results

    def _score_frame(self, cues: FrameCues) -> FrameResult:
        if self.output_cache:
            self.output_cache.append_cues(cues)
        detector = self.tamper_detector
        is_enabled = self.is_within_schedule and detector.is_view_usable
        result = self.scorer.score_frame(cues, detector.day_night.lighting, is_enabled)
        triggers = (
            []
            if detector.is_obstructed
            else list(map(self.rule_evaluator.add_zones, result.triggers))
        )
        if tamper_trigger := detector.trigger:
            triggers.append(tamper_trigger)
        triggers += self.rule_evaluator.evaluate_frame(cues)
        return replace(result, triggers=tuple(triggers)) if triggers or result.triggers else result
