"""Guards: functions that rewrite or block text before it is stored or sent on."""
