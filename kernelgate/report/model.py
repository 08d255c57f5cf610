"""What a command has to report, from which every format is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelgate.gate.judgement import Judgement, Status, Step, worst
from kernelgate.report.next_steps import NextStep


@dataclass(frozen=True)
class Report:
    command: str
    cards: Sequence[Judgement] = ()  # none if nothing could be judged
    steps: Sequence[Step] = ()  # those that belong to no card's judgement
    next_steps: Sequence[NextStep] = ()
    site_url: str = ""  # of an exported site, for links to each case's history
    is_of_a_cluster: bool = False  # it then lists its cards, even if there is only one

    @property
    def status(self) -> Status:
        return worst([*(one.status for one in self.cards), *(one.status for one in self.steps)])

    @property
    def only_card(self) -> Judgement | None:
        return self.cards[0] if self.cards and not self.is_of_a_cluster else None
