"""A real SMTP server on loopback, which keeps the mail that it is sent."""

import email
import email.policy
from dataclasses import dataclass
from email.message import EmailMessage

from aiosmtpd.controller import Controller

from tests.servers import free_ports


@dataclass
class Mail:
    to: list[str]
    message: EmailMessage

    @property
    def subject(self):
        return str(self.message["subject"])

    @property
    def text(self):
        return self.message.get_body(["plain"]).get_content()


class MailServer:
    """Use it with `with`. Mail for a name in `refused` is turned away, as a busy server does."""

    def __init__(self):
        (self.port,) = free_ports(1)
        self.mails, self.refused = [], set()
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="mail.test", ready_timeout=60
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *exception):
        self._controller.stop()

    def address(self, name):
        """Return the address under which Comitia writes to a name's mailbox."""
        return f"mailto://127.0.0.1:{self.port}?from=comitia@mail.test&to={name}@mail.test"

    def to(self, name):
        """Return the mail in a name's mailbox, oldest first."""
        return [mail for mail in self.mails if f"{name}@mail.test" in mail.to]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.partition("@")[0] in self.refused:
            return f"451 Try {address} again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append(Mail(envelope.rcpt_tos, message))
        return "250 OK"
