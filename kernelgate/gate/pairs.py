"""Two measurements of a case, and what changed between them besides its time and error."""

from dataclasses import dataclass

from kernelgate.gate import code
from kernelgate.gate.limits import tolerance_changes
from kernelgate.gate.reasons import Reason, Upgrade, Why
from kernelgate.records.schema import Acceptance, CaseResult, Retrial, Run
from kernelgate.records.toolchains import Toolchain, toolchain_of

_TOOLS, _HOST_TOOLS = ("torch", "triton", "runtime", "driver"), ("python",)
# NVML's bits. The rest say that the card is idle, or are for displays.
_THROTTLE_REASONS = {
    0x02: "application clocks",
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
    0x200: "board limit",
    0x400: "reliability limit",
}


@dataclass(frozen=True)
class Pair:
    """A case now and before, each with the record of where it was measured."""

    now: CaseResult
    before: CaseResult
    run: Run
    origin: Acceptance | Run

    @property
    def origin_run_id(self) -> str:
        return self.origin.run_id if isinstance(self.origin, Acceptance) else self.origin.id

    @property
    def retrial(self) -> Retrial | None:
        """The run's, if it was against this very baseline."""
        retrial = self.run.retrials.get(self.now.id)
        if retrial and retrial.baseline_run_id == self.origin_run_id:
            return retrial if retrial.obstacle or (retrial.time and retrial.baseline_time) else None
        return None

    @property
    def cards(self) -> tuple[str, str]:
        """Give the card before and the card now. One that its record does not name is empty."""
        return self.before.card_id or self.origin.card_id, self.now.card_id or self.run.card_id

    @property
    def on_same_card(self) -> bool:
        return all(self.cards) and len(set(self.cards)) == 1

    @property
    def on_another_card(self) -> bool:
        """Neither this nor `on_same_card` holds if a record does not name its card."""
        return all(self.cards) and not self.on_same_card

    @property
    def on_another_toolchain(self) -> bool:
        """Whether the minor release differs. `upgrades` lists smaller changes too."""
        before = Toolchain.of(self.run.device, self.origin.versions)
        return toolchain_of(self.run).differs_from(before)

    @property
    def has_same_work(self) -> bool:
        return code.has_same_work(self.now, self.before)

    @property
    def code_changed(self) -> bool | None:
        """Whether its code changed, or `None` if the records cannot tell."""
        changed = code.code_changed(self.now, self.before)
        is_one_commit = self.run.commit is not None and self.run.commit == self.origin.commit
        if changed is None and is_one_commit and not code.source_differences(self.now, self.before):
            return False
        return changed

    @property
    def has_other_code(self) -> bool:
        """Whether its code may have changed. If the records cannot tell, any edit counts."""
        changed = self.code_changed
        return code.is_edited(self.now, self.before) if changed is None else changed

    @property
    def is_only_upgraded(self) -> bool:
        """Whether a package or the toolchain changed, and the project's own source did not."""
        return bool(self.upgrades()) and not code.is_edited_in_the_project(self.now, self.before)

    @property
    def is_surely_only_upgraded(self) -> bool:
        """Likewise, but the source of a kernel that is not Triton's may have changed unseen."""
        is_all_seen = bool(self.now.source_digest) and not self.now.native_digest
        return self.is_only_upgraded and is_all_seen

    @property
    def is_unsettled(self) -> bool:
        """Its code was edited and the card is another, so their times cannot be told apart."""
        is_the_toolchain = self.is_only_upgraded and not code.package_upgrades(
            self.now, self.before
        )
        return self.on_another_card and self.has_other_code and not is_the_toolchain

    @property
    def has_other_bits(self) -> bool:
        now, before = (
            {name: output.digest for name, output in result.outputs.items()}
            for result in (self.now, self.before)
        )
        return now != before

    def new_throttling(self) -> list[str]:
        now, before = (
            result.clocks.throttle_reasons if result.clocks else 0
            for result in (self.now, self.before)
        )
        return [name for bit, name in _THROTTLE_REASONS.items() if bit & now & ~before]

    def upgrades(self) -> list[Upgrade]:
        """List the case's packages, and the parts of the toolchain, that have another version."""
        now, before = self.run.versions, self.origin.versions
        return code.package_upgrades(self.now, self.before) + [
            Upgrade(tool, before[tool], now[tool])
            for tool in (_HOST_TOOLS if self.run.device.is_host else _TOOLS)
            if tool in now and tool in before and now[tool] != before[tool]
        ]

    def declaration_changes(self) -> list[Reason]:
        """These decide what passes, so they are reported even with a pass."""
        now, before = self.now, self.before
        found = []
        if code.differ(now.reference_digest, before.reference_digest):
            found.append(Why.REFERENCE())
        if now.bytes_moved != before.bytes_moved:
            found.append(Why.BYTES_MOVED(before=before.bytes_moved, now=now.bytes_moved))
        return found + [Why.LIMIT(**one._asdict()) for one in tolerance_changes(before, now)]

    def changes(self) -> tuple[Reason, ...]:
        """List all that differs, of what both records hold."""
        now, before = self.now, self.before
        found = [Why.PACKAGE(upgrade=upgrade) for upgrade in self.upgrades()]
        found += code.source_differences(now, before)
        found += [
            Why.CONFIGURATION(kernel=kernel, before=before.configurations[kernel], now=chosen)
            for kernel, chosen in now.configurations.items()
            if before.configurations.get(kernel, chosen) != chosen
        ]
        # A binary's digest has the source and the libraries in it, so it adds nothing to those.
        hidden = Why.BINARY if found else None
        found += [one for one in code.launch_differences(now, before) if one.why is not hidden]
        if now.clocks and before.clocks:
            clocks = (
                ("SM", before.clocks.sm_mhz, now.clocks.sm_mhz),
                ("memory", before.clocks.memory_mhz, now.clocks.memory_mhz),
            )
            found += [
                Why.CLOCK(name=x, before=old, now=new) for x, old, new in clocks if old != new
            ]
        found += [Why.THROTTLING(cause=cause) for cause in self.new_throttling()]
        if self.on_another_card:
            kind = "machine" if self.run.device.is_host else "card"
            found.append(Why.FIGURE(name=kind, before=self.cards[0], now=self.cards[1]))
        return tuple(found)
