"""Has a case's code changed? Every command, and the history, asks here."""

from kernelgate.gate.reasons import Reason, Upgrade, Why
from kernelgate.records.schema import CaseResult, Launch

_RESOURCES = {
    "registers": "registers",
    "spill_bytes": "spilled bytes",
    "shared_bytes": "shared bytes",
}


def code_changed(now: CaseResult, before: CaseResult) -> bool | None:
    """Answer by the most exact thing that both results hold, or `None` if they cannot tell."""
    if launch_differences(now, before):
        return True
    if now.work_digest and has_same_work(now, before):
        return False
    match source_differences(now, before):
        case []:
            return False if has_same_source(now, before) else None
        case [Reason(Why.OTHER_CODE_IN_FILES)]:
            return None  # the kernel may reach that code indirectly, as it does an extension
    return True


def has_same_work(now: CaseResult, before: CaseResult) -> bool:
    """Whether the device is known to have been given the very same code, grids and arguments."""
    ours, theirs = (one.work_digest or one.native_digest for one in (now, before))
    return bool(ours) and ours == theirs


def has_same_source(now: CaseResult, before: CaseResult) -> bool:
    return is_source_of(before, now.source_digest)


def is_source_of(result: CaseResult, digest: str | None) -> bool:
    return bool(digest) and digest == result.source_digest


def is_edited(now: CaseResult, before: CaseResult) -> bool:
    """Whether any file that may bear on it differs. It counts if only one result can tell."""
    return now.source_digest != before.source_digest


def is_edited_in_the_project(now: CaseResult, before: CaseResult) -> bool:
    """Like `is_edited`, but source that came with another release of a package does not count."""
    upgraded = {upgrade.name for upgrade in package_upgrades(now, before)}
    files = [*now.source_files.values(), *before.source_files.values()]
    is_all_theirs = files and all(file.package in upgraded for file in files)
    return is_edited(now, before) and not is_all_theirs


def package_upgrades(now: CaseResult, before: CaseResult) -> list[Upgrade]:
    return [
        Upgrade(name, before.packages[name].version, package.version)
        for name, package in now.packages.items()
        if before.packages.get(name, package).version != package.version
    ]


def reproduces(again: CaseResult, accepted: CaseResult, *, with_its_toolchain: bool) -> bool:
    """Whether measuring a baseline's commit ran the baseline's code, and not an installed copy."""
    if has_same_work(again, accepted):
        # Its files may still differ: they include the submodules that earlier cases imported.
        return True
    is_other_work = accepted.work_digest not in ("", again.work_digest)
    is_other_source = bool(accepted.source_digest) and is_edited(again, accepted)
    return not (is_other_source or (is_other_work and with_its_toolchain))


def source_differences(now: CaseResult, before: CaseResult) -> list[Reason]:
    if differ(now.own_source_digest, before.own_source_digest):
        changed = changed_definitions(now, before).items()
        return [Why.DEFINITIONS(file=x, names=names) for x, names in changed] or [
            Why.KERNEL_SOURCE()
        ]
    if differ(now.source_digest, before.source_digest):
        is_known = now.own_source_digest and before.own_source_digest
        return [Why.OTHER_CODE_IN_FILES() if is_known else Why.SOURCE_FILES()]
    return []


def launch_differences(now: CaseResult, before: CaseResult) -> list[Reason]:
    found = _compiled_differences(now.launches, before.launches)
    # The digests cover every timed call, and a card with another L2 is given another number.
    if not found and now.rotation == before.rotation:
        if differ(now.work_digest, before.work_digest):
            found.append(Why.LAUNCH_ARGUMENTS())
        elif differ(now.native_digest, before.native_digest):
            found.append(Why.BINARY())
    if before.work_digest and now.launches and not now.work_digest:
        found.append(Why.OTHER_DEVICE_WORK())
    return found


def differ(now: str, before: str) -> bool:
    """Whether two digests are both known, and are not the same."""
    return bool(now and before) and now != before


def changed_definitions(now: CaseResult, before: CaseResult) -> dict[str, list[str]]:
    """Name those that were edited, added or removed, by file. One that only moved is the same."""
    if not (now.source_files and before.source_files):
        return {}
    new, old = (
        {one: name for name, file in x.source_files.items() for one in file.definitions.split()}
        for x in (now, before)
    )
    # An edited definition is named once, in the file where it now stands.
    files = {
        one.partition(":")[0]: side[one]
        for side, other in ((old, new), (new, old))
        for one in side
        if one not in other
    }
    return {x: sorted(one for one in files if files[one] == x) for x in sorted({*files.values()})}


def _compiled_differences(now: list[Launch], before: list[Launch]) -> list[Reason]:
    if not now or not before:
        return []
    names, old_names = ([launch.kernel for launch in launches] for launches in (now, before))
    if names != old_names:
        return [Why.OTHER_KERNELS(before=old_names, now=names)]
    found = []
    for new, old in zip(now, before, strict=True):
        figures = [
            Why.FIGURE(name=label, before=getattr(old, name), now=getattr(new, name))
            for name, label in _RESOURCES.items()
            if getattr(old, name) != getattr(new, name)
        ]
        if figures or new.assembly_hash != old.assembly_hash:
            found += [Why.COMPILED_CODE(kernel=new.kernel), *figures]
    return found
