"""A made-up history with records as large as real ones, and all that can happen in a year."""

import hashlib
import random
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kernelgate.gate.accept import accept
from kernelgate.records.files import to_json
from kernelgate.records.schema import NightStep, Rotation, Timing
from kernelgate.records.store import new_run_id
from tests.support import H100, H200, clocks, commit, launch, precision, result, run

ACCEPTED_EVERY = 30  # nights
BAD_NIGHTS = 5  # at the end, on the H200
SLOWER, DRIFTED = 3, 4  # the numbers of the cases that go bad


def case_id(number):
    return f"operation_{number % 10}-{number}x4096-q32kv8d128-bf16"


def commit_id(night):
    return digest(night, length=40)


def digest(*parts, length=16):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:length]


def write_history(store, nights, cases, devices=(H100, H200)):
    """The last night is last night."""
    noise = random.Random(7)
    start = datetime.now(UTC) - timedelta(days=nights - 1, hours=6)
    for device in devices:
        baseline, pace = None, 0.75 if device == H200 else 1
        for night in range(nights):
            is_bad = device == H200 and night >= nights - BAD_NIGHTS
            moment = start + timedelta(days=night)
            source = commit(night, id=commit_id(night), date=moment)
            made = run(
                *(_result(number, night, pace, is_bad, noise) for number in range(cases)),
                measured_at=moment,
                commit=source,
                device=device,
                card_id=digest(device, length=8),
                versions={"torch": "2.11.0", "triton": f"3.{6 + night // 120}.0", "driver": "580"},
                steps=[NightStep(name=name, status="passed") for name in ("build", "tests")],
            )
            made = replace(made, id=new_run_id(moment, source, made.card_id))
            store.run_path(made).parent.mkdir(parents=True, exist_ok=True)
            store.run_path(made).write_text(to_json(made))
            if night % ACCEPTED_EVERY == 0 and not is_bad:
                baseline = accept(made, baseline, f"Tuning up to night {night}").baseline
        store.write_baseline(baseline)


def _result(number, night, pace, is_bad, noise):
    def timing(us):
        us *= noise.gauss(1, 0.002)
        return Timing(
            median_us=round(us, 4), iqr_us=round(us / 150, 4), min_us=round(0.99 * us, 4), rounds=35
        )

    # Each case is tuned three times a year, on a night when the baseline moves.
    version = (night // ACCEPTED_EVERY + number) // 4 - number // 4
    floor = pace * (10 + number)
    slowed, drifted = (is_bad and number == which for which in (SLOWER, DRIFTED))
    error = 1.66e-3 * (1.5 if drifted else 1)
    # One case in twenty sums with atomics, and so has other bits every night.
    bits = digest(number, version, drifted, number % 20 == 19 and night)
    code = digest(number, version, slowed, drifted)
    names = ["q", "k", "v"][: 1 + number % 3]
    peers = {"copy": 1, "eager": 12, "compile": 2.5, "sdpa": 1.6}
    return result(
        case_id(number),
        bytes_moved=(10 + number) * 2_600_000,
        flops=10**8 * 4 ** (number // 2 % 4) * (number % 2),
        sweep=f"operation_{number % 2}",
        parameters={"rows": 10 + number},
        input_digest=digest(number),
        outputs={name: precision(error, digest=bits, eager_rel_l2=2.3e-3) for name in names},
        time=timing(floor * (1.02 + 0.3 * 0.8 ** (version % 8)) * (1.06 if slowed else 1)),
        peers={name: timing(floor * factor) for name, factor in peers.items()},
        rotation=Rotation(sets=16, calls=16, warm=False, placements=7),
        clocks=clocks(),
        host_us=round(noise.uniform(60, 90), 3),
        peak_bytes=(10 + number) * 1_300_000,
        source_digest=code,
        launches=[launch(assembly_hash=code, registers=72 if slowed else 40)],
        work_digest=code,
    )
