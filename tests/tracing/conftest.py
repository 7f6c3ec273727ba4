import pytest


@pytest.fixture(autouse=True)
def _tests_of_the_tracer_run_programs(request):
    if not request.node.get_closest_marker("costs"):
        request.getfixturevalue("programs")
