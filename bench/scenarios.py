"""Runs incidents that motion alone misses, and nuisances, each in several real scenes.

usage: PYTHONPATH=tests python bench/scenarios.py FOOTAGE [SCENE...]
"""

from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from support import nuisances
from support.benchmark import create_parser
from support.scenarios import SCENES, Scenarios

# Each case is its expected number of events, a method of Scenarios, and that method's arguments.
CASES = {
    "night, a third of normal pace": (1, Scenarios.enter_at_night, 53, 1 / 3),
    "very dark, normal pace": (1, Scenarios.enter_at_night, 28, 1),
    "passing at 03:00": (1, Scenarios.pass_at_hour, 3),
    "passing at 10:00": (0, Scenarios.pass_at_hour, 10),
    "standing for 60 s": (1, Scenarios.stand_still, 60),
    "pausing for 8 s": (0, Scenarios.stand_still, 8),
    "against the usual direction": (1, Scenarios.pass_in_reverse),
    "snow": (0, Scenarios.overlay_nuisance, nuisances.add_snow),
    "a strand of web": (0, Scenarios.overlay_nuisance, nuisances.add_web),
}
BAG_TIMES_S = {"courtyard": (8.5, 25), "corridor": (0, 11.8)}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scenes", nargs="*", choices=SCENES)
    arguments = parser.parse_args()
    backend = OnnxRuntimeBackend(load_bundle())
    for scene_name in ["corridor"] if arguments.smoke else arguments.scenes or SCENES:
        scenarios, cases = Scenarios(backend, arguments.footage, scene_name), dict(CASES)
        if scene_name in BAG_TIMES_S:
            cases["a bag is left"] = (1, Scenarios.leave_bag, *BAG_TIMES_S[scene_name])
        for title, (expected_count, run_case, *case_arguments) in cases.items():
            events, score = run_case(scenarios, *case_arguments)
            outcome = "ok  " if len(events) == expected_count else "MISS"
            reasons = [f"{event.started_s:.0f} s: {event.reason}" for event in events]
            print(f"{outcome} {scene_name:9} {title:29} {score:5.2f} {reasons}", flush=True)
            if arguments.smoke:
                break


if __name__ == "__main__":
    main()
