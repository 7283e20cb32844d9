"""Rows that wait for the next activity to carry them to the store."""

from comitia.protocol.records import GateRecord, Records, StepRecord

# Keeps one activity's input far below Temporal's limit.
_MOST_ROWS = 40


class Outbox:
    """Holds the latest unsent row of each step and gate, and whatever else is to be written."""

    def __init__(self, seq: int = 0) -> None:
        self.seq = seq
        self.is_urgent = False
        self.others = Records()
        self._steps: dict[str, StepRecord] = {}
        self._gates: dict[str, GateRecord] = {}

    def __bool__(self) -> bool:
        return bool(self._steps or self._gates or any(self.others.__dict__.values()))

    @property
    def is_crowded(self) -> bool:
        """Whether one activity could not carry every row."""
        return max(len(self._steps), len(self._gates)) > _MOST_ROWS

    def next_seq(self) -> int:
        """Number a change. Numbers order rows, and never name anything."""
        self.seq += 1
        return self.seq

    def put_step(self, record: StepRecord) -> None:
        """Queue a step's row."""
        self._steps[record.state.path] = record

    def put_gate(self, record: GateRecord) -> None:
        """Queue a gate's row. People are waiting to see it, so it does not wait for other work."""
        record.seq = self.next_seq()
        self._gates[record.gate.id] = record
        self.is_urgent = True

    def take(self) -> Records | None:
        """Remove as many rows as one activity may carry."""
        if not self:
            return None
        records, self.others = self.others, Records()
        records.gates = [self._gates.pop(key) for key in list(self._gates)[:_MOST_ROWS]]
        records.steps = [self._steps.pop(key) for key in list(self._steps)[:_MOST_ROWS]]
        self.is_urgent = bool(self._gates)
        return records

    def put_back(self, records: Records | None) -> None:
        """Queue again the rows of an activity that may not have written them."""
        if records is None:
            return
        for record in records.steps:
            if record.seq >= self._steps.get(record.state.path, record).seq:
                self.put_step(record)
        self._gates = {record.gate.id: record for record in records.gates} | self._gates
        self.others.refusals |= records.refusals
        self.others.interventions |= records.interventions
        for name in ("statuses", "files", "lost_tools", "discarded", "events"):
            getattr(self.others, name)[:0] = getattr(records, name)
