"""What a pattern says about the children in one of its fields."""

from typing import NamedTuple


class ChildRole(NamedTuple):
    """Annotates a field that holds children, as in `judge: Annotated[Child, ChildRole("judge")]`.

    Attributes:
        name: What one such child is called in messages and, if it `is_labelled`, in drawings.
        gets_input: It starts on its parent's input.
        reads_first: Nothing in its parent reads that input before it does.
        gives_output: Its output becomes its parent's.
        must_give: The field that its parent needs in its output, such as `approved`.
        is_given_a_shape: Its parent tells an agent what shape to reply in, as `must_give` also implies.
        is_checked: The siblings that must give `approved` judge its work.
        in_sequence: These children run in order, and each can refer to the ids of those before it.
        shares_id: Whatever can refer to its parent's id can refer to its own.
        sees_steps: Its references can use the `steps` that its parent's can.
        at_once: Several may be running at one time.
        is_alternative: Only one of its parent's alternatives runs.
        is_chosen_by_name: A model picks it by its label, which must therefore be unique.
        may_hold_gates: An approval may stand inside it.
    """

    name: str = ""
    is_labelled: bool = True
    gets_input: bool = False
    reads_first: bool = False
    gives_output: bool = False
    must_give: str | None = None
    is_given_a_shape: bool = False
    is_checked: bool = False
    in_sequence: bool = False
    shares_id: bool = False
    sees_steps: bool = True
    at_once: bool = False
    is_alternative: bool = False
    is_chosen_by_name: bool = False
    may_hold_gates: bool = True
