"""Time thetahat beside its peers: python benchmarks/speed.py [AREA ...] [-k TEXT].

The areas are the modules in `rows/`. Both sides are timed in steady state with default settings.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from timing import best_time

AREAS = sorted(path.stem for path in Path(__file__).with_name("rows").glob("*.py"))
SWEEPS = ("families", "features", "processes")


def duration(seconds):
    """A time in the unit that suits it."""
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def measure(row, seconds):
    """Our time, the peer's, and whether our log-likelihood is no lower."""
    ours, theirs = row.jobs()
    best_time(ours, seconds, least=3)  # the engine compiles what it finds worth compiling
    our_time, our_loglik = best_time(ours, seconds, least=3)
    their_time, their_loglik = best_time(theirs, seconds)
    no_lower = None in (our_loglik, their_loglik) or not our_loglik < their_loglik - 1e-6 - 1e-10 * abs(their_loglik)
    return our_time, their_time * row.peer_repeats, no_lower


def main():
    """Print a Markdown table. The exit status is 1 if any log-likelihood of ours is lower than the peer's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(AREAS)}; by default, all but the sweeps")
    parser.add_argument("-k", default="", help="only rows whose name contains this")
    parser.add_argument("--seconds", type=float, default=0.6, help="how long to repeat each job")
    args, sound = parser.parse_args(), True
    print("| Job | thetahat | Peer | Its time | Ratio | Target | |\n|---|---|---|---|---|---|---|")
    for area in args.areas or [area for area in AREAS if area not in SWEEPS]:
        for row in import_module(f"rows.{area}").rows():
            if args.k in row.name:
                ours, theirs, no_lower = measure(row, args.seconds)
                remark = "LOWER LIKELIHOOD" if not no_lower else "missed" if theirs / ours < (row.target or 0) else ""
                ratio = f"{theirs / ours:,.{1 if theirs / ours < 20 else 0}f}x"
                target = f"{row.target:g}x" if row.target else "none"
                cells = [row.name, duration(ours), row.peer, duration(theirs), ratio, target, remark]
                print("|", " | ".join(cells), "|", flush=True)
                sound &= no_lower
    return int(not sound)


if __name__ == "__main__":
    sys.exit(main())
