"""Notices to people, through Slack, Teams, e-mail and the other services that Apprise knows."""
