"""Why a verdict is what it is, as data. `report/sentences.py` has the words for each reason."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple


class Why(Enum):
    """Call a member with its facts to make a reason, as in `Why.COPY_SLOWED(change=0.04)`."""

    # The case cannot be compared.
    OTHER_DEVICE = auto()
    OTHER_INPUTS = auto()
    OTHER_OUTPUTS = auto()
    OTHER_METHOD = auto()
    OTHER_HOST = auto()
    BAD_OUTCOME = auto()
    NOTHING_CHECKED = auto()
    SHARED_CARD = auto()
    ZERO_TIME = auto()
    NO_TIME = auto()
    UNTIMED = auto()
    BELOW_THE_FLOOR = auto()
    IN_THE_BASELINE = auto()
    OLDER_THAN_ITS_BASELINE = auto()
    NOT_RUN = auto()
    SKIPPED = auto()

    # Its time, and then what qualifies that.
    TIME = auto()
    SAME_WORK_ON_ANOTHER_CARD = auto()
    SAME_WORK_IN_ANOTHER_TRACE = auto()
    SAME_WORK_ON_A_SLOW_CARD = auto()
    THROTTLED = auto()
    COPY_SLOWED = auto()
    SCATTERED = auto()
    DISTURBED = auto()
    WIDENED_BY_NOISE = auto()
    SAMPLED_TIME = auto()
    HELD_TO_THE_USUAL = auto()
    TOO_NOISY = auto()

    # Its retrial, and then what that shows.
    TIME_STEP = auto()
    RETRIED = auto()
    RETRIED_WITH_ITS_PACKAGES = auto()
    NOT_RESTORED = auto()
    RETRIED_WITH_ZERO = auto()
    CARD_IS_THROTTLED = auto()
    CARD_IS_SLOW = auto()
    CAUSE_IS_OUTSIDE = auto()
    CAUSE_IS_THE_CARD = auto()
    CAUSE_IS_CARD_OR_UPGRADE = auto()
    CAUSE_IS_THE_UPGRADE = auto()
    SUSPECT_NOT_CLEARED = auto()
    CARD_NOT_RULED_OUT = auto()
    FIRST_VERDICT_STANDS = auto()

    # Its costs and its outputs.
    COST = auto()
    COST_STEP = auto()
    COST_ON_A_SLOWER_HOST = auto()
    DRIFT = auto()
    WORST_ELEMENT = auto()
    OTHER_BITS = auto()
    OTHER_BITS_WITHIN_THRESHOLD = auto()
    OTHER_BITS_WITHIN_SPREAD = auto()
    OTHER_BITS_WITHIN_ROUNDING = auto()
    MASKS_NOT_COUNTED = auto()
    ZEROS_NOT_COUNTED = auto()
    REDECLARED = auto()

    # A branch against its base.
    AGAINST_STORED = auto()
    NEW_IN_BRANCH = auto()
    MENDED_IN_BRANCH = auto()
    ACCEPTED_IN_BRANCH = auto()
    BEYOND_ACCEPTANCE = auto()
    REMOVED_AND_ACCEPTED = auto()
    REMOVED_UNGATED = auto()
    REMOVED_UNACCEPTED = auto()
    SKIPPED_IN_BRANCH = auto()
    DECLARED_BUT_NOT_RUN = auto()
    LOOSENED = auto()
    LOOSENING_NEEDS_ACCEPTING = auto()

    # What else differs between two measurements.
    PACKAGE = auto()
    KERNEL_SOURCE = auto()
    DEFINITIONS = auto()
    OTHER_CODE_IN_FILES = auto()
    SOURCE_FILES = auto()
    CONFIGURATION = auto()
    OTHER_KERNELS = auto()
    COMPILED_CODE = auto()
    LAUNCH_ARGUMENTS = auto()
    BINARY = auto()
    OTHER_DEVICE_WORK = auto()
    REFERENCE = auto()
    BYTES_MOVED = auto()
    LIMIT = auto()
    FIGURE = auto()
    CLOCK = auto()
    THROTTLING = auto()

    # A compiled kernel.
    NO_LAUNCH = auto()
    NEW_AND_SPILLS = auto()
    WORSE_CODE = auto()
    NARROWER_ACCESS = auto()
    MORE_SPILLS = auto()
    SINCE_THE_MERGE_BASE = auto()

    # Notes on a whole run.
    BORROWED_BASELINE = auto()
    UNSETTLED_CASES = auto()
    UNTIMED_TESTS = auto()
    UNGATED_COST = auto()
    PEER_FAILED = auto()
    PEERS_FAILED = auto()
    TESTS_SKIPPED = auto()
    IDLE_OVERRIDE = auto()
    NEVER_RUN = auto()

    def __call__(self, **facts: Any) -> "Reason":
        return Reason(self, facts)


class Reason(NamedTuple):
    why: Why
    facts: Mapping[str, Any]


Remark = Reason | str  # a text is somebody else's, such as the message of a crash


class Upgrade(NamedTuple):
    """A change in the version of a package, or of a part of the toolchain such as the driver."""

    name: str
    before: str
    now: str


class TimeStep(NamedTuple):
    before_us: float
    now_us: float

    @property
    def change(self) -> float:
        return self.now_us / self.before_us - 1
