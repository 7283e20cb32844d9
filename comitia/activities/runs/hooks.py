"""Decides which workflows a run starts when something happens in it."""

from comitia.activities.memory.archive import archive_hook
from comitia.activities.notices.delivery import notices
from comitia.activities.quality.judging import judge_a_share
from comitia.activities.runs.traces import trace
from comitia.activities.runs.webhook import webhook

# Each is asked, as a run opens, for a hook to give it.
HOOK_RULES = (archive_hook, judge_a_share, trace, webhook, notices)
