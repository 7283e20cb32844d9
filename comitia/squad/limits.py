"""The stated limits of a squad. Each is far above real use, and is refused before a run starts."""

MAX_FILE_BYTES = 512 * 1024
MAX_DEPTH = 20
MAX_FAN_OUT = 100
MAX_NODES = 5_000
MAX_NAME_LENGTH = 64
MAX_EXPRESSION_LENGTH = 500
MAX_ROUNDS = 100
MAX_TURNS = 100_000
MAX_ITEMS = 100_000
# The steps that one flow may ask for, and how many of them run at once.
MAX_FLOW_STEPS = 10_000
MAX_FLOW_WIDTH = 1_000
MAX_OUTPUT_TOKENS = 128_000
# Of the data itself, with YAML's aliases written out: levels of mappings and lists, and values in all.
MAX_NESTING = 100
MAX_VALUES = 100_000
# Of inputs and arguments, with teams written out: one for each value, and for each character of a reference.
MAX_TEMPLATE_SIZE = 1_000_000
MAX_PROBLEMS = 50
