"""The team's channel, which writes down each notice that it gets."""

import json
import re

from pydantic import SecretStr

from tests.end_to_end.production.receiver import Receiver
from tests.scenarios.log import Notice, run_key


class Channel(Receiver):
    def __init__(self, log):
        super().__init__()
        self.address = SecretStr(f"json://127.0.0.1:{self.server_port}")
        self.answer, self._log = self._note, log

    def _note(self, post):
        sent = json.loads(post.body)
        # A limit's notice links to no run.
        if link := re.search(r"/#/(?:inbox|runs)/([\w-]+)", sent["message"]):
            self._log.append(Notice(run=run_key(link[1]), title=sent["title"], text=sent["message"]))
        return "text/plain", b""
