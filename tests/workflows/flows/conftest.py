import pytest


@pytest.fixture
def forgetful(comitia):
    """Has a run continue as new every few steps, and its flows run from their top at every turn."""
    comitia.settings.history_events, comitia.settings.cached_runs = 45, 0
