"""A baseline: everything that one camera has learnt about its view."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shiftwatch.scoring.darkness import DarknessHistory
from shiftwatch.scoring.day_night import LIGHTING_MODES, Lighting
from shiftwatch.scoring.edge_signature import EdgeSignature
from shiftwatch.scoring.profile import LightingProfile, ScoringReference

ARMED_S = 10.0
"""The observed time after which alarms are raised."""
SETTLED_S = 120.0
"""The observed time after which a lighting profile is used alone."""

type Profiles = Mapping[Lighting, LightingProfile]


def create_profiles() -> Profiles:
    return {lighting: LightingProfile() for lighting in LIGHTING_MODES}


@dataclass
class Adaptation:
    """What was learnt from repeated alarms. It is kept apart, so that it can be undone."""

    profiles: Profiles = field(default_factory=create_profiles)
    started_at: float | None = None
    """Unix time. None until the camera's runner has reported the adaptation."""


@dataclass
class Baseline:
    profiles: Profiles = field(default_factory=create_profiles)
    adaptation: Adaptation | None = None
    adaptation_undone_at: float = 0.0
    """Unix time."""
    edge_signature: EdgeSignature | None = None
    darkness: DarknessHistory = field(default_factory=DarknessHistory)
    previous: Baseline | None = None
    """The baseline of the last accepted view, while a changed view awaits acceptance."""
    incident_s: float = 0.0
    """How much of the observed time may have been incidents. Not stored."""

    @property
    def observed_s(self) -> float:
        adapted_profiles = self.adaptation.profiles.values() if self.adaptation else ()
        return sum(profile.observed_s for profile in (*self.profiles.values(), *adapted_profiles))

    def compute_reference(
        self, lighting: Lighting, alerts_per_day: float, include_adaptation: bool = True
    ) -> ScoringReference:
        """Until the profile for `lighting` has SETTLED_S, it is merged with the other one."""
        profiles = self._sum_profiles() if include_adaptation else self.profiles
        selected = [profiles[lighting]]
        if selected[0].observed_s < SETTLED_S:
            selected = [profile for profile in profiles.values() if profile.observed_s] or selected
        references = selected[0].compute_cue_references(self.incident_s)
        for profile in selected[1:]:
            for name, reference in profile.compute_cue_references(self.incident_s).items():
                references[name] = references[name].merge_with(reference)
        largest = max(selected, key=lambda profile: profile.observed_s)
        return ScoringReference(references, largest.compute_threshold(alerts_per_day))

    def merge_adaptation(self) -> None:
        """Makes the adaptation permanent."""
        self.profiles, self.adaptation = self._sum_profiles(), None

    def _sum_profiles(self) -> Profiles:
        if not self.adaptation:
            return self.profiles
        totals = create_profiles()
        for lighting, total in totals.items():
            total.add_counts(self.profiles[lighting])
            total.add_counts(self.adaptation.profiles[lighting])
        return totals
