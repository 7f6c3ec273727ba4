"""How far the seeded searches go, which is set by `--hypothesis-profile`.

`quick` is the default, and leaves out the tests that are marked `slow`. `thorough` is what CI adds.
Both try the same examples on every run, whereas `long` tries new ones.
"""

from hypothesis import HealthCheck, Phase, settings

_THOROUGH_EXAMPLES = 300


def register_profiles():
    settings.register_profile(
        "thorough",
        derandomize=True,
        deadline=None,
        max_examples=_THOROUGH_EXAMPLES,
        database=None,
        report_multiple_bugs=False,
        phases=[phase for phase in Phase if phase.name != "explain"],
        suppress_health_check=list(HealthCheck),
    )
    thorough = settings.get_profile("thorough")
    settings.register_profile("quick", thorough, max_examples=50)
    settings.register_profile("long", thorough, derandomize=False, max_examples=5_000)


def is_quick():
    return settings.default.max_examples < _THOROUGH_EXAMPLES


def scaled(count, at_least=3):
    """This profile's number of cases, for a search that tries `count` when it is thorough.

    Hypothesis starts with the simplest example, so fewer than three would show little. A test that
    calls this and has no `@given` needs the mark `search`, or CI would run only its quick form.
    """
    return max(at_least, count * settings.default.max_examples // _THOROUGH_EXAMPLES)
